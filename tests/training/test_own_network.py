"""The user's own network and loss, in Python and on the command line."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import capsnets
from capsnets.cli import main
from capsnets.models import Problem, register
from capsnets.training.engine import trainer
from tests.agreement import assert_near
from tests.files import stripes, write_class_folders, write_masks, write_text, write_voc

pytestmark = pytest.mark.usefixtures("registries")
IMAGES, LABELS = stripes(30, seed=1)
PIXELS = torch.from_numpy(IMAGES)[:, None].float()
SOURCE = """
import pathlib, torch, capsnets

pathlib.Path("imported").touch()

def build(problem, width=8, activation=torch.nn.ReLU):
    '''My network.'''
    return torch.nn.Sequential(
        torch.nn.Conv2d(problem.in_channels, width, 3),
        activation(),
        torch.nn.AdaptiveAvgPool2d(3),
        capsnets.nn.PrimaryCapsules(width, 2, 4, norm="squash"),
        capsnets.nn.DynamicLinear(18, 4, problem.num_classes, 4),
        capsnets.nn.Lengths(),
    )

def loss(outputs, targets):
    return capsnets.nn.margin_loss(outputs, targets)
"""


class Net(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.last = nn.Linear(32, classes)

    def forward(self, images):
        return self.last(self.body(images).flatten(1))


class Autoencoding(Net):
    """As research code is: several outputs, and a decoder that is told the labels in training."""

    def __init__(self):
        super().__init__()
        self.decoder = nn.Linear(3, 12 * 16)

    def forward(self, images, targets=None):
        scores = super().forward(images)
        kept = F.one_hot(scores.argmax(1) if targets is None else targets, 3).float()
        return {"scores": scores, "drawn": self.decoder(kept).sigmoid().view_as(images)}


class Squeezing(Net):
    def forward(self, images):
        return super().forward(images).squeeze()


class WithExtraState(Net):
    def get_extra_state(self):
        return {}


class Projecting(nn.Module):
    """Has a fixed projection that its state_dict leaves out, and reshapes with `view`."""

    def __init__(self, projection):
        super().__init__()
        self.projection, self.last = torch.as_tensor(projection).float() / 14, nn.Linear(32, 3)
        self.mask = nn.Buffer(torch.tensor(-torch.inf))

    def forward(self, images):
        return self.last((images.view(len(images), -1) @ self.projection).abs() + self.mask.exp())


@pytest.fixture
def quick(tiny):
    return {name: value for name, value in tiny.items() if name != "options"} | {"learning_rate": 0.02}


def test_a_module_is_trained_in_place_and_scored_as_itself(quick):
    module = Net()
    run = capsnets.train(**quick, model=module)
    assert run.folder.name.startswith("Net-")
    assert run.metrics["test"]["accuracy"] > 0.9
    logits = module.eval()(run.predictor.preprocessing.normalize(PIXELS))
    assert run.metrics["test"]["loss"] == pytest.approx(F.cross_entropy(logits, torch.from_numpy(LABELS)).item(), 1e-4)
    assert_near(capsnets.load(run.folder, model=Net()).scores(PIXELS), logits, 1e-5)
    assert capsnets.evaluate(run) == run.metrics["test"]


def test_using_a_run_later_leaves_the_users_module_alone(quick):
    module = Net()
    run = capsnets.train(**quick | {"epochs": 1, "batch_size": 64}, model=module)
    assert module.body[1].momentum == 0.1
    nn.init.zeros_(module.last.weight)
    assert capsnets.evaluate(run) == run.metrics["test"]
    assert not module.last.weight.any()


def test_a_loss_function_gives_the_steps_that_the_named_loss_does(quick):
    module = Net()
    named = capsnets.train(**quick, model=copy.deepcopy(module), loss="cross_entropy")
    for loss in (F.cross_entropy, nn.CrossEntropyLoss(reduction="none")):
        run = capsnets.train(**quick, model=copy.deepcopy(module), loss=loss)
        losses = [[record.train_loss for record in either.history] for either in (run, named)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_loss_gets_all_outputs_and_the_images(quick, precision):
    def loss(outputs, targets, images):
        assert outputs["drawn"].dtype == images.dtype == torch.float32
        assert 0 <= images.min() <= images.max() <= 1.001
        return F.cross_entropy(outputs["scores"], targets) + F.mse_loss(outputs["drawn"], images)

    module = Autoencoding()
    before = F.mse_loss(module(PIXELS, torch.from_numpy(LABELS))["drawn"], PIXELS / 255)
    run = capsnets.train(**quick, model=module, loss=loss, precision=precision)
    assert run.metrics["test"]["accuracy"] > 0.9
    assert F.mse_loss(module(PIXELS, torch.from_numpy(LABELS))["drawn"], PIXELS / 255) < 0.9 * before


def test_a_loss_function_trains_a_library_model_and_its_decoder(tiny):
    def loss(outputs, targets, images):
        return capsnets.nn.margin_loss(outputs.scores, targets) + F.mse_loss(outputs.images, images)

    options = {"width": 4, "capsules": 2, "decoder": "linear"}
    run = capsnets.train(**tiny | {"options": options, "epochs": 1}, model="capsnet", loss=loss)
    assert (run.config.loss, run.config.label_smoothing) == ("<loss>", 0)
    assert capsnets.evaluate(run.folder) == run.metrics["test"]


def test_a_module_may_say_what_its_scores_are(quick):
    module = nn.Sequential(Net(), nn.Softmax(1))
    module.score_kind = "probabilities"
    run = capsnets.train(**quick | {"epochs": 1}, model=module)
    probabilities = module.eval()(run.predictor.preprocessing.normalize(PIXELS))
    calibrated = (probabilities.log() / run.predictor.task.calibration["temperature"]).softmax(1)
    assert [result.score for result in run.predict(IMAGES)] == pytest.approx(calibrated.amax(1).tolist(), 1e-4)


def test_a_module_in_evaluation_mode_still_trains_its_norms(quick):
    module = Net().eval()
    capsnets.train(**quick | {"epochs": 1}, model=module)
    assert module.body[1].running_mean.any()


def test_lazy_layers_train_resume_and_load(quick):
    def build(problem):
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(problem.num_classes))

    run = capsnets.train(**quick, model=build, out="run")
    assert capsnets.train(**quick, model=build, out="run", resume=True).metrics == run.metrics
    assert capsnets.evaluate("run", model=build) == run.metrics["test"]
    capsnets.train(**quick, model=build, weights="run")


def test_a_library_model_that_was_built_and_changed_by_hand(quick):
    model = capsnets.create_model("pt_small", 3, 1, 8, channels=[4], widths=[[2, 2]], activation="silu")
    run = capsnets.train(**quick | {"epochs": 1}, model=model)
    assert run.predictor.model.head is model.head
    assert model.problem.model_name == "pt_small"
    with pytest.raises(ValueError, match="never imports what a file names"):  # not rebuilt as a plain pt_small
        capsnets.load(run.folder)
    with pytest.raises(ValueError, match=r"created for 10 classes .* needed for 3 classes"):
        capsnets.train(**quick, model=capsnets.create_model("pt_small"))


def test_an_interrupted_run_goes_on_in_a_new_module(quick, monkeypatch):
    module = Net()
    settings = quick | {"loss": F.cross_entropy, "average": 0.5}
    whole = capsnets.train(**settings, model=copy.deepcopy(module))
    evaluate_split, epochs = trainer.evaluate_split, iter(range(2))
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "evaluate_split", lambda *arguments: (next(epochs), evaluate_split(*arguments))[1])
        with pytest.raises(StopIteration):
            capsnets.train(**settings, model=module, out="broken")
    with pytest.raises(ValueError, match="The loss <cross_entropy> is not the library's"):
        capsnets.train(out="broken", resume=True, model=Net())
    resumed = capsnets.train(out="broken", resume=True, model=Net(), loss=F.cross_entropy, progress=False)
    assert (resumed.folder / "model.safetensors").read_bytes() == (whole.folder / "model.safetensors").read_bytes()


def test_the_data_gives_the_task_and_ignored_pixels_suit_torchs_loss():
    write_masks(Path("masks"), 12)
    seen = set()

    def loss(outputs, targets):
        seen.update(targets.unique().tolist())
        return F.cross_entropy(outputs, targets)

    def build(problem):
        return nn.Conv2d(problem.in_channels, problem.num_classes, 1)

    run = capsnets.train(data="masks", model=build, loss=loss, epochs=1, progress=False)
    assert min(seen) == -100
    assert capsnets.load(run.folder, model=build).predict("masks/images")[0].mask.shape == (40, 56)
    write_voc(Path("boxes"), 12)
    with pytest.raises(ValueError, match=r"must be a capsnets\.models\.Detector"):
        capsnets.train(data="boxes", model=build)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Net(10)}, r"gives \[2, 10\] for images \[2, 1, 12, 16\], but .* 3 classes needs \[2, 3\]"),
        ({"model": nn.Conv2d(3, 3, 1)}, r"failed on images of the shape \[2, 1, 12, 16\]"),
        ({"model": nn.Flatten()}, "no parameters to train"),
        ({"model": lambda: Net()}, "must take a capsnets.models.Problem"),
        ({"model": lambda problem, depth: Net()}, "no default for its option depth"),
        ({"model": lambda problem: None}, "must return a torch.nn.Module"),
        ({"model": Net}, "Give an instance of it"),
        ({"model": Net().double()}, "must be in float32"),
        ({"model": Squeezing()}, r"gives \[3\] for images \[1, 1, 12, 16\]"),
        ({"model": WithExtraState()}, "holds only tensors, but features._extra_state"),
        ({"model": lambda problem: Projecting(np.random.randn(192, 32))}, "computes something else"),
        ({"model": nn.DataParallel(Net())}, "without its DataParallel"),
        ({"model": Net(), "resume": True}, "Give its out too"),
        ({"loss": lambda images, labels, classes, drawn: 0}, r"must take \(outputs, targets\)"),
        ({"model": 3}, "A model is a name, a builder or a torch.nn.Module"),
        ({"model": Net(), "options": {"depth": 2}}, "has no option 'depth'"),
        ({"model": "json:nothing"}, "has no nothing"),
        ({"model": "json:"}, "Write it as package.module:name"),
        ({"model": "pt_unet", "task": "classification"}, "is a model for segmentation"),
        ({"loss": nn.CrossEntropyLoss}, "a module that is built already"),
        ({"loss": nn.Linear(1, 1)}, "has parameters"),
        ({"loss": F.cross_entropy, "class_weights": "balanced"}, "Apply it in your own function"),
        ({"model": Net(), "loss": lambda outputs, targets: 0.5}, "must return a tensor that has a gradient"),
    ],
)
def test_mistakes_are_explained_and_leave_no_run(quick, settings, message):
    with pytest.raises(ValueError, match=message):
        capsnets.train(**quick | settings)
    assert not list(Path().glob("runs/*"))


def test_random_tensors_that_are_not_stored_are_drawn_alike_on_loading_and_fine_tuning(quick):
    def build(problem):
        return Projecting(torch.randn(192, 32))

    run = capsnets.train(**quick, model=build, seed=3, average=0.5)
    assert capsnets.evaluate(run.folder, split="validation", model=build) == run.metrics["validation"]
    tuned = capsnets.train(**quick | {"epochs": 1}, weights=run, seed=4)
    assert torch.equal(tuned.predictor.model.features.projection, run.predictor.model.features.projection)


def test_colour_images_can_be_viewed_flat():
    images = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)
    run = capsnets.train(
        data=(images, LABELS.repeat(2)), model=Projecting(torch.randn(192, 32)), epochs=1, progress=False
    )
    assert len(run.predict(images)) == 60


def test_frozen_norms_stay_frozen_through_several_runs(quick):
    module, settings = Net(), quick | {"epochs": 1}
    module.body[1].eval()
    first = capsnets.train(**settings, model=module)
    capsnets.train(**settings, model=module)
    capsnets.train(**settings, model=module, weights=first.folder)
    assert (module.training, module.body[1].training, module.body[1].num_batches_tracked) == (True, False, 0)


def test_a_call_that_fails_leaves_the_users_weights_alone(quick):
    folder = capsnets.train(**quick | {"epochs": 1}, model=Net()).folder
    for module, attempt in (
        (Net(5), lambda module: capsnets.load(folder, model=module)),
        (Net(5), lambda module: capsnets.train(**quick, model=module, weights=folder)),
        (Net(), lambda module: capsnets.train(data="nowhere", model=module, weights=folder)),
    ):
        before = copy.deepcopy(module.state_dict())
        with pytest.raises((ValueError, FileNotFoundError), match=r"does not fit the model|neither an existing path"):
            attempt(module)
        torch.testing.assert_close(module.state_dict(), before)


def test_a_copy_whose_hook_acts_on_the_original_is_not_scored(quick):
    class Reading(Net):
        def forward(self, images):
            self.body(images)
            return self.last(self.kept.flatten(1))

    module = Reading()
    module.body.register_forward_hook(lambda _layer, _inputs, output: setattr(module, "kept", output))
    run = capsnets.train(**quick | {"epochs": 1}, model=module)
    with pytest.raises(ValueError, match="A copy of <Reading> does not compute"):
        capsnets.evaluate(run)
    assert capsnets.evaluate(run.folder, model=module) == run.metrics["test"]


def test_a_builder_may_change_its_options_and_read_values(quick):
    def build(problem, widths=(4,), kernels=None):
        kernels.append(1)
        channels = (problem.in_channels,) + widths + (round(torch.tensor(3.0).item()),)  # noqa: RUF005
        layers = map(nn.Conv2d, channels, channels[1:], kernels, [50, 1])
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    settings = {"epochs": 1, "image_size": 200, "batch_size": 32, "options": {"kernels": [3]}}
    run = capsnets.train(**quick | settings, model=build)
    assert run.config.options == {"widths": (4,), "kernels": [3]}


def test_a_study_refuses_a_module_that_its_runs_would_share():
    write_text(Path("built.py"), "import torch; net = torch.nn.Linear(1, 1)")
    with pytest.raises(ValueError, match="Give a builder"):
        capsnets.study("compare", models="built:net")


def test_a_name_that_is_registered_twice_is_an_error():
    def pt_small(problem: Problem):
        return Net()

    with pytest.raises(ValueError, match=r"pt_small is registered already, by capsnets\.models"):
        register("classification")(pt_small)
    assert not isinstance(capsnets.create_model("pt_small").features, Net)
    register("classification", overwrite=True)(pt_small)
    assert isinstance(capsnets.create_model("pt_small").features, Net)


@pytest.mark.parametrize("path", ["mine.nets:build", "mine/nets.py:build"])
@pytest.mark.slow
def test_every_command_takes_the_builder(path, capsys):
    write_text(Path("mine/nets.py"), SOURCE)
    write_class_folders(Path("photos"), *stripes(60))
    flag = ["--model", path]

    def output(*arguments):
        main([*arguments, *flag])
        return capsys.readouterr().out

    loss = path.replace("build", "loss")
    output("train", "--data", "photos", "--out", "run", "--epochs", "2", "--options.width", "4", "--loss", loss)
    expected = json.loads(Path("run/metrics.json").read_text())["test"]
    assert json.loads(output("evaluate", "run", "--json")) == expected
    assert output("evaluate", "run").startswith("Accuracy")
    assert len(output("predict", "run", "photos").splitlines()) == 60
    assert "Wrote model.pt2" in output("export", "run", "--out", "model.pt2")
    assert "index.html" in output("explain", "run")
    assert "DynamicLinear" in output("summary")
    assert "My network." in output("models")
    assert "run" in output("study", "affine", "--run", "run")
    assert path in output("study", "compare", "--data", "photos", "--epochs", "1", "--seeds", "1")


def test_nothing_that_a_file_names_is_imported(quick):
    write_text(Path("mine.py"), SOURCE)
    capsnets.train(**quick | {"epochs": 1}, model="mine:build", loss="mine:loss", out="run")
    del sys.modules["mine"]
    Path("imported").unlink()
    write_text(Path("model.yaml"), "model: mine:build")
    write_text(Path("loss.yaml"), "loss: mine:loss")
    for attempt in (
        lambda: capsnets.load("run"),
        lambda: capsnets.evaluate("run"),
        lambda: capsnets.export("run", "model.pt2"),
        lambda: capsnets.explain("run"),
        lambda: capsnets.study("affine", run="run"),
        lambda: capsnets.train(weights="run"),
        lambda: capsnets.train(out="run", resume=True),
        lambda: capsnets.train(config="run/config.yaml"),
        lambda: capsnets.train(config="model.yaml"),
        lambda: capsnets.train(config="loss.yaml"),
    ):
        with pytest.raises(ValueError, match=r"mine:\w+ is not the library's, and capsnets never imports"):
            attempt()
    assert not Path("imported").exists()
    with pytest.raises(ValueError, match="does not fit the model <Net>"):
        capsnets.load("run", model=Net())


@pytest.mark.slow
def test_two_processes_train_a_module_as_one_does(quick):
    module = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(560, 3))
    module[0].unused = nn.Linear(1, 1)
    alone = copy.deepcopy(module)
    settings = quick | {"epochs": 1, "optimizer": "sgd", "loss": nn.CrossEntropyLoss(), "device": "cpu"}
    capsnets.train(**settings, model=alone)
    capsnets.train(**settings, model=module, devices=2)
    torch.testing.assert_close(module.state_dict(), alone.state_dict(), atol=1e-4, rtol=1e-3)
