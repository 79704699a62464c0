import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import capsnets
from capsnets.ops import use_kernels
from capsnets.tasks.classification.metrics import is_within_noise_of_best
from capsnets.training import worker
from capsnets.training.engine import trainer
from capsnets.training.setup.config_file import combine_settings, read_settings
from tests.files import stripes, write_class_folders, write_idx, write_parquet


def test_a_run_learns_and_fills_its_folder(run):
    assert {path.name for path in run.folder.iterdir()} == {
        "config.yaml",
        "history.csv",
        "metrics.json",
        "model.safetensors",
        "report.html",
        "resume.pt",
        "tensorboard",
        "test_predictions.csv",
    }
    metrics = json.loads((run.folder / "metrics.json").read_text())
    assert metrics == run.metrics
    assert (metrics["test"]["accuracy"], metrics["test"]["count"], metrics["validation"]["count"]) == (1, 30, 15)
    history = list(csv.DictReader((run.folder / "history.csv").read_text().splitlines()))
    assert [row["epoch"] for row in history] == ["1", "2", "3", "4"]
    assert float(history[-1]["train_loss"]) < float(history[0]["train_loss"])


def test_the_default_run_learns_real_images():
    assert capsnets.train(epochs=1, progress=False).metrics["test"]["accuracy"] > 0.8


def test_validation_picks_the_weights_and_the_test_split_is_scored_once_at_the_end(tiny, monkeypatch):
    examine, measure, calls, scripted = worker.evaluate_batches, trainer.evaluate_split, [], iter([0.2, 0.9, 0.5, 0.6])

    def spy(predictor, split, cluster):
        calls.append((len(split), next(predictor.model.parameters()).detach().clone()))
        return examine(predictor, split, cluster)

    monkeypatch.setattr("capsnets.training.evaluation.evaluate_batches", spy)
    monkeypatch.setattr(worker, "evaluate_batches", spy)
    monkeypatch.setattr(
        trainer, "evaluate_split", lambda *arguments: measure(*arguments) | {"accuracy": next(scripted)}
    )
    run = capsnets.train(**tiny)
    counts, weights = zip(*calls, strict=True)
    assert counts == (15, 15, 15, 15, 15, 30)
    assert run.metrics["epoch"] == 2
    assert [torch.equal(weights[-1], epoch) for epoch in weights[:-1]] == [False, True, False, False, True]


@pytest.mark.parametrize(("accuracy", "expected"), [(0.95, True), (0.891, True), (0.889, False)])
def test_a_later_epoch_wins_within_one_standard_error_of_the_best(accuracy, expected):
    history = [{"accuracy": earlier} for earlier in (0.5, 0.9, 0.892)]
    assert is_within_noise_of_best({"accuracy": accuracy, "count": 900}, history, balanced=False) == expected


def test_the_test_images_have_no_say_in_the_weights(run, tiny, tmp_path):
    shutil.copytree(tiny["data"], tmp_path / "other")
    images, labels = stripes(12, seed=5)
    write_idx(tmp_path / "other", "t10k", 255 - images, labels[::-1])
    other = capsnets.train(**tiny | {"data": tmp_path / "other"})
    assert (other.folder / "model.safetensors").read_bytes() == (run.folder / "model.safetensors").read_bytes()


def test_the_seed_matters_and_the_callers_random_state_is_untouched(run, tiny):
    state = torch.get_rng_state()
    assert capsnets.train(**tiny, seed=1).history[0].train_loss != run.history[0].train_loss
    assert torch.equal(torch.get_rng_state(), state)


def test_a_few_steps_are_enough_for_the_running_statistics(tiny):
    run = capsnets.train(
        **tiny | {"epochs": 1, "batch_size": 1000, "shift": 0, "learning_rate": 1e-9, "optimizer": "sgd"}
    )
    assert run.metrics["validation"]["loss"] == pytest.approx(run.history[0].train_loss, abs=0.05)
    assert run.predictor.model.head[-1].running_var.max() < 0.5


def test_large_images_get_a_batch_that_fits_unless_one_is_given(tiny, monkeypatch):
    with use_kernels(False):
        kept = capsnets.summary("pt_small", 3, 1, 48, batch_size=2, **tiny["options"]).total.saved_bytes / 2
    monkeypatch.setattr("capsnets.training.setup.sizing.ACTIVATION_BUDGET", 6 * kept)
    settings = tiny | {"image_size": 48, "epochs": 1, "learning_rate": 0.05}
    fitted, given = (capsnets.train(**settings | {"batch_size": size}).config for size in (None, 256))
    assert (fitted.batch_size, fitted.muon_learning_rate, fitted.learning_rate) == (
        4,
        given.muon_learning_rate / 8,
        0.05,
    )
    assert given.batch_size == 256


def test_few_images_get_enough_steps(tiny):
    run = capsnets.train(**tiny | {"epochs": None, "batch_size": None})
    assert (run.config.batch_size, run.config.epochs) == (16, 38)  # 8 steps an epoch on 135 images


def test_bfloat16_trains(tiny):
    assert capsnets.train(**tiny, precision="bfloat16").metrics["test"]["accuracy"] > 0.9


def test_an_existing_run_is_never_overwritten(run, tiny):
    before = {path: path.read_bytes() for path in run.folder.glob("*.*")}
    with pytest.raises(FileExistsError, match="exists already"):
        capsnets.train(**tiny, out=run.folder, seed=3)
    assert {path: path.read_bytes() for path in run.folder.glob("*.*")} == before


@pytest.mark.parametrize("optimizer", ["muon", "soap"])
def test_divergence_stops_the_run(tiny, optimizer):
    with pytest.raises(FloatingPointError, match=r"finite .* Try a lower learning rate"):
        capsnets.train(**tiny, optimizer=optimizer, learning_rate=1e12, out="diverged")
    assert not Path("diverged").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "no setting named 'epoch'. Did you mean epochs"),
        ({"epochs": 0}, "epochs must be a whole number of at least 1, but got 0"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number above 0"),
        ({"optimizer": "lion"}, "optimizer must be sgd or adam .*, but got the text 'lion'"),
        ({"recipe": "fast"}, "'default', 'paper' for recipe, but got 'fast'"),
        ({"device": "tpu"}, "'tpu' is not available here. Use auto or cpu"),
        ({"options": {"channels": 3}}, "channel counts for channels"),
        ({"image_size": 100_000}, "at most 4096 pixels a side"),
        ({"shift": 12}, "Keep it below 12"),
        ({"model": "pt_densenet100", "options": {}, "image_size": 3}, "4x4 would work"),
    ],
)
def test_bad_settings_are_explained_and_leave_nothing_behind(tiny, settings, message):
    with pytest.raises(ValueError, match=message):
        capsnets.train(**tiny | settings)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "content",
    [
        b"epochs: 2\nlearning_rate: 0.001\n",
        b"\xef\xbb\xbf# My run\r\n\r\nepochs: 2\r\nlearning_rate: 1e-3\r\n",
        b"Epochs: 2\nlearning-rate: 1E-3",
        "epochs: 2\nlearning_rate: 1.0e-3\n".encode("utf-16"),
    ],
)
def test_config_files_as_people_write_them(content):
    Path("settings.yaml").write_bytes(content)
    assert read_settings("settings.yaml") == {"epochs": 2, "learning_rate": 0.001}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epochs:2", "space after each colon"),
        ("epochs: 2\nEpochs: 3", "given twice"),
        ("a: [", "not valid YAML"),
        ("", "must hold lines such as"),
    ],
)
def test_broken_config_files(content, message):
    Path("settings.yaml").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_settings("settings.yaml")


def test_an_empty_value_leaves_a_setting_unset():
    Path("settings.yaml").write_text("options:\nseed:\nepochs: 2")
    assert combine_settings("settings.yaml", {}) == {"epochs": 2}


def test_arguments_override_the_config_file(run):
    again = capsnets.train(config=run.folder / "config.yaml", epochs=1, options={"class_dim": 2}, progress=False)
    assert (len(again.history), again.config.batch_size) == (1, 16)
    assert again.config.options == run.config.options | {"class_dim": 2}


def test_a_saved_config_cannot_pass_for_another_recipe(run):
    with pytest.raises(ValueError, match="holds every setting of the recipe 'default'"):
        capsnets.train(config=run.folder / "config.yaml", recipe="paper")


def test_a_saved_config_does_not_carry_mirroring_to_other_data(tiny):
    clothes = capsnets.train(**tiny | {"data": "fashion-mnist-sample", "epochs": np.int64(1), "batch_size": 512})
    other = capsnets.train(config=clothes.folder / "config.yaml", data=tiny["data"], progress=False)
    assert (clothes.config.flip, other.config.flip, other.predictor.preprocessing.size) == (True, False, (12, 16))


def test_evaluate_repeats_a_held_out_test_split(tiny):
    write_parquet(Path("all.parquet"), *stripes(60))
    run = capsnets.train(**tiny | {"data": "all.parquet", "holdout": 0.2, "epochs": 1})
    shutil.copy("all.parquet", "moved.parquet")
    assert capsnets.evaluate(run) == capsnets.evaluate(run, "moved.parquet") == run.metrics["test"]
    assert [capsnets.evaluate(run, split=split)["count"] for split in ("train", "validation", "test")] == [36, 12, 12]
    write_parquet(Path("all.parquet"), *stripes(63, seed=1))
    with pytest.raises(ValueError, match="has no test files, and is not the data that the model was trained on"):
        capsnets.evaluate(run)


def test_evaluate_matches_other_data_by_class_name(run):
    images, labels = stripes(9, seed=7)
    write_parquet(Path("new.parquet"), images, 2 - labels, hub_names=["2", "1", "0"])
    metrics = capsnets.evaluate(run, "new.parquet")
    assert (metrics["accuracy"], metrics["count"]) == (1, 9)
    with pytest.raises(
        ValueError, match="has the class 'T-shirt/top', which is not among the training classes: 0, 1, 2"
    ):
        capsnets.evaluate(run, "fashion-mnist-sample")


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_each_epoch_validates_its_own_weights(tiny, optimizer):
    with use_kernels(False):
        run = capsnets.train(**tiny, optimizer=optimizer, learning_rate=0.01)
        assert len({record.validation_loss for record in run.history}) == 4
        assert capsnets.evaluate(run, split="validation") == run.metrics["validation"]


def test_evaluate_never_mixes_up_the_training_data_with_other_data(tiny):
    write_class_folders(Path("photos"), *stripes(60))
    write_class_folders(Path("others"), *stripes(60, seed=5))
    run = capsnets.train(**tiny | {"data": "photos", "epochs": 1})
    assert [capsnets.evaluate(run, data)["count"] for data in ("photos", "others")] == [6, 60]
    shutil.copy("others/level/000.png", "photos/level/new.png")
    assert capsnets.evaluate(run, "photos") == run.metrics["test"]


def test_a_config_that_a_person_wrote_is_no_run_to_resume(tiny):
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("epochs: 4  # enough\n")
    with pytest.raises(FileExistsError, match=r"empty folder as out\.$"):
        capsnets.train(**tiny, config="mine/config.yaml", out="mine", resume=True)
