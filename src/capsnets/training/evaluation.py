"""Measuring a trained model."""

import os
from typing import Any

import torch

from capsnets.data.holdout import divide_training_rows
from capsnets.data.source import IN_PYTHON, open_source
from capsnets.data.splits import SPLITS, Split, stream_split
from capsnets.data.stream import ImageStream
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.deploy.text import printable
from capsnets.ops.checks import check_choice
from capsnets.training.cluster import Cluster
from capsnets.training.progress import make_console
from capsnets.training.run_folder import CONFIG_FILE, read_config


def evaluate(
    run: str | os.PathLike[str],
    data: Any = None,
    split: str | None = None,
    device: str = "auto",
    label_column: str | None = None,
    ignore_label: int | None = None,
) -> dict[str, Any]:
    """Metrics, overall and per class, in the form that `metrics.json` gives each split.

    Args:
        run: a run folder or a weights file.
        data: as `train` takes it; by default the run's own. The training files are known wherever they
            lie, and are divided as they were in training.
        split: "train", "validation" or "test". By default the test split, or all of other
            `data` that has only one.
        label_column: of a CSV or parquet file; by default as in training.
        ignore_label: in masks; by default as in training.
    """
    check_choice("evaluate", "split", split, (None, *SPLITS))
    predictor = weights.load(run, device)
    images = open_split(run, predictor, data, split, label_column, ignore_label)
    return measure(predictor, images, Cluster(torch.device("cpu")))


def open_split(
    run: str | os.PathLike[str],
    predictor: Predictor,
    data: Any = None,
    split: str | None = None,
    label_column: str | None = None,
    ignore_label: int | None = None,
) -> Split:
    """The images that `evaluate` measures `run` on, read as its `predictor` takes them."""
    trained = read_config(weights.find_weights(run).parent)
    if data is None and not isinstance(trained.get("data"), str):
        raise FileNotFoundError(f"There is no {CONFIG_FILE} beside the weights to name their data. Give the data.")
    label_column = label_column or trained.get("label_column")
    ignore_label = trained.get("ignore_label") if ignore_label is None else ignore_label
    source = open_source(trained["data"] if data is None else data, label_column, predictor.task.name, ignore_label)
    if data is not None and predictor.task.name != "classification":  # how its masks or boxes were read
        make_console(True).print("\n".join(map(printable, source.notes)))
    is_own = predictor.holdout.applies_to(source.splits)
    held_out = divide_training_rows(source, predictor.holdout.fraction) if is_own else {}
    was_divided = source.location == trained.get("data") != IN_PYTHON and not is_own
    if split is None:
        split = next(iter(source.splits)) if not is_own and not was_divided and len(source.splits) == 1 else "test"
    if split not in held_out and split not in source.splits:
        advice = (
            "It has changed since, so the held-out images cannot be told from those that were trained on."
            if was_divided
            else f"Ask for the split {' or '.join(source.splits)}."
        )
        raise ValueError(
            f"{source.location} has no {split} files, and is not the data that the model was trained on. {advice}"
        )

    files, own = "train" if split in held_out else split, predictor.preprocessing
    stream = ImageStream(source.splits[files].images, own.size, own.channels, own.white, letterbox=own.letterbox)
    images = stream_split(source, files, predictor.classes, stream)
    return images.select(held_out[split]) if split in held_out else images


def measure(predictor: Predictor, split: Split, cluster: Cluster) -> dict[str, Any]:
    return predictor.task.summarise(examine(predictor, split, cluster), predictor.classes)


def examine(predictor: Predictor, split: Split, cluster: Cluster) -> list[Any]:
    """The task's findings, batch by batch. Each image is scored by one process, and all get all."""
    own = cluster.share(torch.arange(len(split), device=split.rows.device))
    batches = own.split(predictor.batch_size) if len(own) else ()
    scored = zip(predictor.score_batches(split.images(batches)), split.targets(batches), batches, strict=True)
    return cluster.join(
        [
            predictor.task.examine(predictor.model, logits.float().cpu(), targets.cpu(), split, places)
            for logits, targets, places in scored
        ]
    )
