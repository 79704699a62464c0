"""The train, validation and test splits as tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsnets.data.images import infer_size, stack_images
from capsnets.data.labels import find_classes, index_labels
from capsnets.data.limits import check_split_size
from capsnets.data.source import Source

SPLITS = ("train", "validation", "test")


class Split(NamedTuple):
    images: Tensor
    """uint8 `[count, channels, H, W]`."""
    labels: Tensor
    """int64 `[count]`."""

    def select(self, rows: Tensor) -> "Split":
        return Split(self.images[rows], self.labels[rows])

    def to(self, device: torch.device) -> "Split":
        return Split(self.images.to(device), self.labels.to(device))


class TrainingData(NamedTuple):
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split


def load_training_data(source: Source, holdout: float, size: tuple[int, int] | None = None) -> TrainingData:
    """All three splits. One that the files lack is the fraction `holdout` of each training class."""
    if "train" not in source.splits:
        raise ValueError(
            f"{source.location} has {' and '.join(source.splits)} files, but none to train on. "
            "Add files with train in their names."
        )
    classes = find_classes(source)
    size = size or infer_size(source.splits["train"].images)
    pool = load_split(source, "train", classes, size)
    channels = pool.images.shape[1]
    splits = {split: load_split(source, split, classes, size, channels) for split in source.splits if split != "train"}
    splits |= {split: pool.select(rows) for split, rows in divide_training_rows(source, holdout).items()}
    return TrainingData(classes, **splits)


def load_split(
    source: Source, split: str, classes: tuple[str, ...], size: tuple[int, int], channels: int | None = None
) -> Split:
    """One of the splits that the files have, whole."""
    images, labels = source.splits[split].images, index_labels(source, split, classes)
    check_split_size(f"The {split} split of {source.location}", len(images), *size, channels or images[0].shape[2])
    return Split(stack_images(images, size, channels), labels)


def divide_training_rows(source: Source, holdout: float) -> dict[str, Tensor]:
    """The training files' rows for "train" and for each split that the files lack.

    The draw is fixed, so that runs with different seeds are judged on the same images.
    """
    labels = source.splits["train"].labels
    shuffled = np.random.RandomState(0).permutation(len(labels))  # NumPy promises that this stream never changes
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    remaining = np.split(by_class, np.cumsum(np.unique(labels, return_counts=True)[1])[:-1])
    shares = [max(1, round(holdout * len(rows))) for rows in remaining]

    parts = {}
    for split in ("test", "validation"):
        if split not in source.splits:
            cuts = [min(share, len(rows) - 1) for share, rows in zip(shares, remaining, strict=True)]
            if not any(cuts):
                raise ValueError(
                    f"{source.location} has too few images to hold out a {split} split: use 3 or more per class."
                )
            parts[split] = [rows[:cut] for cut, rows in zip(cuts, remaining, strict=True)]
            remaining = [rows[cut:] for cut, rows in zip(cuts, remaining, strict=True)]
    parts["train"] = remaining
    return {split: torch.from_numpy(np.sort(np.concatenate(rows))) for split, rows in parts.items()}
