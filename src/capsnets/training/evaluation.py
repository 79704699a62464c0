"""Measuring a trained model."""

import os
from typing import Any

from capsnets.data.source import open_source
from capsnets.data.splits import SPLITS, Split, divide_training_rows, load_split
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.ops.checks import check_choice
from capsnets.tasks import classification
from capsnets.training.config import TrainConfig
from capsnets.training.run_folder import CONFIG_FILE, read_config


def evaluate(
    run: str | os.PathLike[str], data: str | os.PathLike[str] | None = None, split: str = "test", device: str = "auto"
) -> dict[str, Any]:
    """Metrics, overall and per class, in the form that `metrics.json` gives each split.

    Args:
        run: a run folder or a weights file.
        data: by default the run's own, divided as it was in training. Other data that has a
            single split is measured whole.
        split: "test", "validation" or "train".
    """
    check_choice("evaluate", "split", split, SPLITS)
    predictor, config = weights.load(run, device), read_config(weights.find_weights(run).parent)
    if data is None:
        if config is None:
            raise FileNotFoundError(
                f"{os.fspath(run)} has no {CONFIG_FILE} to name its data. Give the data to measure on."
            )
        data = config.data
    source = open_source(data)

    def load(name: str) -> Split:
        return load_split(
            source, name, predictor.classes, predictor.preprocessing.size, predictor.preprocessing.channels
        )

    if len(source.splits) == 1 and not (config and config.data == source.location):
        return measure(predictor, load(next(iter(source.splits))))
    if split != "train" and split in source.splits:
        return measure(predictor, load(split))
    if "train" not in source.splits:
        raise ValueError(f"{source.location} has no {split} split. Ask for {' or '.join(source.splits)}.")
    rows = divide_training_rows(source, (config or TrainConfig()).holdout)[split]
    return measure(predictor, load("train").select(rows))


def measure(predictor: Predictor, split: Split) -> dict[str, Any]:
    return classification.measure(predictor.scores(split.images), split.labels, predictor.classes)
