"""Fusion and export, for every registered model."""

import json
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

import capsnets
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.deploy import exporting, weights
from capsnets.deploy.fusion import fuse_model
from capsnets.deploy.predictor import Predictor
from capsnets.ops import use_kernels
from capsnets.tasks import get_task
from tests.agreement import assert_near
from tests.forms import DENSE_MODELS, FORMS, SMALL

NORMS = torch.nn.BatchNorm2d
PREPROCESSING = Preprocessing((20, 37), (0.3, 0.4, 0.5), (0.2, 0.3, 0.4))
IMAGES = torch.randint(256, (3, 3, 20, 37), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def settled(name, options):
    """With norms that are far from the identity, and fit the images."""
    options = SMALL[name] | options
    model = capsnets.create_model(name, 4, 3, (20, 37), **options)
    with torch.no_grad():
        for norm in (layer for layer in model.modules() if isinstance(layer, NORMS)):
            norm.momentum = 1.0
            if norm.affine:
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(std=0.3)
        # Statistics from three images alone would magnify the rounding of all others a thousandfold.
        model(PREPROCESSING.normalize(torch.cat([IMAGES, torch.randint_like(IMAGES.repeat(5, 1, 1, 1), 256)])))
    return Predictor(model.eval(), get_task(model.task), options, tuple("abcd"), PREPROCESSING)


def eager_logits(predictor):
    logits = predictor.model.to_logits(predictor.model(PREPROCESSING.normalize(IMAGES))).detach()
    assert logits.std(0).max() > 1e-3
    return logits


@pytest.mark.parametrize(("name", "options"), FORMS + [(name, {}) for name in DENSE_MODELS], ids=str)
@pytest.mark.parametrize("kernels", [True, False])
def test_fused_models_compute_the_same(name, options, kernels):
    predictor = settled(name, options)
    with use_kernels(kernels):
        fused, expected = fuse_model(predictor.model), eager_logits(predictor)
        assert fused is not predictor.model
        with torch.no_grad():
            assert_near(predictor.model.to_logits(fused(PREPROCESSING.normalize(IMAGES))), expected, 1e-4)
        assert torch.equal(eager_logits(predictor), expected)


@pytest.mark.parametrize("name", ["pt_resnet110", "resnet110", "resnet34", "mixcaps_resnet", "inverted_resnet"])
def test_residual_networks_have_no_norm_left(name):
    assert not [layer for layer in fuse_model(settled(name, {}).model).modules() if isinstance(layer, NORMS)]


@pytest.mark.parametrize("name", capsnets.list_models())
@pytest.mark.slow
def test_every_model_exports(name):
    predictor = settled(name, {"decoder": "linear"} if name == "capsnet" else {})
    weights.save(predictor, Path("model.safetensors"))
    for out in ("model.onnx", "model.pt2"):
        capsnets.export(".", out)
        assert capsnets.__path__[0].encode() not in Path(out).read_bytes()

    assert [(opset.domain, opset.version) for opset in onnx.load("model.onnx").opset_import] == [("", 18)]
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_inputs()[0].shape == ["batch", 3, 20, 37]
    assert json.loads(session.get_modelmeta().custom_metadata_map["capsnets"])["classes"] == list("abcd")
    names = list(predictor.task.output_names)
    from_onnx = session.run(names, {"images": IMAGES.float().numpy()})
    from_torch = torch.export.load("model.pt2").module()(IMAGES.float())
    for index, expected in enumerate(predictor.task.export_outputs(eager_logits(predictor))):
        assert_near(torch.from_numpy(from_onnx[index]), expected, 1e-4)
        assert_near(from_torch[index] if len(names) > 1 else from_torch, expected, 1e-4)


def test_an_export_that_disagrees_or_would_overwrite_is_not_written(run, monkeypatch):
    monkeypatch.setattr(
        exporting, "_to_torch", lambda program, *_: (b"", lambda images: program.module()(images) + 0.1)
    )
    with pytest.raises(FloatingPointError, match="differs from the eager one"):
        capsnets.export(run, "wrong.pt2")
    Path("mine.onnx").write_text("mine")
    with pytest.raises(FileExistsError, match="exists already"):
        capsnets.export(run, "mine.onnx")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"mine.onnx": "mine"}


def test_an_exported_program_can_be_cast(run):
    capsnets.export(run, "model.pt2")
    program, preprocessing = torch.export.load("model.pt2").module(), run.predictor.preprocessing
    images = 255 * torch.rand(2, preprocessing.channels, *preprocessing.size)
    assert_near(program(images), program.double()(images.double()), 1e-4)
