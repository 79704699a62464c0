"""What capsule users trip over, checked for every segmenter and detector."""

import copy

import pytest
import safetensors.torch
import timm
import torch

import capsnets
from benchmarks.baseline import to_baseline
from capsnets.models.detection.yolo import Focus
from capsnets.models.segmentation.deeplab import ReLUDropout
from capsnets.ops import use_kernels
from tests.agreement import assert_near
from tests.forms import DENSE_MODELS, SMALL


@pytest.fixture(params=DENSE_MODELS)
def build(request):
    return lambda *problem: capsnets.create_model(request.param, *problem, **SMALL[request.param])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("pt_unet", 19_803_770),
        ("pt_deeplabv3plus", 44_705_094),
        ("pt_yolo", 6_340_801),
        ("unet", 28_947_778),
        ("deeplabv3plus", 59_339_426),
        ("yolo", 7_306_337),
    ],
)
def test_counts(name, parameters):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in capsnets.create_model(name).parameters()) == parameters


def test_the_detectors_macs_are_the_papers():
    total = capsnets.summary("pt_yolo", image_size=64, batch_size=1).total
    assert (100 * total.macs, 100 * total.paper_macs) == (9_979_955_200, 10_150_722_800)


@pytest.mark.parametrize(("classes", "channels", "size"), [(2, 1, (33, 47)), (7, 5, (64, 40))])
def test_takes_any_data_and_trains_every_parameter(build, classes, channels, size):
    model = build(classes, channels, size)
    for norm in (layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        norm.reset_parameters()  # timm starts each block's last scale at zero
    outputs = model(torch.randn(2, channels, *size))
    assert outputs.shape[2] == 5 + classes if outputs.ndim == 3 else outputs.shape == (2, classes, *size)
    outputs.square().mean().backward()
    assert [
        name for name, weight in model.named_parameters() if not (weight.grad.isfinite().all() and weight.grad.any())
    ] == []
    assert model.eval()(torch.randn(1, channels, 1, 3)).isfinite().all()


@pytest.mark.parametrize("backbone", ["test_resnet", "test_convnext"])
@pytest.mark.parametrize("name", ["pt_unet", "unet", "pt_yolo", "yolo"])
def test_a_backbone_of_any_strides_is_an_encoder_with_no_idle_weights(name, backbone):
    size = (33, 70)
    plain, model = (capsnets.create_model(name, 3, 1, size, **SMALL[name], backbone=net) for net in (None, backbone))
    images = torch.randn(2, 1, *size)
    outputs = model(images)
    assert outputs.shape == plain(images).shape
    outputs.square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)


def test_a_sample_depends_on_neither_its_batch_nor_chance(build):
    model, images = build(3, 3, 40), torch.randn(3, 3, 40, 40)
    model(images)
    together = model.eval()(images)
    assert_near(model(images[1:2]), together[1:2], 1e-5)
    assert_near(together, copy.deepcopy(model).double()(images.double()), 1e-4)


@pytest.mark.parametrize("scale", [0, 1000])
def test_values_and_gradients_stay_finite_under_autocast(build, scale):
    model = build(3, 3, 40)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model(scale * torch.randn(2, 3, 40, 40))
    grads = torch.autograd.grad(outputs.float().square().mean(), list(model.parameters()))
    assert all(tensor.isfinite().all() for tensor in (outputs, *grads))


@pytest.mark.parametrize("name", ["pt_unet", "pt_deeplabv3plus", "pt_yolo"])
@pytest.mark.slow
def test_the_benchmarks_baseline_and_one_compiled_graph_compute_the_same(name):
    model, images = capsnets.create_model(name, 3, **SMALL[name]).eval(), torch.randn(2, 3, 37, 64)
    assert_near(to_baseline(model).eval()(images), expected := model(images), 1e-5)
    with use_kernels(False):
        assert_near(torch.compile(model, fullgraph=True, backend="eager")(images), expected, 1e-5)


def test_the_phases_of_the_focus_layer():
    images = torch.randn(1, 3, 4, 6)
    phases = [images[..., row::2, column::2] for row, column in ((0, 0), (1, 0), (0, 1), (1, 1))]
    assert torch.equal(Focus()(images), torch.stack(phases, dim=1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_dropped_relu_is_a_relu_and_dropout(dtype):
    inputs = torch.randn(20_000).to(dtype).requires_grad_()
    outputs = ReLUDropout(0.2)(inputs)
    kept = outputs > 0
    assert kept.sum() / (inputs > 0).sum() == pytest.approx(0.8, abs=0.02)
    torch.testing.assert_close(outputs, 1.25 * inputs * kept)
    torch.testing.assert_close(torch.autograd.grad(outputs.sum(), inputs)[0], 1.25 * kept.to(dtype))


def test_the_papers_dilations():
    with torch.device("meta"):
        model = capsnets.create_model("pt_deeplabv3plus")
    assert [block.conv2.dilation[0] for block in model.backbone.network.layer4] == [2, 4, 8]
    assert [branch[0].dilation[0] for branch in model.head.branches] == [1, 6, 12, 18]


def test_a_backbone_takes_its_weights_from_a_file():
    weights = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(weights, "trained.safetensors")
    model = capsnets.create_model("deeplabv3plus", pretrained="trained.safetensors", **SMALL["deeplabv3plus"])
    assert all(torch.equal(tensor, weights[name]) for name, tensor in model.backbone.network.state_dict().items())
    with pytest.raises(OSError, match=r"Could not load the pretrained weights of test_resnet from gone\.pt"):
        capsnets.create_model("deeplabv3plus", pretrained="gone.pt", **SMALL["deeplabv3plus"])
    with pytest.raises(ValueError, match="no backbone 'hf-hub:someone/net'"):
        capsnets.create_model("deeplabv3plus", backbone="hf-hub:someone/net")
