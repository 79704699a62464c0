"""What each process of a cross-validation does: an ordinary run for each fold, and then their joint results."""

import json
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsnets.data.splits import Split
from capsnets.data.splitting.samples import fingerprint
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy import weights
from capsnets.deploy.ensemble import check_independent, combine, fold_folder
from capsnets.deploy.predictor import Predictor
from capsnets.settings.duration import to_seconds
from capsnets.tasks import Task
from capsnets.tasks.report import ReportInputs
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.engine import time_limit
from capsnets.training.evaluation import evaluate_batches, report_inputs
from capsnets.training.setup.preparation import prepare, settings_to_store
from capsnets.training.setup.request import Request
from capsnets.training.storage.checkpoint import CHECKPOINT_FILE, Checkpoint
from capsnets.training.storage.folder import METRICS_FILE, check_unused, claim_folder, read_config
from capsnets.training.storage.folds_report import write_folds_report
from capsnets.training.storage.resuming import resumed_settings
from capsnets.training.worker import train_in_process
from capsnets.utils.console import make_console
from capsnets.utils.files import write_atomically


def cross_validate(request: Request, progress: bool, cluster: Cluster) -> Path:
    """Train the folds that are not finished, pool their results, and return the run's folder.

    The first fold's model and settings are those of all. A module that the user gave is copied for each.
    """
    out = Path(request.given["out"]).expanduser() if "out" in request.given else None
    if out and not request.resuming:
        cluster.on_first(partial(check_unused, out))
    has_started = out and request.resuming and (fold_folder(out, 1) / CHECKPOINT_FILE).exists()
    saved = Checkpoint.load(fold_folder(out, 1)) if out and has_started else None
    say = make_console(progress and cluster.rank == 0).print
    request = replace(request, given=request.given | {"fold": 1}, info=request.info.without_side_effects())
    first = prepare(request, saved, cluster, say)
    if out and request.resuming and (out / METRICS_FILE).exists():
        return out
    if not first.info.is_builtin:
        check_independent([first.predictor.model, weights.rebuild(first.checkpoint.description, first.info).model])
    if request.chooses_model:  # the folds are given the model, and so do not say why
        say(next(note for note in first.notes if note.startswith("Chose ")))

    settings: dict[str, Any] = settings_to_store(request, first.config) | {"fold": None}
    request = replace(request, info=first.info, chooses_model=False, fold_data=first.fold_data)
    with ExitStack() as stack:
        folder = cluster.on_first(
            partial(stack.enter_context, claim_folder(settings, first.source.name, request.resuming))
        )
        folds = []
        for fold in range(1, settings["folds"] + 1):
            given, resuming = cluster.on_first(partial(_settings_of_fold, folder, fold))
            of_fold = replace(request, given=given, resuming=resuming)
            folds.append(train_in_process(of_fold, progress, time_limit.now(), cluster))
        _pool_and_report(folder, folds, request, cluster)
    return folder


def _settings_of_fold(folder: Path, fold: int) -> tuple[dict[str, Any], bool]:
    """A fold's settings, and whether it has started."""
    given = {name: value for name, value in read_config(folder).items() if value is not None}
    given |= {"fold": fold, "out": str(fold_folder(folder, fold))}
    if "time_limit" in given:
        given["time_limit"] = to_seconds(given["time_limit"]) / given["folds"]
    resumed = resumed_settings(given)
    return resumed or given, resumed is not None


def evaluate_out_of_fold(
    members: Sequence[Predictor], pool: Split, cluster: Cluster
) -> tuple[Task, list[Split], list[Any]]:
    """Give each image of `pool` to the fold's model that it was held out from.

    Returns:
        The task that measures the batches, each fold's images, and the results of `Task.evaluate_batch` for all.
    """
    ensembling = members[0].task.ensembling([member.task.calibration for member in members])
    splits = [pool.select(torch.from_numpy(np.isin(pool.fingerprints, held_out(member)))) for member in members]
    by_fold = [evaluate_batches(member, split, cluster) for member, split in zip(members, splits, strict=True)]
    batches, calibration = ensembling.pool(by_fold)
    return members[0].task.replace(calibration=calibration), splits, batches


def held_out(member: Predictor) -> np.ndarray:
    """The fingerprints of a fold's test images."""
    assert isinstance(member.record, TrainingRecord)
    return member.record.held_out


def join_splits(splits: Sequence[Split]) -> Split:
    """One after another. They are selections of one split."""
    return replace(splits[0], rows=torch.cat([split.rows for split in splits]))


def _pool_and_report(folder: Path, folds: list[Path], request: Request, cluster: Cluster) -> None:
    assert request.fold_data is not None
    whole = request.fold_data.whole
    members = [weights.load(fold, str(cluster.device), model=request.info) for fold in folds]
    by_fold = [json.loads((fold / METRICS_FILE).read_bytes()) for fold in folds]

    def predict(images: list[Any]) -> list[Any]:
        """The report's pictures are out of fold too."""
        owners = (next(member for member in members if fingerprint(image) in held_out(member)) for image in images)
        return [owner.predict([image])[0] for owner, image in zip(owners, images, strict=True)]

    task, splits, batches = evaluate_out_of_fold(members, whole.train, cluster)
    pooled = ReportInputs(join_splits(splits), batches, whole.classes, whole.image_format, predict)
    tests = [metrics["test"] for metrics in by_fold]
    out_of_fold = task.measure(batches, whole.classes, pooled.split.groups())
    out_of_fold["loss"] = statistics.fmean([test["loss"] for test in tests], [test["count"] for test in tests])
    metrics = {"epoch": None, "validation": None, "test": out_of_fold, "out_of_fold": out_of_fold}
    sections = [(task, pooled)]
    if whole.test is not None:
        ensemble = combine(members)
        batches = evaluate_batches(ensemble, whole.test, cluster)
        metrics["test"] = ensemble.task.measure(batches, whole.classes, whole.test.groups())
        sections.append((ensemble.task, report_inputs(ensemble, whole.test, batches)))
    results = metrics | _mean_and_deviation(tests, [*task.metrics, *task.other_metrics]) | {"folds": by_fold}
    cluster.on_first(partial(write_folds_report, folder, results, sections))
    # Last, since it marks the run as finished.
    cluster.on_first(partial(write_atomically, folder / METRICS_FILE, f"{json.dumps(results, indent=2)}\n".encode()))


def _mean_and_deviation(tests: list[dict[str, Any]], keys: list[str]) -> dict[str, Any]:
    """Over the folds, of each metric that all of them have. The deviation is the sample's."""
    values: dict[str, list[Any]] = {key: [test.get(key) for test in tests] for key in keys}
    return {
        name: {key: None if None in column else summarize(column) for key, column in values.items()}
        for name, summarize in (("mean", statistics.mean), ("std", statistics.stdev))
    }
