"""Cross-validation: its folds, its results, and the average of its models."""

import copy
import csv
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.model_selection import StratifiedGroupKFold

import capsnets
from capsnets.cli import main
from capsnets.data.splitting.folds import assign_folds
from capsnets.data.splitting.samples import fingerprint
from capsnets.tasks import get_task
from capsnets.training import cross_validation
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.setup.preparation import prepare
from capsnets.training.setup.request import make_request
from tests.files import class_mask, shapes, stripes, write_class_folders, write_text
from tests.forms import SMALL

IMAGES, LABELS = stripes(90)
NOISY_LABELS = np.where(np.arange(90) % 7 == 0, (LABELS + 1) % 3, LABELS)
PATIENTS = np.arange(90) // 5
PRINTS = np.array([fingerprint(image[..., None]) for image in IMAGES])


def linear(problem):
    features = problem.in_channels * problem.image_size[0] * problem.image_size[1]
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(features, problem.num_classes))


def read_rows(run):
    return list(csv.DictReader(Path(run, "test_predictions.csv").read_text("utf-8-sig").splitlines()))


def folds_of(**settings):
    """Each fold's splits, without any training."""
    data = prepare(
        make_request(**{"model": linear, "fold": 1} | settings), None, Cluster(torch.device("cpu"))
    ).fold_data
    return [data.splits_of(fold + 1) for fold in range(settings["folds"])]


@pytest.fixture(scope="module")
def crossed(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    rows = write_class_folders(folder / "data", IMAGES, np.zeros(90, int), ["scans"])
    lines = [
        f"{name},{label},P{patient}\n" for (name, _), label, patient in zip(rows, NOISY_LABELS, PATIENTS, strict=True)
    ]
    write_text(folder / "data/labels.csv", "".join(["image,label,patient\n", *lines]))
    return capsnets.train(**tiny | {"data": folder / "data", "epochs": 2}, folds=3, out=folder / "run")


@settings(max_examples=30)
@given(st.integers(0, 2**31), st.integers(2, 6), st.integers(1, 4))
def test_folds_keep_units_whole_and_do_not_depend_on_the_order(seed, folds, size):
    generator = np.random.default_rng(seed)
    labels, keys = generator.choice(4, 120, p=[0.6, 0.2, 0.1, 0.1]), generator.permutation(120)
    units = generator.integers(0, 120 // size, 120) if size > 1 else np.arange(120)
    found = assign_folds(labels, units, keys, folds)
    assert len({*zip(units, found, strict=True)}) == len({*units})
    order = generator.permutation(120)
    assert (assign_folds(labels[order], -units[order], keys[order], folds) == found[order]).all()
    assert {*found} == {*range(folds)}
    if size == 1:
        assert all(np.ptp(np.bincount(found[labels == label], minlength=folds)) <= 1 for label in range(4))
        assert np.ptp(np.bincount(found)) <= 1


def test_grouped_folds_are_as_even_as_scikit_learns():
    def unevenness(folds, labels):
        return sum(
            np.bincount(folds[labels == label], minlength=5).std() / (labels == label).sum() for label in range(4)
        )

    ours = theirs = 0
    for generator in map(np.random.default_rng, range(5)):
        labels, units = generator.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1]), generator.integers(0, 50, 300)
        expected = np.empty(300, int)
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(labels, labels, units)):
            expected[rows] = fold
        ours += unevenness(assign_folds(labels, units, np.arange(300), 5), labels)
        theirs += unevenness(expected, labels)
    assert ours < 1.1 * theirs


@pytest.mark.slow
def test_every_image_is_tested_once_by_a_model_that_has_not_seen_its_patient(crossed):
    rows = read_rows(crossed)
    assert sorted(row["image"] for row in rows) == [f"scans/{index:03}.png" for index in range(90)]
    for number, fold in enumerate(crossed.folds, 1):
        own = [row for row in rows if row["fold"] == str(number)]
        record = fold.predictor.record
        trained, validated = ({*PATIENTS[np.isin(PRINTS, seen)]} for seen in (record.trained, record.validated))
        tested = {int(row["group"][1:]) for row in own}
        assert sorted([*trained, *validated, *tested]) == list(range(18))
        assert validated
        assert len(tested) == 6
        for row, alone in zip(own, read_rows(fold), strict=True):
            assert (row["image"], row["predicted"]) == (alone["image"], alone["predicted"])
            assert float(row["probability_0"]) == pytest.approx(float(alone["probability_0"]))


@pytest.mark.slow
def test_the_results_are_those_of_the_predictions_file(crossed):
    rows, metrics = read_rows(crossed), crossed.metrics
    labels, predicted = ([int(row[column]) for row in rows] for column in ("label", "predicted"))
    probabilities = [[float(row[f"probability_{label}"]) for label in range(3)] for row in rows]
    assert metrics["test"] == metrics["out_of_fold"]
    assert metrics["test"]["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert metrics["test"]["auc"] == pytest.approx(reference.roc_auc_score(labels, probabilities, multi_class="ovr"))
    low, high = metrics["test"]["intervals"]["auc"]
    assert low < metrics["test"]["auc"] < high
    by_fold = [fold.metrics["test"]["auc"] for fold in crossed.folds]
    assert (metrics["mean"]["auc"], metrics["std"]["auc"]) == (statistics.mean(by_fold), statistics.stdev(by_fold))
    page = (crossed.folder / "report.html").read_text()
    assert "18 groups by patient" in page
    assert f"± {metrics['std']['auc']:.1%}" in page
    assert f'<td class="interval">{low:.1%} to {high:.1%}</td>' in page


@pytest.mark.slow
def test_the_run_averages_its_models_and_knows_what_they_have_seen(crossed, capsys):
    images, labels = stripes(6, seed=5)

    def probabilities(predictor):
        return np.array([list(result.probabilities.values()) for result in predictor.predict(list(images))])

    expected = np.mean([probabilities(fold) for fold in crossed.folds], axis=0)
    assert probabilities(capsnets.load(crossed.folder)) == pytest.approx(expected, abs=1e-5)
    pixels = torch.from_numpy(images)[:, None].float()
    assert crossed.predictor.to_module()(pixels).softmax(1).detach().numpy() == pytest.approx(expected, abs=1e-5)
    mixed = np.concatenate([images, IMAGES]), np.concatenate([labels, LABELS])
    assert capsnets.evaluate(crossed, mixed)["count"] == 6
    for split in (None, "validation"):
        with pytest.raises(ValueError, match="out-of-fold scores in metrics"):
            capsnets.evaluate(crossed, split=split)
    assert capsnets.evaluate(crossed.folds[1]) == crossed.folds[1].metrics["test"]
    for call in (
        lambda: capsnets.explain(crossed),
        lambda: capsnets.train(weights=crossed),
        lambda: capsnets.train(teacher=crossed),
        lambda: crossed.predict(list(images), embeddings=True),
    ):
        with pytest.raises(ValueError, match="fold-1"):
            call()
    main(["train", "--out", str(crossed.folder), "--resume"])
    assert f"Out-of-fold accuracy {crossed.metrics['test']['accuracy']:.2%} (95% interval" in capsys.readouterr().out


@pytest.mark.slow
def test_an_interrupted_run_ends_as_an_unbroken_one(crossed, monkeypatch):
    def stopping(request, *arguments):
        if request.config.fold == 2:
            raise KeyboardInterrupt
        return train_in_process(request, *arguments)

    train_in_process = cross_validation.train_in_process
    monkeypatch.setattr(cross_validation, "train_in_process", stopping)
    with pytest.raises(KeyboardInterrupt):
        capsnets.train(config=crossed.folder / "config.yaml", out="again", progress=False)
    monkeypatch.setattr(cross_validation, "train_in_process", train_in_process)
    with pytest.raises(FileNotFoundError, match="not finished"):
        capsnets.load("again")
    shutil.copytree(crossed.config.data, "changed")
    table = Path("changed/labels.csv")
    table.write_text(table.read_text().replace(",0,", ",1,", 1))
    with pytest.raises(ValueError, match="has changed since"):
        capsnets.train(out="again", resume=True, data="changed")
    finished_at = Path("again/fold-1/metrics.json").stat().st_mtime_ns
    assert capsnets.train(out="again", resume=True, progress=False).metrics == crossed.metrics
    assert Path("again/fold-1/metrics.json").stat().st_mtime_ns == finished_at


@pytest.mark.slow
def test_a_given_module_is_copied_and_the_datas_own_test_split_stays_out_of_the_folds():
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12 * 16, 3))
    before = copy.deepcopy(module.state_dict())
    parts = {"train": slice(45), "validation": slice(45, 72), "test": slice(72, 90)}
    data = {split: (IMAGES[part], LABELS[part]) for split, part in parts.items()}
    run = capsnets.train(model=module, data=data, folds=2, epochs=1, progress=False)
    torch.testing.assert_close(module.state_dict(), before)
    assert {*run.predictor.record.seen} == {*PRINTS[:72]}
    rows = read_rows(run)
    assert len({row["image"] for row in rows}) == len(rows) == 90
    assert [row["fold"] for row in rows] == ["1"] * 36 + ["2"] * 36 + ["test"] * 18
    assert (run.metrics["out_of_fold"]["count"], run.metrics["test"]["count"]) == (72, 18)
    assert capsnets.evaluate(run, data) == run.metrics["test"]
    with pytest.raises(ValueError, match="the same layers at every call"):
        capsnets.train(model=lambda problem: module, data=data, folds=2, out="shared")
    assert not Path("shared").exists()


@pytest.mark.parametrize("source", ["weights", "teacher"])
def test_no_fold_is_tested_on_what_the_weights_or_the_teacher_have_seen(run, source):
    seen_images, seen_labels = stripes(150)
    new_images, new_labels = stripes(30, seed=7)
    data = np.concatenate([seen_images[:30], new_images]), np.concatenate([seen_labels[:30], new_labels])
    settings = {source: run, "model": "pt_small", "folds": 3}
    folds = folds_of(data=data, **settings)
    assert sorted(row for fold in folds for row in fold.test.rows.tolist()) == list(range(30, 60))
    assert not any(np.isin(fold.validation.fingerprints, run.predictor.record.trained).any() for fold in folds)
    with pytest.raises(ValueError, match="that the weights or the teacher have not seen for 3 folds: 0"):
        folds_of(data=(seen_images, seen_labels), **settings)


def test_copies_stay_in_one_fold():
    for fold in folds_of(data=(np.tile(IMAGES, (2, 1, 1)), np.tile(LABELS, 2)), folds=4):
        assert sum(len({*split.fingerprints}) for split in fold.splits) == 90


def test_the_folds_validate_on_different_images():
    validated = [fold.validation.fingerprints for fold in folds_of(data=(IMAGES, LABELS), folds=5)]
    assert len(np.unique(np.concatenate(validated))) > 2 * len(validated[0])


def test_pooled_masks_stay_with_their_images():
    scenes = [(image, class_mask(image, boxes)) for image, boxes in shapes(12)]
    parts = {"train": scenes[:6], "validation": scenes[6:10], "test": scenes[10:]}
    data = {split: tuple(map(list, zip(*part, strict=True))) for split, part in parts.items()}
    tests = [fold.test for fold in folds_of(data=data, model="unet", folds=2)]
    assert sorted(row for test in tests for row in test.rows.tolist()) == list(range(10))
    for row, (image, mask) in enumerate(scenes[:10]):
        assert (tests[0].originals[row] == image).all()
        assert (tests[0].annotations[row] == mask).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "folds must be a whole number of at least 2"),
        ({"fold": 2}, "Give folds too"),
        ({"folds": 31}, "The class '0' of .* too few distinct images for 31 folds: 30. Use at most 30 folds"),
        ({"folds": 5, "groups": np.arange(90) // 30}, "too few groups .* for 5 folds: 3. Use at most 3 folds"),
        ({"folds": 3, "groups": np.where(LABELS == 2, -1, PATIENTS)}, "The class '2' of .* for 3 folds: 1. Add more"),
    ],
)
def test_too_many_folds_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(ValueError, match=message):
        capsnets.train(model=linear, data=(IMAGES, LABELS), **settings)
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["multilabel", "segmentation", "detection"])
def test_the_average_is_of_the_probabilities(name):
    task = get_task(name)
    outputs = list(3 * torch.randn(3, 2, 4, 7))

    def scores(logits):
        if name == "detection":
            return task.export_outputs(logits)[1]
        return logits.softmax(1) if name == "segmentation" else logits.sigmoid()

    averaged = task.ensembling([{}] * 3).average(outputs)
    torch.testing.assert_close(scores(averaged), torch.stack(list(map(scores, outputs))).mean(0))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multilabel", "segmentation", "detection"])
def test_other_tasks_are_cross_validated_averaged_and_compared(task):
    scenes = list(shapes(16))
    targets = {
        "multilabel": [[name for name, *_ in boxes] for _, boxes in scenes],
        "segmentation": [class_mask(image, boxes) for image, boxes in scenes],
        "detection": [
            {"boxes": [box[1:] for box in boxes], "labels": [box[0] for box in boxes]} for _, boxes in scenes
        ],
    }[task]
    images = [image for image, _ in scenes]
    parts = {"train": slice(8), "validation": slice(8, 12), "test": slice(12, 16)}
    data = {split: (images[part], targets[part]) for split, part in parts.items()}
    model = {"multilabel": linear, "segmentation": "unet", "detection": "yolo"}[task]
    options = {} if model is linear else SMALL[model]
    run = capsnets.train(task=task, model=model, options=options, data=data, folds=2, epochs=1, progress=False)
    assert [row["fold"] for row in read_rows(run)] == ["1"] * 6 + ["2"] * 6 + ["test"] * 4
    assert capsnets.evaluate(run, data) == run.metrics["test"]
    shutil.copytree(run, "copy")
    scores = capsnets.compare([run, "copy"], data=data, models=[model] * 2).scores[1::2]
    assert {(score.difference, score.p) for score in scores} == {(0, 1)}
    assert [score.value for score in scores] == pytest.approx([run.metrics["out_of_fold"][s.metric] for s in scores])


def test_pooled_images_are_tagged_at_their_own_folds_thresholds():
    task, marks = get_task("multilabel"), torch.tensor([[True, False], [False, True]])
    calibrations = [{"temperature": 2.0, "thresholds": [level, level]} for level in (0.2, 0.8)]
    batches = [[(2 * torch.where(marks, level + 0.1, level - 0.1).logit(), marks)] for level in (0.2, 0.8)]
    pooled = task.ensembling(calibrations).pool(batches)
    assert task.replace(calibration=pooled.calibration).compute_metrics(pooled.batches, ("a", "b"))["f1"] == 1


def write_donors(folder, images=IMAGES):
    """Their groups are in a column whose name does not give it away."""
    rows = write_class_folders(Path(folder), images, np.zeros(90, int), ["scans"])
    lines = [f"{name},{label},D{donor}\n" for (name, _), label, donor in zip(rows, LABELS, PATIENTS, strict=True)]
    write_text(Path(folder, "labels.csv"), "".join(["image,label,donor\n", *lines]))
    return {"data": folder, "model": linear, "epochs": 1, "progress": False}


@pytest.mark.slow
def test_groups_that_a_run_parted_never_pass_for_whole():
    settings = write_donors("data")
    grouped, leaky = (capsnets.train(**settings, folds=2, group_column=column) for column in ("donor", None))
    with pytest.raises(ValueError, match="has images of one group in several folds"):
        capsnets.compare([grouped, leaky])
    with pytest.raises(ValueError, match="in a group that the model has seen"):
        capsnets.evaluate(capsnets.train(**settings), group_column="donor")


@pytest.mark.slow
def test_other_data_is_grouped_by_the_runs_column_if_it_has_that():
    run = capsnets.train(**write_donors("data"), group_column="donor")
    write_donors("other", 255 - IMAGES)
    assert capsnets.evaluate(run, "other")["groups"] == 18
    assert capsnets.evaluate(run, (255 - IMAGES, LABELS))["groups"] == 90


@pytest.mark.slow
def test_evaluating_a_fold_counts_that_folds_own_splits():
    parts = {"train": slice(48), "val": slice(48, 72), "test": slice(72, None)}
    kinds = {"images": IMAGES, "labels": LABELS}
    np.savez("data.npz", **{f"{split}_{kind}": kinds[kind][rows] for split, rows in parts.items() for kind in kinds})
    fold = capsnets.train(data="data.npz", model=linear, folds=2, epochs=1, progress=False).folds[0]
    for split in ("validation", "test"):
        assert capsnets.evaluate(fold, split=split) == fold.metrics[split]
