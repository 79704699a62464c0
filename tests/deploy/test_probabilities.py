"""Calibrated probabilities and embeddings, from `predict`, `evaluate` and the predictions file."""

import copy
import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import capsnets
from capsnets.cli import main
from capsnets.models import Classifier, Problem
from capsnets.tasks.classification.embeddings import embed
from capsnets.tasks.predictions import probability_cells, probability_titles, read_predictions, write_predictions
from tests.files import stripes
from tests.forms import SMALL

IMAGES, LABELS = stripes(30, seed=1)  # the test split of `run`
PIXELS = torch.from_numpy(IMAGES)[:, None].float()
NAMES = ("NA", "007", "=1", "'=1", "-", "é, 肺", 'say "a";', "label", "")


def test_predict_evaluate_and_the_runs_file_agree(run):
    stored = read_predictions(run.folder / "test_predictions.csv")
    temperature = capsnets.load(run).task.calibration["temperature"]
    assert temperature != 1
    expected = (run.predictor.scores(PIXELS) / temperature).softmax(1).numpy()
    assert stored.probabilities == pytest.approx(expected, abs=1e-5)
    for prediction, row in zip(run.predict(list(IMAGES)), expected, strict=True):
        assert prediction.probabilities == pytest.approx(dict(zip("012", row, strict=True)), abs=1e-5)

    main(["evaluate", str(run.folder), "--predictions", "new/again.csv"])
    assert Path("new/again.csv").read_bytes() == (run.folder / "test_predictions.csv").read_bytes()
    with pytest.raises(FileExistsError, match="Give a new file"):
        capsnets.evaluate(run, predictions="new/again.csv")


def test_the_file_gives_the_metrics_again_and_has_the_groups(run):
    labels, groups = np.roll(LABELS, 1), [f"p{index // 3}" for index in range(30)]
    labels[:15] = LABELS[:15]
    metrics = capsnets.evaluate(run, {"test": (IMAGES, labels)}, groups=groups, predictions="grouped.csv")
    table = read_predictions(Path("grouped.csv"))
    assert (table.groups.tolist(), metrics["groups"]) == (groups, 10)
    assert metrics["auc"] == pytest.approx(
        roc_auc_score(table.columns["label"], table.probabilities, multi_class="ovr")
    )
    low, high = capsnets.evaluate(run, {"test": (IMAGES, labels)})["intervals"]["accuracy"]
    assert metrics["intervals"]["accuracy"][0] < low < high < metrics["intervals"]["accuracy"][1]


def test_copies_of_an_image_are_one_group(run):
    rows = [0, 1, 0, 2]
    assert capsnets.evaluate(run, {"test": (IMAGES[rows], LABELS[rows])}, predictions="copies.csv")["groups"] == 3
    assert read_predictions(Path("copies.csv")).groups.tolist() == ["item 0 of the test data", ""] * 2


def test_the_command_prints_probabilities_and_embeddings(run, capsys):
    Image.fromarray(IMAGES[0]).save("a.png")
    (expected,) = run.predict("a.png", embeddings=True)
    poses = run.predictor.model.class_capsules(run.predictor.preprocessing.normalize(PIXELS[:1])).poses
    assert expected.embedding == pytest.approx(poses[0].detach().numpy(), abs=1e-5)

    main(["predict", str(run.folder), "a.png", "--json", "--embeddings"])
    line = json.loads(capsys.readouterr().out)
    assert line["probabilities"] == pytest.approx(expected.probabilities, rel=1e-4)
    assert np.array(line["embedding"]) == pytest.approx(expected.embedding, abs=1e-5)
    main(["predict", str(run.folder), "a.png", "--csv", "--embeddings"])
    header, row = csv.reader(capsys.readouterr().out.splitlines())
    assert header[:7] == ["path", "label", "score", "probability_0", "probability_1", "probability_2", "embedding_0"]
    assert list(map(float, row[3:])) == [*line["probabilities"].values(), *np.ravel(line["embedding"])]


def test_a_prediction_is_still_a_tuple_of_three(run):
    (prediction,) = run.predict(IMAGES[0])
    path, label, score = prediction
    assert prediction._asdict() == {"path": path, "label": label, "score": score}
    assert (prediction.probabilities[label], prediction.embedding) == (score, None)
    for other in (pickle.loads(pickle.dumps(prediction)), copy.copy(prediction), prediction._replace(path="x")):
        assert other.probabilities == prediction.probabilities


@pytest.mark.parametrize(
    "end",
    [
        [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3), nn.LogSoftmax(1)],
        [nn.Conv2d(4, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()],
    ],
)
def test_a_cnns_embedding_is_what_its_last_layer_is_given(end):
    network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), *end)
    model = Classifier.wrap(Problem("own", 3, 1, (12, 16)), network)
    torch.testing.assert_close(embed(model, PIXELS), network[:2](PIXELS).mean((2, 3)))


@pytest.mark.parametrize(("name", "shape"), [("gcaps", (3, 2)), ("sr_capsnet", (4, 16)), ("fastnet", (12,))])
def test_models_whose_ends_are_unusual_have_embeddings(name, shape):
    model = capsnets.create_model(name, num_classes=3, in_channels=3, image_size=32, **SMALL[name]).eval()
    with torch.no_grad(), capsnets.ops.use_kernels(False):
        assert embed(model, torch.randn(2, 3, 32, 32)).shape == (2, *shape)


@pytest.mark.slow
def test_an_export_gives_the_probabilities_of_predict(run):
    capsnets.export(run, "model.pt2")
    exported = torch.export.load("model.pt2").module()(PIXELS).softmax(1).detach().numpy()
    assert exported == pytest.approx(read_predictions(run.folder / "test_predictions.csv").probabilities, abs=1e-5)


def test_older_weights_are_not_calibrated():
    predictor = capsnets.load(Path(__file__).with_name("version_2"))
    expected = predictor.scores(PIXELS[:1]).softmax(1).max().item()
    assert predictor.predict(IMAGES[0])[0].score == pytest.approx(expected, abs=1e-6)


def test_a_run_that_stopped_after_calibrating_ends_the_same(run):
    shutil.copytree(run.folder, "stopped")
    Path("stopped/metrics.json").unlink()
    assert capsnets.train(out="stopped", resume=True, progress=False).metrics == run.metrics
    assert Path("stopped/model.safetensors").read_bytes() == (run.folder / "model.safetensors").read_bytes()


def test_without_a_validation_split_nothing_is_calibrated_or_inherited(run, tiny):
    tuned = capsnets.train(**tiny | {"weights": run.folder, "holdout": 0, "epochs": 1})
    assert (tuned.predictor.task.calibration, tuned.metrics["validation"]) == ({}, None)
    assert "not calibrated" in (tuned.folder / "report.html").read_text("utf-8")


def test_the_probabilities_of_many_classes_keep_six_digits():
    probabilities = np.append(np.random.default_rng(0).random(200) ** 9, [0, 1])
    assert probability_cells(probabilities) == pytest.approx([float(f"{cell:.6g}") for cell in probabilities], 1e-12, 0)


def test_odd_names_come_back_from_a_predictions_file():
    classes, probabilities = NAMES[:-1], np.random.default_rng(0).random((len(NAMES), len(NAMES) - 1)) ** 30
    rows = [(f"{name}.png", *row, name) for name, row in zip(NAMES, probabilities.tolist(), strict=True)]
    write_predictions(path := Path("odd.csv"), [("image", *probability_titles(classes), "group"), *rows])
    table = read_predictions(path)
    assert (table.classes, table.groups.tolist()) == (classes, list(NAMES))
    assert table.columns["image"] == [f"{name}.png" for name in NAMES]
    assert np.array_equal(table.probabilities, probabilities)
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [row["group"] for row in csv.DictReader(file)][:4] == ["NA", "007", "'=1", "''=1"]


def test_a_predictions_file_may_have_been_saved_by_a_german_excel():
    Path("saved.csv").write_bytes(
        "sep=;\r\nimage;label;probability_süß;probability_b\r\na.png;süß;0,75;2,5E-01\r\n".encode("cp1252")
    )
    table = read_predictions(Path("saved.csv"))
    assert (table.classes, table.probabilities.tolist()) == (("süß", "b"), [[0.75, 0.25]])
