"""Measuring a trained model."""

import os
from typing import Any

import torch
from torch import Tensor

from capsnets.data.source import IN_PYTHON, open_source
from capsnets.data.splits import SPLITS, Split, divide_training_rows, stream_split
from capsnets.data.stream import ImageStream
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.ops.checks import check_choice
from capsnets.tasks import classification
from capsnets.training.cluster import Cluster
from capsnets.training.run_folder import CONFIG_FILE, read_config


def evaluate(
    run: str | os.PathLike[str],
    data: Any = None,
    split: str | None = None,
    device: str = "auto",
    label_column: str | None = None,
) -> dict[str, Any]:
    """Metrics, overall and per class, in the form that `metrics.json` gives each split.

    Args:
        run: a run folder or a weights file.
        data: as `train` takes it; by default the run's own. The training files are known wherever they
            lie, and are divided as they were in training.
        split: "train", "validation" or "test". By default the test split, or all of other
            `data` that has only one.
        label_column: of a CSV or parquet file; by default as in training.
    """
    check_choice("evaluate", "split", split, (None, *SPLITS))
    predictor = weights.load(run, device)
    trained = read_config(weights.find_weights(run).parent)
    if data is None and not isinstance(trained.get("data"), str):
        raise FileNotFoundError(
            f"There is no {CONFIG_FILE} beside the weights to name their data. Give the data to measure on."
        )
    source = open_source(trained["data"] if data is None else data, label_column or trained.get("label_column"))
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

    files, preprocessing = "train" if split in held_out else split, predictor.preprocessing
    stream = ImageStream(source.splits[files].images, preprocessing.size, preprocessing.channels, preprocessing.white)
    images = stream_split(source, files, predictor.classes, stream)
    return measure(
        predictor, images.select(held_out[split]) if split in held_out else images, Cluster(torch.device("cpu"))
    )


def measure(predictor: Predictor, split: Split, cluster: Cluster) -> dict[str, Any]:
    return classification.measure(score(predictor, split, cluster), split.labels.cpu(), predictor.classes)


def score(predictor: Predictor, split: Split, cluster: Cluster) -> Tensor:
    """Logits `[count, classes]` on the CPU. Each image is scored by one process, and all get all."""
    places = cluster.share(torch.arange(len(split), device=split.rows.device))
    parts = list(predictor.score_batches(split.images(places.split(predictor.batch_size) if len(places) else ())))
    own = torch.cat(parts) if parts else torch.empty(0, len(predictor.classes))
    return cluster.join(own.float(), len(split)).cpu()
