import copy

import pytest
import timm
import torch
import torchvision
from torch import nn

import capsnets
from capsnets.nn import PTConv2d
from capsnets.nn.drop_in import DropIn
from tests.agreement import assert_near

LAYERS = [
    (lambda: nn.Linear(8, 12), (2, 3, 5, 8)),
    (lambda: nn.Linear(8, 3, bias=False), (8,)),
    (lambda: nn.Conv1d(8, 4, 3, padding="same", dilation=2), (2, 8, 9)),
    (lambda: nn.Conv2d(8, 12, (3, 2), 2, 1), (8, 6, 7)),
    (lambda: nn.Conv3d(4, 8, 3, padding=1), (2, 4, 3, 4, 5)),
]


@pytest.mark.parametrize(("build", "shape"), LAYERS)
def test_a_layer_computes_what_its_weight_says_and_that_weight_is_recovered(build, shape):
    layer, inputs = build(), torch.randn(shape)
    fresh = capsnets.capsulize(layer, fit=False)
    layer.weight.data = fresh.weight.detach()
    fitted = capsnets.capsulize(layer)
    for converted in (fresh, fitted):
        assert_near(converted(inputs), layer(inputs), 1e-5)
        assert converted(inputs).is_contiguous()
    assert fitted.conversion.replaced[""].kept == pytest.approx(1)


def test_a_pt_layer_is_recovered_from_its_responses():
    original, conv = PTConv2d(3, 4, 2, 4, 3).double(), nn.Conv2d(12, 8, 3, bias=False).double()
    conv.weight.data = (
        original(torch.eye(108).double().view(108, 3, 4, 3, 3)).detach().flatten(1).T.reshape(8, 12, 3, 3)
    )
    capsules = torch.randn(2, 3, 4, 6, 5).double()
    assert_near(capsnets.capsulize(conv).layer(capsules), original(capsules), 1e-12)


def test_the_fit_leaves_only_the_smaller_singular_values():
    conv = nn.Conv2d(8, 12, 3).double()
    blocks = conv.weight.detach().view(3, 4, 2, 4, 9).permute(1, 2, 0, 4, 3).flatten(2, 3)
    error = (capsnets.capsulize(conv).weight - conv.weight).square().sum()
    torch.testing.assert_close(error, torch.linalg.svdvals(blocks)[..., 1:].square().sum())


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (torchvision.models.resnet18, 1),
        (lambda: torchvision.models.vgg11(init_weights=False), 1),
        (torchvision.models.mobilenet_v2, 18),
        (lambda: timm.create_model("convnext_atto"), 13),
    ],
)
@pytest.mark.slow
def test_public_networks_shrink_keep_their_shapes_and_learn(build, left):
    model, images = build(), torch.randn(2, 3, 32, 32)
    converted = capsnets.capsulize(model, fit=not isinstance(model, torchvision.models.VGG))
    report = converted.conversion
    assert len(report.left) == left
    assert report.parameters_after == sum(weight.numel() for weight in converted.parameters())
    assert report.parameters_after < 0.4 * report.parameters_before
    assert not any(isinstance(layer, DropIn) for layer in model.modules())
    scores = converted(images)
    assert scores.shape == (2, 1000)
    scores.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in converted.parameters())


def test_what_is_left_has_its_reason_and_what_was_shared_stays_shared():
    shared, tied, hooked, words = nn.Linear(4, 4), nn.Linear(4, 8), nn.Linear(4, 4), nn.Embedding(8, 4)
    tied.weight = words.weight
    hooked.register_forward_hook(lambda *_: None)
    layers = {"a": shared, "b": shared, "words": words, "tied": tied, "hooked": hooked, "stem": nn.Conv2d(3, 8, 1)}
    layers |= {"mirror": nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), "up": nn.ConvTranspose2d(4, 4, 2)}
    converted = capsnets.capsulize(
        nn.ModuleDict(layers | {"head": nn.Linear(4, 4), "memory": nn.GRU(4, 4)}), skip="he*"
    )
    assert converted["a"] is converted["b"]
    assert list(converted.conversion.replaced) == ["a"]
    reasons = {"tied": "tied", "hooked": "hooks", "stem": "3 inputs", "mirror": "zeros", "up": "transposed"}
    assert all(
        word in converted.conversion.left[name]
        for name, word in (reasons | {"head": "skipped", "memory": "GRU"}).items()
    )
    assert "left stem: its 3 inputs do not split into capsules of 4" in str(converted.conversion)
    with pytest.raises(ValueError, match="skip has 'haed'"):
        capsnets.capsulize(shared, skip=["haed"])


def test_code_that_reads_a_layers_weight_gets_the_new_one():
    """A transformer layer's fast path does, in evaluation."""
    converted, inputs = (
        capsnets.capsulize(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)).eval(),
        torch.randn(2, 5, 8),
    )
    expected = converted(inputs)
    with torch.no_grad():
        assert_near(copy.deepcopy(converted)(inputs), expected, 1e-5)
