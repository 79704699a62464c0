"""Measuring runs again on their test images, and pairing those by their pixels."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from capsnets.data.records import Records
from capsnets.data.source import open_source
from capsnets.data.splits import Split
from capsnets.data.splitting.holdout import with_test_split
from capsnets.data.splitting.pooling import with_validation_pooled
from capsnets.data.splitting.samples import find_units
from capsnets.deploy import weights
from capsnets.deploy.ensemble import find_folds
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelSource
from capsnets.settings import DataSettings
from capsnets.studies.comparison.paired import Scores
from capsnets.tasks import Task
from capsnets.tasks.predictions import read_predictions
from capsnets.training.cross_validation import evaluate_out_of_fold, held_out, join_splits
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.evaluation import decode_split, evaluate_batches, open_split
from capsnets.training.storage.folder import read_config
from capsnets.training.storage.report import PREDICTIONS_FILE


class Tested(NamedTuple):
    """A run's results, with the images in the order of their fingerprints."""

    path: str
    task: Task
    classes: tuple[str, ...]
    fingerprints: np.ndarray
    targets: np.ndarray
    """Each image's label, or a hash of its tags, its mask or its boxes."""
    groups: list[np.ndarray]
    """Each image's group, as the data has them and as the run recorded them."""
    folds: np.ndarray
    """The fold in which each image was tested; all 0 unless it was out of fold."""
    scores: Scores
    intervals: Callable[[np.ndarray], dict[str, list[float]]]
    """From the images' groups to the intervals of its own metrics."""


def measure_run(
    run: str | os.PathLike[str], out_of_fold: bool, data: Any, device: str, model: ModelSource | None, **options: Any
) -> Tested:
    """Give the run's test images to its model or, `out_of_fold`, each fold's to that fold's.

    `options` are `DataSettings`.
    """
    cluster = Cluster(torch.device("cpu"))
    if out_of_fold:
        members = weights.load_folds(run, device, model=model)
        task, splits, batches = evaluate_out_of_fold(members, _open_pool(run, members, data, options), cluster)
        split, classes = join_splits(splits), members[0].classes
        folds = np.repeat(np.arange(len(splits)), [len(part) for part in splits])
    else:
        predictor = weights.load(run, device, model=model)
        split = open_split(run, predictor, data, **options)
        task, classes, batches = predictor.task, predictor.classes, evaluate_batches(predictor, split, cluster)
        folds = np.zeros(len(split), np.int64)
    statistic = task.statistic(batches, classes)
    if statistic is None:
        raise ValueError(f"Runs for {task.name} cannot be compared, since that task defines no `statistic`.")
    targets = np.asarray(split.annotations.fingerprints(split.rows.tolist()) if split.annotations else split.labels)
    order = np.lexsort((targets, split.fingerprints))
    ordered = statistic._replace(
        compute=lambda indices: statistic.compute(np.sort(order[indices])),
        weights={key: values[order] for key, values in statistic.weights.items()},
    )
    scores = Scores(ordered, {key: values[order] for key, values in task.hits(batches).items()}, task.counting_metrics)
    groups = [split.groups()[order], _recorded_groups(run, split.fingerprints[order])]

    def intervals(shared: np.ndarray) -> dict[str, list[float]]:
        return task.compute_intervals(batches, classes, shared[order.argsort()])

    return Tested(
        os.fspath(run),
        task,
        classes,
        split.fingerprints[order],
        targets[order],
        groups,
        folds[order],
        scores,
        intervals,
    )


def _open_pool(run: str | os.PathLike[str], members: list[Predictor], data: Any, options: dict[str, Any]) -> Split:
    """The files that the folds were made of."""
    trained = read_config(find_folds(run)[0])
    stored = {field.name: trained[field.name] for field in fields(DataSettings) if trained.get(field.name) is not None}
    settings = DataSettings(**stored | options)
    source = open_source(settings.data if data is None else data, members[0].task.reader, settings)
    source = with_validation_pooled(with_test_split(source))
    if "train" in source.splits:
        _, pool = decode_split(source, "train", members[0])
        if all(np.isin(held_out(member), pool.fingerprints).all() for member in members):
            return pool
    raise ValueError(
        f"{source.location} lacks images that {os.fspath(run)} was cross-validated on. Give that data or, to test "
        "the average of its models on this, ask for the split test."
    )


def _recorded_groups(run: str | os.PathLike[str], fingerprints: np.ndarray) -> np.ndarray:
    """The run's predictions file keeps the groups that were given in Python, which its data does not have."""
    path = Path(run).expanduser() / PREDICTIONS_FILE
    columns = read_predictions(path).columns if path.is_file() else {}
    rows = zip(columns.get("fingerprint", ()), columns.get("group", ()), strict=False)
    group_of = {int(cell.removeprefix("x"), 16): group for cell, group in rows}
    return np.array([group_of.get(value, "") for value in fingerprints.view(np.uint64).tolist()], str)


def shared_groups(runs: Sequence[Tested]) -> np.ndarray:
    """Check that the runs were tested alike, and name each image's group `[images]`. Any run's groups join images."""
    first = runs[0]
    for other in runs[1:]:
        both = f"{first.path} and {other.path}"
        if other.task.name != first.task.name:
            raise ValueError(f"{both} are for {first.task.name} and {other.task.name}, so they cannot be compared.")
        if not np.array_equal(other.fingerprints, first.fingerprints):
            shared = np.isin(first.fingerprints, other.fingerprints).sum()
            raise ValueError(
                f"{both} are not tested on the same images: of their {len(first.fingerprints):,} and "
                f"{len(other.fingerprints):,}, {shared:,} have the same pixels. Train both on one data set with one "
                "holdout, or give data that neither has seen."
            )
        if other.classes != first.classes or not np.array_equal(other.targets, first.targets):
            raise ValueError(f"{both} are tested on the same images, but with other classes or labels.")
    columns = {str(index): names for index, names in enumerate(names for run in runs for names in run.groups)}
    units = find_units(Records((), first.targets, groups=columns, fingerprints=first.fingerprints))
    if not units.any():
        raise ValueError("A comparison takes two or more groups of test images, but these are all in one.")
    for run in runs:
        if len(np.unique(np.stack([units, run.folds]), axis=1)[0]) > len(np.unique(units)):
            raise ValueError(
                f"{run.path} has images of one group in several folds, which inflates its scores. "
                "Train it again with the groups of the comparison."
            )
    return units.astype(str)
