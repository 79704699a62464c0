"""Measuring a trained model."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsnets.data.layouts.column_names import column_key
from capsnets.data.loading import find_targets, load_split
from capsnets.data.source import IN_PYTHON, NoGroupColumnError, Source, open_source
from capsnets.data.splits import SPLITS, Split
from capsnets.data.splitting import format_1
from capsnets.data.splitting.holdout import with_test_split
from capsnets.data.splitting.pooling import with_validation_pooled
from capsnets.data.splitting.samples import UNREADABLE
from capsnets.data.splitting.selection import choose_files, choose_rows
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelSource
from capsnets.ops.checks import check_choice
from capsnets.settings import DataSettings, check_settings
from capsnets.tasks.predictions import with_identities, write_predictions
from capsnets.tasks.report import ReportInputs
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.setup.config_file import move_images_to_data
from capsnets.training.storage.folder import CONFIG_FILE, read_config
from capsnets.utils.console import make_console
from capsnets.utils.text import printable

# What `evaluate` takes over from the run.
_SETTINGS_FOR_ANY_DATA = ("label_column", "ignore_label", "background")
_SETTINGS_FOR_SAME_DATA = ("masks", "group_column", "skip_bad")
_HELD_BYTES = 2**29  # more are decoded twice: to know them, and to score them


def evaluate(
    run: str | os.PathLike[str],
    data: Any = None,
    split: str | None = None,
    device: str = "auto",
    label_column: str | None = None,
    ignore_label: int | None = None,
    *,
    images: str | os.PathLike[str] | None = None,
    masks: str | os.PathLike[str] | None = None,
    group_column: str | None = None,
    skip_bad: bool = False,
    include_trained: bool = False,
    groups: Any = None,
    predictions: str | os.PathLike[str] | None = None,
    model: ModelSource | None = None,
) -> dict[str, Any]:
    """Metrics, overall and per class and with intervals, in the form that `metrics.json` gives each split.

    Args:
        run: a run folder or a weights file.
        data: as `train` takes it; by default the run's own. Images that the model has seen in training are known by
            their pixels wherever they lie, and do not count.
        split: "train", "validation" or "test". By default the test split, or all of other `data` that has only one.
        device: "auto", "cpu", "cuda" or "cuda:1".
        label_column: as `train` takes it, like `ignore_label`, `images`, `masks`, `group_column` and `skip_bad`; by
            default as in training.
        include_trained: count every image of the split's files.
        groups: as `train` takes them. A run does not store them, so give them again for intervals by whole groups.
        predictions: a new CSV file to write, in the form of a run's `test_predictions.csv`.
        model: your own network, as `load` takes it.
    """
    check_choice("evaluate", "split", split, (None, *SPLITS))
    path = None if predictions is None else Path(predictions).expanduser()
    if path and path.exists():
        raise FileExistsError(f"{path} exists already. Give a new file for the predictions.")
    data = move_images_to_data({"data": data, "images": images, "masks": masks})["data"]
    predictor = weights.load(run, device, model=model)
    given: dict[str, Any] = {"label_column": label_column, "ignore_label": ignore_label, "group_column": group_column}
    given |= {"masks": masks and os.fspath(masks), "skip_bad": skip_bad or None}
    options = {name: value for name, value in given.items() if value is not None}
    check_settings(options)
    chosen = open_split(run, predictor, data, split, include_trained, groups, **options)
    batches = evaluate_batches(predictor, chosen, Cluster(torch.device("cpu")))
    if path:
        section = predictor.task.report(report_inputs(predictor, chosen, batches))
        if section is None:
            raise ValueError(f"The task {predictor.task.name} has no table of predictions to write.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_predictions(path, with_identities(section.table, chosen))
    return predictor.task.measure(batches, predictor.classes, chosen.groups())


def report_inputs(predictor: Predictor, split: Split, batches: list[Any]) -> ReportInputs:
    return ReportInputs(split, batches, predictor.classes, predictor.preprocessing.image_format, predictor.predict)


def open_split(
    run: str | os.PathLike[str],
    predictor: Predictor,
    data: Any = None,
    split: str | None = None,
    include_trained: bool = False,
    groups: Any = None,
    **options: Any,
) -> Split:
    """The images that `evaluate` measures `run` on, read as its `predictor` takes them.

    `options` are `DataSettings`.
    """
    trained = read_config(weights.find_weights(run, any_fold=True).parent)
    record = predictor.record
    if data is None and not isinstance(trained.get("data"), str):
        raise FileNotFoundError(f"There is no {CONFIG_FILE} beside the weights to name their data. Give the data.")
    inherited = _SETTINGS_FOR_ANY_DATA + (_SETTINGS_FOR_SAME_DATA if data is None else ())
    options = {name: trained[name] for name in inherited if trained.get(name) is not None} | options
    if isinstance(record, format_1.Format1Record):
        options |= format_1.DATA_SETTINGS
    settings = DataSettings(**options)
    notes: list[str] = []
    if data is None:
        source = open_source(trained["data"], predictor.task.reader, settings, groups)
    else:
        source, notes = _open_other_data(data, predictor, settings, groups, trained.get("group_column"))
    is_training_data = source.location == trained.get("data") and source.location != IN_PYTHON
    if trained.get("fold") and is_training_data:  # a fold draws all of its splits from one pool
        source = with_validation_pooled(with_test_split(source))
        source = source._replace(splits={"train": source.splits["train"]})

    if isinstance(record, format_1.Format1Record) and not include_trained:
        (files, rows), row_notes = format_1.choose_part(source, split, record, is_training_data)
        source, whole = decode_split(source, files, predictor)
    else:
        as_given, source = source, with_test_split(source)
        files = choose_files(source, split)
        source, whole = decode_split(source, files, predictor)
        has_validated_images = (
            isinstance(record, TrainingRecord) and np.isin(record.validated, whole.fingerprints).any()
        )
        # Beside training files alone, validation files serve as the test split. If the user asks for them by their
        # own name, they are measured, unless this run drew its validation images from the training files.
        asks_for_renamed_split = split in as_given.splits and split not in source.splits
        if asks_for_renamed_split and (include_trained or not has_validated_images):
            files = "validation"
            source, whole = decode_split(as_given, files, predictor)
        rows = np.arange(len(whole))
        row_notes = []
        if isinstance(record, TrainingRecord) and not include_trained:
            rows, row_notes = choose_rows(source, files, split, record, is_training_data)
    notes += [*row_notes, *(f"Skipped {name}: {reason}" for name, reason in sorted(source.bad.skipped.items()))]
    for note in notes:
        make_console(True).print(printable(note))
    return whole.select(torch.from_numpy(rows[whole.fingerprints[rows] != UNREADABLE]))


def _open_other_data(
    data: Any, predictor: Predictor, settings: DataSettings, groups: Any, trained_column: str | None
) -> tuple[Source, list[str]]:
    """Open it with the run's column of groups if it has that, and say what the user should know about it."""
    open_with = partial(open_source, data, predictor.task.reader, groups=groups)
    notes = []
    source = None
    if trained_column and column_key(trained_column) != "none" and not settings.group_column and groups is None:
        try:
            source = open_with(replace(settings, group_column=trained_column))
        except NoGroupColumnError:
            notes.append(f"This data has no column {trained_column!r}, so the run's groups do not apply to it.")
    source = source or open_with(settings)
    is_annotated = any(records.annotations for records in source.splits.values())
    return source, [*notes, *source.notes] if is_annotated else notes  # such as how new masks were read


def decode_split(source: Source, files: str, predictor: Predictor) -> tuple[Source, Split]:
    image_format = predictor.preprocessing.image_format
    count = len(source.splits[files].labels)
    holds = image_format.bytes_of(count) <= _HELD_BYTES
    return load_split(source, files, find_targets(source, files, predictor.classes), image_format, holds)


def evaluate_split(predictor: Predictor, split: Split, cluster: Cluster) -> dict[str, Any]:
    """Those of the task's metrics that are needed after each epoch."""
    predictor = replace(predictor, task=predictor.task.replace(brief=True))
    return predictor.task.compute_metrics(evaluate_batches(predictor, split, cluster), predictor.classes)


def evaluate_batches(predictor: Predictor, split: Split, cluster: Cluster) -> list[Any]:
    """The task's `evaluate_batch` of each batch. Each image is scored by one process, and all processes get all."""
    share = cluster.share(torch.arange(len(split), device=split.rows.device))
    if predictor.preprocessing.tiled:
        origins = split.origins()
        return cluster.join(
            [
                predictor.task.evaluate_in_tiles(
                    split, index, predictor.tile_scorer(origins[index]), predictor.batch_size
                )
                for index in share.tolist()
            ]
        )
    batches = share.split(predictor.batch_size) if len(share) else ()
    scored = zip(predictor.score_batches(split.images(batches)), split.targets(batches), batches, strict=True)
    return cluster.join(
        [
            predictor.task.evaluate_batch(predictor.model, logits.float().cpu(), targets.cpu(), split, indices)
            for logits, targets, indices in scored
        ]
    )
