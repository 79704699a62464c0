"""The data of a cross-validation, which is read once for all of its folds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from capsnets.data.images.image_format import ImageFormat
from capsnets.data.labels import index_labels
from capsnets.data.loading import LoadOptions, TrainingData, load_training_data
from capsnets.data.source import Source
from capsnets.data.splits import Split
from capsnets.data.splitting.folds import divide_into_folds
from capsnets.data.splitting.holdout import divide
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.settings import TrainConfig


class FoldData(NamedTuple):
    as_given: Source
    """As it was opened, before its splits were renamed or pooled."""
    whole: TrainingData
    """Its `train` has the images of all folds, and its `test` is the data's own test split, if there is one."""
    folds: list[dict[str, np.ndarray]]
    """What `divide_into_folds` gave."""
    earlier: TrainingRecord
    """What the starting weights and the teacher have seen."""

    def splits_of(self, fold: int) -> TrainingData:
        """The splits of a fold, counted from 1."""
        splits = {split: self._select(rows) for split, rows in self.folds[fold - 1].items()}
        return self.whole._replace(**splits)  # type: ignore[arg-type]

    @property
    def out_of_fold(self) -> Split:
        """The folds' test splits, one after another."""
        return self._select(np.concatenate([fold["test"] for fold in self.folds]))

    def _select(self, rows: np.ndarray) -> Split:
        return replace(self.whole.train, rows=torch.from_numpy(rows))


def load_fold_data(
    as_given: Source,
    source: Source,
    config: TrainConfig,
    loading: LoadOptions,
    earlier: TrainingRecord,
    before_decoding: Callable[[ImageFormat, int], object],
) -> FoldData:
    """Decode `source` and make all folds, so that none fails for its data after others have trained."""
    assert config.folds is not None
    whole = load_training_data(source, 0, loading, lambda decoded, _: divide(decoded, 0, earlier), before_decoding)
    records = source.splits["train"]._replace(fingerprints=whole.train.all_fingerprints)
    classes = () if records.annotations else whole.classes
    if classes:
        records = records._replace(labels=index_labels(source, "train", classes).numpy())
    rows = whole.train.rows.numpy()
    folds = divide_into_folds(
        source._replace(splits={"train": records}), rows, config.folds, config.holdout, earlier, classes
    )
    data = FoldData(as_given, whole, folds, earlier)
    for fold in range(1, config.folds + 1):
        if not all(split.class_counts(len(whole.classes)).any() for split in data.splits_of(fold).splits):
            raise ValueError(f"{source.location} has too few annotated images for {config.folds} folds. Use fewer.")
    if seen := len(rows) - len(data.out_of_fold):
        whole.notes.append(f"{seen:,} images are in no fold's test split, since the weights have seen them.")
    return data
