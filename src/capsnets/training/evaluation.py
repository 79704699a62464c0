"""Measuring a trained model."""

import os
from typing import Any

from capsnets.data.source import open_source
from capsnets.data.splits import SPLITS, Split, divide_training_rows, load_split
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.ops.checks import check_choice
from capsnets.tasks import classification
from capsnets.training.run_folder import read_data_location


def evaluate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Metrics, overall and per class, in the form that `metrics.json` gives each split.

    Args:
        run: a run folder or a weights file.
        data: by default the run's own. The training files are known wherever they lie, and are
            divided as they were in training.
        split: "train", "validation" or "test". By default the test split, or all of other
            `data` that has only one.
    """
    check_choice("evaluate", "split", split, (None, *SPLITS))
    predictor = weights.load(run, device)
    source = open_source(read_data_location(weights.find_weights(run).parent) if data is None else data)
    is_own = predictor.holdout.applies_to(source.splits)
    held_out = divide_training_rows(source, predictor.holdout.fraction) if is_own else {}
    if split is None:
        split = next(iter(source.splits)) if data is not None and not is_own and len(source.splits) == 1 else "test"
    if split not in held_out and split not in source.splits:
        raise ValueError(
            f"{source.location} has no {split} files, and is not the data that the model was trained on. "
            f"Ask for the split {' or '.join(source.splits)}."
        )

    size, channels = predictor.preprocessing.size, predictor.preprocessing.channels
    images = load_split(source, "train" if split in held_out else split, predictor.classes, size, channels)
    return measure(predictor, images.select(held_out[split]) if split in held_out else images)


def measure(predictor: Predictor, split: Split) -> dict[str, Any]:
    return classification.measure(predictor.scores(split.images), split.labels, predictor.classes)
