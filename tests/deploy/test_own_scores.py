"""Every score is that of the user's model, whatever it is made of and however it is edited."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import Sequential
from torch.nn.utils import parametrizations, prune

import capsnets
from capsnets import nn, ops
from capsnets.deploy import fused_inference as inference
from capsnets.models import Classifier, register
from capsnets.nn.fused import FusedConv2d
from tests.agreement import assert_near
from tests.files import stripes, write_masks

IMAGES, LABELS = stripes(30, seed=1)  # the test split of `tiny`
PIXELS = torch.from_numpy(IMAGES)[:, None]


def own_logits(predictor, pixels=PIXELS):
    with torch.no_grad():
        return predictor.model.to_logits(predictor.model(predictor.preprocessing.normalize(pixels)))


def conv():
    return nn.PTConv2d(4, 4, 4, 4, 3, padding=1)


def norm():
    return nn.CapsuleBatchNorm(4, activation="relu")


class Residual(Sequential):
    def forward(self, capsules):
        return capsules + super().forward(capsules)


class Taps(torch.nn.Module):
    """Reads a map between two layers and an attribute of one, and keeps an activation."""

    def __init__(self):
        super().__init__()
        self.layers = Sequential(conv(), norm())

    def forward(self, capsules):
        self.kept = self.layers[0](capsules)
        return self.kept / self.layers[0].out_dim + self.layers[1](self.kept)


def hooked():
    layer = conv()
    layer.register_forward_hook(lambda _layer, _inputs, output: ops.squash(output))
    return Sequential(layer, norm())


def tied():
    first, second = conv(), conv()
    second.tuning_weight = first.tuning_weight
    return Sequential(first, norm(), first, norm(), second, norm())


def on_features(*layers):
    return Sequential(nn.ToFeatureMap(), *layers, nn.ToCapsuleMap(4))


MIDDLES = {
    "skip connection": lambda: Sequential(Residual(norm(), conv()), norm()),
    "taps": Taps,
    "hook": hooked,
    "tied weights": tied,
    "spectral norm": lambda: on_features(parametrizations.spectral_norm(torch.nn.Conv2d(16, 16, 3))),
    "older spectral norm": lambda: on_features(torch.nn.utils.spectral_norm(torch.nn.Conv2d(16, 16, 3))),
    "pruned": lambda: Sequential(prune.l1_unstructured(conv(), "tuning_weight", 0.5), norm()),
}


@pytest.fixture
def train_own(tiny, registries):
    def train(build, task="classification", **settings):
        def mine(problem):
            return build(problem)

        register(task, overwrite=True)(mine)
        return capsnets.train(**tiny | {"model": "mine", "options": {}, "epochs": 2} | settings)

    return train


def classifier(problem, middle):
    features = Sequential(nn.ToCapsuleMap(), nn.PTConv2d(1, 1, 4, 4, 3, 2), middle)
    return Classifier(problem, features, Sequential(nn.MeanPool(), nn.GeneratedLogits(4, 4, 3)))


@pytest.mark.parametrize("name", MIDDLES)
@pytest.mark.parametrize("settings", [{}, {"average": 0.9, "image_size": (24, 48), "optimizer": "soap"}], ids=str)
def test_a_run_reports_the_scores_of_its_own_model(train_own, name, settings):
    rate = {"learning_rate": 0.01} if settings else {}
    run = train_own(lambda problem: classifier(problem, MIDDLES[name]()), **settings, **rate)
    pixels = torch.nn.functional.interpolate(PIXELS, run.predictor.preprocessing.size)
    expected = own_logits(run.predictor, pixels)
    assert_near(run.predictor.scores(pixels), expected, 1e-5)
    if not settings:
        loss = torch.nn.functional.cross_entropy(expected, torch.from_numpy(LABELS))
        assert run.metrics["test"]["loss"] == pytest.approx(loss.item(), rel=1e-4)


def test_a_builder_may_return_a_plain_module(train_own):
    run = train_own(lambda _: Sequential(torch.nn.Flatten(), torch.nn.Linear(12 * 16, 3)), shift=0, epochs=12)
    assert run.metrics["test"]["accuracy"] == 1
    write_masks(run.folder / "masks", 20)
    settings = {"data": run.folder / "masks", "learning_rate": 0.1, "epochs": 20}
    run = train_own(lambda _: torch.nn.Conv2d(3, 3, 1), "segmentation", **settings)
    assert run.metrics["test"]["miou"] > 0.9
    with pytest.raises(ValueError, match="must return a torch.nn.Module, but gave a NoneType"):  # noqa: RUF043
        train_own(lambda _: None)


@pytest.mark.parametrize("image_size", [None, 40])
def test_a_frozen_norm_stays_frozen(train_own, image_size):
    def build(problem):
        by_mode, by_flag, of_torch = norm().eval(), norm(), torch.nn.BatchNorm2d(16).eval()
        by_flag.track_running_stats = False
        layers = (nn.PreActivated(by_mode, conv()), by_flag, on_features(of_torch), norm())
        return classifier(problem, Sequential(*layers))

    model = train_own(build, image_size=image_size).predictor.model
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    assert [bool(layer.running_mean.any()) for layer in norms] == [False, False, False, True]


def swap_data(model):
    model.head[2].prediction_weight.data = torch.randn_like(model.head[2].prediction_weight)
    model.features[2][0].tuning_weight.data = -model.features[2][0].tuning_weight.data


def reorder(model):
    weight = model.features[1][0].weight
    weight.data = weight.data.transpose(2, 3)


EDITS = {
    "through data": lambda model: model.features[1][0].weight.data[3].neg_(),
    "through NumPy": lambda model: model.features[1][1].running_mean.numpy().fill(2),
    "new data": swap_data,
    "new strides": reorder,
    "new parameter": lambda model: setattr(model.features[1][1], "bias", torch.nn.Parameter(torch.ones(8))),
    "attribute": lambda model: setattr(model.features[1][1], "activation", "swish"),
    "eps": lambda model: setattr(model.features[1][1], "eps", 3.0),
    "new layer": lambda model: model.features[1].append(nn.Squash()),
    "hook": lambda model: model.features[1][0].register_forward_hook(lambda _layer, _inputs, output: -output),
    "forward": lambda model: setattr(model.features[1][1], "forward", torch.relu),
    "pruning": lambda model: prune.l1_unstructured(model.features[2][0], "tuning_weight", 0.8),
    "fused step": lambda model: fused_step(model.features[1][0].weight),
}


def fused_step(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.Adam([weight], 0.3, fused=True).step()


@pytest.mark.parametrize("name", EDITS)
def test_scores_follow_an_edit_after_the_first_call(run, name):
    predictor = capsnets.load(run, "cpu")
    before = predictor.scores(PIXELS)
    EDITS[name](predictor.model)
    expected = own_logits(predictor)
    assert (expected - before).abs().max() > 1e-2
    assert_near(predictor.scores(PIXELS), expected, 1e-5)


def test_a_hook_on_all_modules_is_obeyed(run):
    predictor = capsnets.load(run, "cpu")
    predictor.scores(PIXELS)

    def negate(layer, _inputs, output):
        return -output if isinstance(layer, nn.PTConv2d) else None

    with torch.nn.modules.module.register_module_forward_hook(negate):
        assert_near(predictor.scores(PIXELS), own_logits(predictor), 1e-5)


def test_a_hook_sees_each_image_once(run):
    predictor, seen = capsnets.load(run, "cpu"), []
    predictor.model.features.register_forward_hook(lambda _layer, _inputs, output: seen.append(len(output)))
    predictor.scores(PIXELS)
    assert seen == [len(PIXELS)]


def test_an_unchanged_model_is_folded_once_and_keeps_its_modes(run, monkeypatch):
    predictor, copies, fuse_model = capsnets.load(run, "cpu"), [], inference.fuse_model
    monkeypatch.setattr(inference, "fuse_model", lambda model: copies.append(fuse_model(model)) or copies[-1])
    expected = own_logits(predictor)
    predictor.model.train().features[1].eval()
    modes = [layer.training for layer in predictor.model.modules()]
    for _ in range(3):
        assert_near(predictor.scores(PIXELS), expected, 1e-5)
    assert [layer.training for layer in predictor.model.modules()] == modes
    assert [type(copy.features[1][0]) for copy in copies] == [FusedConv2d]


def test_a_copy_that_disagrees_is_not_used(run, monkeypatch):
    monkeypatch.setattr(inference, "fuse_model", lambda model: lambda images: model(images) + 0.01)
    predictor = capsnets.load(run, "cpu")
    for _ in range(2):
        assert torch.equal(predictor.scores(PIXELS), own_logits(predictor))


def test_input_gradients_after_inference_mode():
    predictor = capsnets.load("pt_small-fashion-mnist", "cpu")
    capsnets.data.images.preprocessing._levels.cache_clear()
    pixels = 255 * torch.rand(2, 1, 28, 28)
    with torch.inference_mode():
        predictor.scores(pixels)
    inputs = predictor.preprocessing.normalize(pixels.requires_grad_())
    assert torch.autograd.grad(predictor.model(inputs).square().sum(), pixels)[0].any()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_predictor_that_has_run_works_in_forked_workers(request):
    request.addfinalizer(lambda threads=torch.get_num_threads(): torch.set_num_threads(threads))  # noqa: B008
    torch.set_num_threads(2)
    predictor, pixels = capsnets.load("pt_small-fashion-mnist", "cpu"), torch.randint(256, (32, 1, 28, 28))
    expected = predictor.scores(pixels)
    loader = torch.utils.data.DataLoader(
        [pixels], None, collate_fn=predictor.scores, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(next(iter(loader)), expected)


def test_the_average_is_validated_with_hooks_of_its_own(train_own):
    class Tapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last, self.taps = torch.nn.Linear(12 * 16, 3), torch.nn.Linear(3, 3), {}
            self.first.register_forward_hook(lambda _layer, _inputs, outputs: self.taps.update(first=outputs))

        def forward(self, images):
            return self.last(self.first(images.flatten(1))) + self.taps.pop("first")

    run = train_own(lambda _: Tapped(), average=0.9)
    assert capsnets.evaluate(run, split="validation")["loss"] == pytest.approx(run.metrics["validation"]["loss"])


def capsulized(_):
    layers = torch.nn.Conv2d(1, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 3), torch.nn.Flatten()
    return capsnets.capsulize(Sequential(*layers, torch.nn.Linear(8 * 8 * 12, 3)))


def lazy(_):
    model = Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(3))
    model(torch.zeros(1, 1, 12, 16))
    return model


def in_place(_):
    return Sequential(torch.nn.SiLU(inplace=True), torch.nn.Flatten(), torch.nn.Linear(12 * 16, 3))


def dropping_a_large_layer(_):
    torch.nn.Linear(2**10, 2**10)
    return Sequential(torch.nn.Flatten(), torch.nn.Linear(12 * 16, 3))


@pytest.mark.parametrize("build", [capsulized, lazy, in_place, dropping_a_large_layer])
def test_other_plain_modules_give_their_own_scores(train_own, build, monkeypatch):
    monkeypatch.setattr("capsnets.deploy.weights._SPARE_PARAMETERS", 2**19)
    predictor = capsnets.load(train_own(build))
    assert_near(predictor.scores(PIXELS), own_logits(predictor, PIXELS), 1e-5)


def test_threads_may_share_a_predictor_whose_model_is_in_training_mode(run):
    predictor = capsnets.load(run)
    expected = predictor.scores(PIXELS)
    predictor.model.train()
    with ThreadPoolExecutor(2) as pool:
        for scores in pool.map(predictor.scores, [PIXELS] * 60):
            assert_near(scores, expected, 1e-5)
