import subprocess
import sys

import pytest
import torch

import capsnets
from benchmarks.baseline import to_baseline
from capsnets.utils.memory import record_saved_bytes


def test_lists_the_papers_classifiers_and_their_twins():
    twins = ["densenet100", "resnet110", "wrn28"]
    assert set(capsnets.list_models("classification")) >= {
        "pt_small",
        "pt_capsnet",
        *twins,
        *(f"mixcaps_{form}" for form in ("simple", "resnet", "hybrid")),
        *("inverted_simple", "inverted_resnet", "capsnet", "em_capsnet", "sr_capsnet", "resnet34"),
        *("deepcaps", "ar_capsnet", "gcaps", "sovnet", "efficient_capsnet", "capsule_head"),
        *(f"pt_{twin}" for twin in twins),
    }


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pt_resnet", {}, "no model named 'pt_resnet'. Did you mean pt_resnet110\\? The models are ar_capsnet, "),
        ("pt_resnet110", {"dept": 20}, "no option 'dept'. Its options are depth, widths, head"),
        ("pt_resnet110", {"depth": 50 + 1}, r"depth of 6n \+ 2, such as 50 or 56, but got 51"),
        ("pt_wrn28", {"depth": 4}, r"depth of 6n \+ 4, such as 10 or 16"),
        ("pt_resnet110", {"widths": [16, 32]}, r"\(capsules, dim\) pairs"),
        ("resnet110", {"widths": [[8, 4]]}, "channel counts for widths"),
        ("pt_small", {"logits": "l2"}, "'generated', 'lengths' for logits, but got 'l2'"),
        ("pt_small", {"tune_first": "no"}, "False, True for tune_first"),
        ("mixcaps_simple", {"paths": "all"}, "'both', 'matrix', 'vector' for paths"),
        ("mixcaps_hybrid", {"dim": 8}, "square dim such as 16 or 36, but got 8"),
        ("em_capsnet", {"backbone": "vgg"}, "'own', 'simple', 'resnet', 'wide_resnet' for backbone"),
        ("em_capsnet", {"capsules": [8, 8]}, "three numbers for capsules"),
        ("capsnet", {"decoder": True}, "None, 'linear', 'transposed' for decoder"),
        ("pt_small", {"num_classes": 0}, "at least 1 for num_classes"),
        ("pt_densenet100", {"image_size": (2, 9)}, "2x9 images are too small .* 4x9 would work"),
    ],
)
def test_mistakes_are_explained(name, options, message):
    with pytest.raises(ValueError, match=message):
        capsnets.create_model(name, **options)


@pytest.mark.parametrize("name", ["pt_small", "pt_capsnet", "pt_resnet110", "pt_densenet100"])
def test_the_benchmarks_baseline_computes_the_same(name):
    model, images = capsnets.create_model(name), torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(to_baseline(model)(images), model(images), atol=1e-3, rtol=1e-3)


def test_pt_resnet110_keeps_at_most_half_of_the_baselines_memory():
    def kept(model):
        with record_saved_bytes(model) as saved:
            model(torch.randn(16, 3, 32, 32))
        return sum(saved)

    model = capsnets.create_model("pt_resnet110")
    assert kept(model) <= kept(to_baseline(model)) / 2


def test_summary_accounts_for_memory_layer_by_layer():
    layers = capsnets.summary("pt_small", in_channels=1, image_size=28, batch_size=4).layers
    conv, norm = layers[1:3]
    assert (conv.kind, conv.output_shape, conv.saved_bytes) == ("ScalarConv2d", (4, 64, 1, 14, 14), 4 * 28 * 28 * 4)
    assert norm.saved_bytes == (4 * 64 * 14 * 14 + 2 * 64) * 4


@pytest.mark.slow
def test_narrow_strided_shortcuts_survive_backward():
    """Torch's own convolution would corrupt the heap here, so it runs in a process of its own."""
    script = """
import capsnets, torch
for name, options in (("wrn28", {"depth": 10, "widths": [4, 12, 16]}), ("resnet34", {"width": 4})):
    with capsnets.ops.use_kernels(False):
        for _ in range(3):
            capsnets.create_model(name, **options)(torch.randn(2, 3, 224, 224)).sum().backward()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
