"""What capsule users trip over, checked for every registered classifier."""

import copy
import re
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import capsnets
from capsnets.models import Classifier
from capsnets.nn import CapsuleBatchNorm, P4Conv2d, binary_cross_entropy_loss
from capsnets.ops import use_kernels
from capsnets.utils.memory import record_saved_bytes
from tests.agreement import assert_near
from tests.files import stripes
from tests.forms import DENSE_MODELS, FORMS, RECIPES, SMALL

every_model = pytest.mark.parametrize("name", capsnets.list_models("classification"))


@pytest.fixture(params=FORMS, ids=lambda form: "-".join([form[0], *form[1]]))
def build(request):
    name, options = request.param
    return lambda *problem: capsnets.create_model(name, *problem, **SMALL[name] | options)


@pytest.mark.parametrize(
    ("classes", "channels", "size"), [(2, 1, (16, 16)), (7, 5, (21, 38)), (3, 3, (224, 224)), (1000, 2, (9, 8))]
)
@pytest.mark.slow
def test_takes_any_data_and_trains_every_parameter(build, classes, channels, size):
    model = build(classes, channels, size)
    scores = model(torch.randn(2, channels, *size))
    assert scores.shape == (2, classes)
    binary_cross_entropy_loss(scores, torch.tensor([0, 1])).backward()  # a softmax would ignore a bias for all classes
    # Two papers count biases that the batch norm after them cancels. Their gradient is rounding, and may be zero.
    cancelled = {
        first.bias
        for parent in model.modules()
        for first, second in pairwise(parent.children())
        if isinstance(first, P4Conv2d | torch.nn.Conv2d) and isinstance(second, CapsuleBatchNorm | torch.nn.BatchNorm2d)
    }
    assert [
        name
        for name, weight in model.named_parameters()
        if not weight.grad.isfinite().all() or not (weight.grad.any() or weight in cancelled)
    ] == []


@pytest.mark.slow
def test_a_sample_does_not_depend_on_its_batch(build):
    model, images = build(5, 3, 16), torch.randn(4, 3, 16, 16)
    for _ in range(40):  # settle the running statistics, so that the scores depend on the image
        model(images)
    together = model.eval()(images)
    assert together.std(0).min() > 1e-4
    torch.testing.assert_close(model(images[2:3]), together[2:3])


def test_agrees_with_its_float64_self_in_channels_last_too(build):
    model, images = build(5, 3, 16).to(memory_format=torch.channels_last), torch.randn(6, 3, 16, 16)
    assert_near(model(images), copy.deepcopy(model).double()(images.double()), 1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16", "autocast"])
@pytest.mark.parametrize("scale", [0, 1000])
@pytest.mark.slow
def test_values_and_gradients_stay_finite(build, precision, scale, request):
    dtype = torch.float32 if precision == "autocast" else getattr(torch, precision)
    model, images = build(3, 3, 16).to(dtype), (scale * torch.randn(2, 3, 16, 16)).to(dtype)
    if model.problem.model_name.endswith("fastnet") and (precision, scale) == ("float16", 0):
        reason = "a hard swish has a slope at 0, so on a wholly blank batch the true gradient is beyond float16"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    for training in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            scores = model.train(training)(images)
        grads = torch.autograd.grad(F.cross_entropy(scores.float(), torch.tensor([0, 1])), list(model.parameters()))
        assert all(tensor.isfinite().all() for tensor in (scores, *grads))


@every_model
@pytest.mark.slow
def test_a_signal_survives_the_full_depth(name):
    images = torch.randn(4, 3, 32, 32, requires_grad=True)
    scores = capsnets.create_model(name)(images)
    F.cross_entropy(scores, torch.arange(4)).backward()
    assert 1e-4 < scores.std(0).mean() < 100
    assert 1e-8 < images.grad.std() < 100


@every_model
@pytest.mark.slow
def test_large_images_and_many_classes_stay_within_reason(name):
    """Weights must not grow with the area, nor activations faster than it."""

    def costs(classes, side):
        with torch.device("meta"):
            model = capsnets.create_model(name, classes, 3, side)
        return sum(weight.numel() for weight in model.parameters())

    def kept(side):
        model = capsnets.create_model(name, 10, 3, side, **SMALL[name])
        with record_saved_bytes(model) as saved:
            model(torch.randn(2, 3, side, side))
        return sum(saved)

    assert costs(10, 224) == costs(10, 32)
    # Where each child has a matrix for each class, every class brings as many weights. Otherwise they bring few.
    growth = costs(1000, 224) - costs(10, 224)
    assert growth < 10_000_000 or growth == 990 * (costs(11, 224) - costs(10, 224))
    assert kept(224) <= 49 * kept(32)


def test_a_step_reads_nothing_back_to_the_host(build):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator)
            return operator(*args, **kwargs or {})

    model, seen = build(3, 3, 16), set()
    with Recorder():
        model(torch.randn(2, 3, 16, 16)).sum().backward()
    assert seen
    assert torch.ops.aten._local_scalar_dense.default not in seen


def test_wrong_images_are_explained(build):
    model = build(3, 3, 16)
    with pytest.raises(ValueError, match=r"\[batch, channels=3, H, W\], but got \[2, 16, 16, 3\]"):
        model(torch.zeros(2, 16, 16, 3))
    with pytest.raises(ValueError, match=r"but got \[3, 16, 16\]"):
        model(torch.zeros(3, 16, 16))
    with pytest.raises(ValueError, match=r"floating-point images, but got torch\.uint8"):
        model(torch.zeros(2, 3, 16, 16, dtype=torch.uint8))


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (17, 17)])
@pytest.mark.slow
def test_a_size_either_works_or_is_refused_with_one_that_does(build, size):
    model = build(3, 3, 16).eval()
    try:
        scores = model(torch.zeros(1, 3, *size))
    except ValueError as error:
        (offered,) = {tuple(map(int, found)) for found in re.findall(r"(\d+)x(\d+)", str(error))} - {size}
        scores = model(torch.zeros(1, 3, *offered))
    assert scores.shape == (1, 3)


@every_model
def test_class_capsules_are_what_the_scores_come_from(name):
    model, images = capsnets.create_model(name, 7, **SMALL[name]).eval(), torch.randn(2, 3, 32, 32)
    if type(model).class_capsules is Classifier.class_capsules and model.readout is None:
        with pytest.raises(TypeError, match="has no class capsules"):
            model.class_capsules(images)
        return
    poses, couplings, activations = model.class_capsules(images)
    assert poses.shape[:-1] == (2, 7)
    if activations is None:
        assert torch.equal(model.readout(poses), model(images))
    else:
        apart = model.forward_train(images, None).activations
        assert torch.equal(activations, model.to_activations(model(images)) if apart is None else apart)
    assert (couplings is not None) == bool(capsnets.trace_routing(model.head, model.features(images)) and model.readout)
    if couplings is not None:
        assert couplings.shape[::2] == (2, 7)
        # Most routers share a child among the parents, and some a parent among the children.
        assert any(torch.allclose(couplings.sum(axis), torch.ones(()), atol=1e-5) for axis in (1, 2))


@pytest.mark.parametrize(("name", "recipe"), [pair for pair in RECIPES if pair[0] not in DENSE_MODELS])
@pytest.mark.slow
def test_each_recipe_repeats_exactly_and_its_run_reloads(name, recipe, tiny):
    settings = tiny | {"model": name, "recipe": recipe, "options": SMALL[name], "epochs": 1, "batch_size": 64}
    settings["pretrained"] = False
    first = capsnets.train(**settings)
    again = capsnets.train(config=first.folder / "config.yaml", progress=False)
    assert again.folder != first.folder
    assert (again.folder / "model.safetensors").read_bytes() == (first.folder / "model.safetensors").read_bytes()
    assert capsnets.evaluate(first, split="validation") == first.metrics["validation"]


@pytest.mark.parametrize(
    ("name", "decoder", "loss"),
    [
        ("capsnet", "linear", "margin"),
        ("mixcaps_simple", "transposed", "binary_cross_entropy"),
        ("em_capsnet", "linear", "spread"),
        ("deepcaps", "own", "two_phase_margin"),
        ("gcaps", "own", "spread_cross_entropy"),
    ],
)
@pytest.mark.slow
def test_the_papers_losses_learn_and_a_decoder_learns_beside_them(name, decoder, loss, tiny):
    # On its small form's 8 filters, EM merges two classes in about a third of all runs, as rounding decides.
    options = SMALL[name] | {"decoder": decoder} | ({"width": 32} if name == "em_capsnet" else {})
    run = capsnets.train(**tiny | {"model": name, "options": options, "loss": loss, "epochs": 24})
    assert run.metrics["validation"]["accuracy"] > 0.8

    images = torch.from_numpy(stripes(30, seed=2)[0])[:, None]
    scores, drawn = run.predictor.model.reconstruct(run.predictor.preprocessing.normalize(images))
    assert_near(run.predictor.model.to_logits(scores), run.predictor.scores(images), 1e-3)
    assert F.mse_loss(drawn, images / 255) < 0.8 * F.mse_loss(torch.full_like(drawn, 0.5), images / 255)


@every_model
@pytest.mark.slow
def test_compile_captures_one_graph(name):
    """On the plain path, which is a GPU's default."""
    torch.compiler.reset()
    model, images = capsnets.create_model(name, 3, 3, 16, **SMALL[name]), torch.randn(4, 3, 16, 16)
    with use_kernels(False):
        scores, expected = torch.compile(model, fullgraph=True, backend="aot_eager")(images), model(images)
    assert_near(scores, expected, 1e-4)
    first = next(model.parameters())
    assert_near(*(torch.autograd.grad(outputs.square().sum(), first)[0] for outputs in (scores, expected)), 1e-3)


@pytest.mark.parametrize(
    "router", ["pt", "mix", "inverted", "dynamic", "efficient", "attention", "em", "self_routing", "linear"]
)
@pytest.mark.slow
def test_any_router_learns_on_a_timm_backbone(router, tiny):
    options = {"router": router, "capsules": 4, "dim": 4, "grid": 2}
    run = capsnets.train(**tiny | {"options": options, "epochs": 6}, backbone="test_resnet", pretrained=False, shift=0)
    assert run.config.model == "capsule_head"
    assert run.metrics["validation"]["accuracy"] > 0.8


@pytest.mark.parametrize("backbone", ["test_vit", "mobileone_s0", "pit_ti_224"])
@pytest.mark.slow
def test_unusual_backbones_give_a_gradient_to_all_that_asks_for_one(backbone):
    model = capsnets.create_model("capsule_head", 3, 1, (28, 40), backbone=backbone)
    model(torch.randn(2, 1, 28, 40)).square().sum().backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in model.parameters())
    assert sum(weight.requires_grad for weight in model.parameters()) > 0.9 * len(list(model.parameters()))


@pytest.mark.slow
def test_each_of_mixcaps_three_decoders_learns_from_its_own_poses(tiny):
    options = SMALL["mixcaps_simple"] | {"decoder": "own"}
    predictor = capsnets.train(**tiny | {"model": "mixcaps_simple", "options": options, "epochs": 12}).predictor
    images, labels = (torch.from_numpy(array) for array in stripes(30, seed=2))
    pixels, model = images[:, None] / 255, predictor.model
    poses = model.class_capsules(predictor.preprocessing.normalize(images[:, None])).poses
    drawn = model.decoder.draw_all(poses, labels.long())
    assert all(F.mse_loss(one, pixels) < 0.8 * F.mse_loss(torch.full_like(one, 0.5), pixels) for one in drawn)
    without_vectors = model.decoder.draw_all(poses * (torch.arange(32) < 16), labels.long())
    assert [torch.equal(*pair) for pair in zip(drawn, without_vectors, strict=True)] == [True, False, False]
