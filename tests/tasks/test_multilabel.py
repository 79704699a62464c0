"""Multi-label classification: its metrics against scikit-learn's, its thresholds, and whole runs."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression

import capsnets
from capsnets.cli import main
from capsnets.tasks import get_task
from capsnets.tasks.classification.probe import Samples, fit_probe
from capsnets.tasks.intervals import confidence_intervals
from capsnets.tasks.multilabel.calibration import MIN_POSITIVES, choose_thresholds
from capsnets.tasks.multilabel.metrics import TagScores
from capsnets.training.setup.recipes import recipes_of
from capsnets.training.setup.request import make_request
from tests.data.tagged import TAGS, tagged, write_tags

SEEDS = st.integers(0, 2**32 - 1)


def random_case(seed, count=40):
    """Probabilities with many ties, and tags of which one is absent and one is on every image."""
    random = np.random.default_rng(seed)
    marks = random.random((count, 5)) < [0.5, 0.3, 0.05, 0, 1]
    return random.integers(0, 8, marks.shape) / 10 + 0.2 * marks, marks


@given(SEEDS)
@settings(max_examples=8)
def test_metrics_equal_scikit_learns_on_all_images_and_on_a_part(seed):
    probabilities, marks = random_case(seed)
    predicted = probabilities >= [0.5, 0.3, 2.0, 0.7 + seed % 2, 0.5]
    part = np.flatnonzero(np.random.default_rng(seed).random(len(marks)) < 0.7)
    scores, truth, guessed = probabilities[part], marks[part], predicted[part]
    precision, recall, f1, count = oracle.precision_recall_fscore_support(
        truth, guessed, average=None, zero_division=np.nan
    )
    pairs = list(zip(truth.T, scores.T, strict=True))
    expected = {
        "auc": [oracle.roc_auc_score(*pair) if 0 < pair[0].mean() < 1 else np.nan for pair in pairs],
        "ap": [oracle.average_precision_score(*pair) if pair[0].any() else np.nan for pair in pairs],
        "specificity": oracle.recall_score(~truth, ~guessed, average=None, zero_division=np.nan),
    } | {"precision": precision, "recall": recall, "f1": f1, "count": count}
    overall = {
        "auc": np.nanmean(expected["auc"]),
        "map": np.nanmean(expected["ap"]),
        "f1": oracle.f1_score(truth, guessed, average="macro", zero_division=np.nan),
        "micro_f1": oracle.f1_score(truth, guessed, average="micro"),
    }
    metrics = TagScores(scores, truth, guessed).metrics("abcde")
    for key, values in expected.items():
        np.testing.assert_allclose(np.array([entry[key] for entry in metrics["per_class"].values()], float), values)
    assert {key: metrics[key] for key in overall} == pytest.approx(overall)
    assert TagScores(probabilities, marks, predicted).statistic().compute(part) == pytest.approx(overall)


@given(SEEDS)
@settings(max_examples=10)
def test_thresholds_give_the_best_f1(seed):
    probabilities, marks = random_case(seed)
    for tag, threshold in enumerate(choose_thresholds(probabilities, marks)):
        columns = [tag] if marks[:, tag].sum() >= MIN_POSITIVES else slice(None)
        truth, scores = marks[:, columns].ravel(), probabilities[:, columns].ravel()
        precision, recall, _ = oracle.precision_recall_curve(truth, scores)
        best = (2 * precision * recall / (precision + recall + 1e-30)).max()
        assert 2 * truth[scores >= threshold].sum() / (truth.sum() + (scores >= threshold).sum()) == pytest.approx(best)


def test_intervals_count_groups_and_not_their_images():
    probabilities, marks = random_case(0, 30)

    def widths(copies, groups):
        scores = TagScores(*(array.repeat(copies, 0) for array in (probabilities, marks, probabilities >= 0.5)))
        found = confidence_intervals(scores.statistic(), groups), scores.tag_intervals(groups)[0]
        return np.array([high - low for intervals in found for low, high in intervals.values()])

    alone = widths(1, np.full(30, ""))
    np.testing.assert_allclose(widths(4, np.arange(30).repeat(4).astype(str)), alone)
    assert (widths(4, np.full(120, "")) < 0.7 * alone).all()


@pytest.mark.slow
def test_the_probe_is_a_logistic_regression_for_each_tag():
    marks = torch.rand(90, 3) < 0.3
    features = torch.randn(90, 6) + marks.repeat(1, 2)
    probe = fit_probe(Samples(features, marks), None, torch.ones(3))
    for tag in range(3):
        regression = LogisticRegression(C=probe.inverse_penalty, tol=1e-8).fit(features, marks[:, tag])
        actual = (features @ probe.weight[tag] + probe.bias[tag]).sigmoid()
        np.testing.assert_allclose(actual, regression.predict_proba(features)[:, 1], atol=5e-3)


def test_the_data_gives_the_task_unless_it_is_named(run):
    write_tags(Path("set"), 16)
    for arguments in ({}, {"model": "pt_fastnet"}, {"weights": run.folder}):
        assert make_request(data="set", **arguments).task.name == "multilabel"
    assert make_request(data="set", task="classification").task.name == "classification"
    assert recipes_of(get_task("multilabel"), "pt_fastnet") is recipes_of(get_task("classification"), "pt_fastnet")


@pytest.mark.slow
def test_scores_that_sum_to_one_are_refused():
    options = {"backbone": "test_resnet", "router": "self_routing"}
    with pytest.raises(ValueError, match="sum to 1"):
        capsnets.train(data=tagged(80), model="capsule_head", options=options, pretrained=False, image_size=32)


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    write_tags(folder / "data", 160)
    return capsnets.train(**tiny | {"data": folder / "data", "epochs": 8}, holdout=0.2, out=folder / "run")


@pytest.mark.slow
def test_the_labels_decide_the_task_of_a_run_that_starts_from_tags(trained):
    images, marks = tagged(40, seed=1)
    assert make_request(weights=trained.folder, data=(images, marks)).task.name == "multilabel"
    labels = marks[:, 0].astype(int)
    assert make_request(weights=trained.folder, data=(images, labels), task="multilabel").task.name == "multilabel"
    run = capsnets.train(weights=trained, data=(images, labels), epochs=1, progress=False)
    assert run.config.task == capsnets.load(run.folder).task.name == "classification"


@pytest.mark.slow
def test_a_run_learns_and_its_predictions_file_gives_its_metrics(trained):
    test = trained.metrics["test"]
    assert test["auc"] > 0.9
    with (trained.folder / "test_predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    probabilities = np.array([[float(row[f"probability_{tag}"]) for tag in TAGS] for row in rows])
    truth, predicted = ([[tag in row[key].split("|") for tag in TAGS] for row in rows] for key in ("tags", "predicted"))
    assert truth == tagged(160)[1][[int(Path(row["image"]).stem) for row in rows]].tolist()
    assert (probabilities >= [test["per_class"][tag]["threshold"] for tag in TAGS]).tolist() == predicted
    assert test["auc"] == pytest.approx(oracle.roc_auc_score(truth, probabilities))
    assert test["f1"] == pytest.approx(oracle.f1_score(truth, predicted, average="macro"))
    for entry in (test, *test["per_class"].values()):
        assert entry["intervals"].keys() >= {"auc", "f1"}
        assert all(low <= entry[key] <= high for key, (low, high) in entry["intervals"].items())


@pytest.mark.slow
def test_the_stored_thresholds_are_those_of_the_validation_split(trained):
    capsnets.evaluate(trained.folder, split="validation", predictions="validation.csv")
    with Path("validation.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    probabilities = np.array([[float(row[f"probability_{tag}"]) for tag in TAGS] for row in rows])
    marks = np.array([[tag in row["tags"].split("|") for tag in TAGS] for row in rows])
    assert capsnets.load(trained.folder).task.calibration["thresholds"] == choose_thresholds(probabilities, marks)


@pytest.mark.slow
def test_an_export_gives_what_predict_does(trained, capsys):
    images, _ = tagged(8, seed=1)
    results = trained.predict(list(images))
    capsnets.export(trained.folder, "model.pt2")
    files = {"capsnets": ""}
    model = torch.export.load("model.pt2", extra_files=files).module()
    probabilities = model(torch.tensor(images[:, None]).float()).sigmoid().detach().numpy()
    np.testing.assert_allclose(probabilities, [list(result.probabilities.values()) for result in results], atol=1e-4)
    predicted = probabilities >= json.loads(files["capsnets"])["calibration"]["thresholds"]
    assert [tuple(np.array(TAGS)[row]) for row in predicted] == [result.tags for result in results]

    main(["predict", str(trained.folder), f"{trained.config.data}/007.png", "--json", "--embeddings"])
    assert json.loads(capsys.readouterr().out).keys() == {"path", "tags", "probabilities", "embedding"}
