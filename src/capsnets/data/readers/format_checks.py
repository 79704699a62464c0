"""Checking what a registered format returns, so that its author's mistakes get clear errors."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from capsnets.data.images.arrays import has_channels_first
from capsnets.data.layouts.split_names import split_named
from capsnets.data.records import Images, Records
from capsnets.data.splits import SPLITS
from capsnets.utils.text import did_you_mean


def checked_splits(splits: Any, origin: str) -> dict[str, Records]:
    """Return a format's splits with their images ready for use, or raise an error that starts with `origin`."""
    if not isinstance(splits, Mapping) or not all(isinstance(records, Records) for records in splits.values()):
        raise ValueError(f'{origin} must return Records by split, such as {{"train": Records(images, labels)}}.')
    checked = {}
    for split, records in splits.items():
        if split not in SPLITS:
            advice = did_you_mean(split_named(str(split)) or str(split), SPLITS)
            raise ValueError(f"{origin} returned the split {split!r}, but the splits are {', '.join(SPLITS)}.{advice}")
        images = _checked_images(records.images, f"{origin} returned {split} images")
        count = len(records.labels) if isinstance(records.labels, Sized) else 0
        if len(images) != count:
            raise ValueError(f"{origin} returned {len(images):,} {split} images but {count:,} labels.")
        checked[split] = records._replace(images=images)
    return checked


def with_checked_labels(splits: dict[str, Records], origin: str) -> dict[str, Records]:
    """Return the splits with an array of one label for each image, or raise an error that starts with `origin`."""
    return {
        split: records._replace(labels=_checked_labels(records.labels, f"{origin} returned {split} labels"))
        for split, records in splits.items()
    }


def _checked_images(images: Any, subject: str) -> Images:
    if not isinstance(images, np.ndarray | Sequence):
        raise ValueError(f"{subject} as a {type(images).__name__}, but they must be a NumPy array or a list of arrays.")
    if isinstance(images, np.ndarray) and images.dtype != object:
        _check_shape(images.shape, subject)
        # PyTorch refuses negative strides, such as those of images[..., ::-1].
        return images.copy() if min(images.strides) < 0 else images
    if isinstance(images, list | tuple):  # Other sequences may have to decode each image.
        for image in images:
            if not isinstance(image, np.ndarray):
                raise ValueError(f"{subject} of the type {type(image).__name__}, but each must be a NumPy array.")
            _check_shape((len(images), *image.shape), subject)
    return images


def _check_shape(shape: tuple[int, ...], subject: str) -> None:
    problem = f"{subject} of the shape {list(shape)}, but they must be [count, H, W, channels]."
    if len(shape) == 3:
        raise ValueError(f"{problem} For grey images, add the last axis with images[..., None].")
    if len(shape) != 4:
        raise ValueError(problem)
    if has_channels_first(shape[1:]):
        raise ValueError(f"{problem} Move the channels last.")


def _checked_labels(labels: Any, subject: str) -> np.ndarray:
    array = np.asarray(labels)
    if array.dtype == object:  # pandas holds text as objects.
        array = np.array(array.tolist())
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iuU"):
        raise ValueError(f"{subject} as {array.dtype} {list(array.shape)}, but they must be [count] integers or text.")
    return array
