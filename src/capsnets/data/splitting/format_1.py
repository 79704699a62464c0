"""The splits of runs of format 1, which drew files by their names, and kept no record of their images."""

import hashlib
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from capsnets.data.files.names import normalize_unicode
from capsnets.data.images.stores import ImageFiles
from capsnets.data.loading import TrainingData
from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.data.splitting.holdout import Division, Part
from capsnets.data.splitting.samples import fingerprints_of
from capsnets.data.splitting.training_record import TrainingRecord

_SAMPLES = 8
_CHECKED_IMAGES = 64
NO_RECORD = "These weights are of format 1, which does not record the images that they were trained on."
DATA_SETTINGS: dict[str, Any] = {"group_column": "none", "background": True}
"""Those that read the data as such a run did."""


class Format1Record(NamedTuple):
    """What it takes to hold out the same images again."""

    checksum: int
    """A hash of the training files' labels, in order, and of their names or else their first image's shape."""
    fraction: float
    brightness: Sequence[float] = ()
    """The means of a few images, since other data may have the same labels. Decoders differ too much for a checksum."""

    @classmethod
    def of(cls, train: Records, fraction: float) -> Self:
        images = train.images
        names_or_shape = (
            list(map(normalize_unicode, images.names)) if isinstance(images, ImageFiles) else images[0].shape
        )
        sampled = range(0, len(images), math.ceil(len(images) / _SAMPLES))
        brightness = [round(float(_on_format_1_scale(images[index]).mean()), 2) for index in sampled]
        return cls(zlib.crc32(f"{train.labels.tolist()} {names_or_shape}".encode()), fraction, brightness)

    def applies_to(self, splits: dict[str, Records]) -> bool:
        """Whether `splits` has the training data that this holdout was drawn from."""
        if "train" not in splits:
            return False
        other = self.of(splits["train"], self.fraction)
        pairs = zip(self.brightness, other.brightness, strict=False)
        return self.checksum == other.checksum and all(abs(stored - current) < 0.5 for stored, current in pairs)


def _on_format_1_scale(image: np.ndarray) -> np.ndarray:
    return np.rint(image * np.float32(255)) if image.dtype.kind in "bf" else image


def divide(source: Source, holdout: float) -> Division:
    """Divide a source as format 1 did. This replaces `holdout.divide` for runs of that format."""
    given = {split: Part(split, np.arange(len(records.labels))) for split, records in source.splits.items()}
    drawn = {split: Part("train", rows) for split, rows in _divide_training_rows(source, holdout).items()}
    return Division(given | drawn, [])


def choose_part(
    source: Source, split: str | None, holdout: Format1Record, is_training_location: bool
) -> tuple[Part, list[str]]:
    """Return the samples to evaluate a model on, and notes.

    Args:
        split: the split that the user asked for, if any.
        is_training_location: the source lies where the model's training data did.
    """
    if holdout.applies_to(source.splits):
        return divide(source, holdout.fraction).parts[split or "test"], []
    if split is None:
        split = next(iter(source.splits)) if not is_training_location and len(source.splits) == 1 else "test"
    if split not in source.splits:
        advice = (
            "It has changed since, so the held-out images cannot be told from those that were trained on."
            if is_training_location
            else f"Ask for the split {' or '.join(source.splits)}."
        )
        raise ValueError(
            f"{source.location} has no {split} files, and is not the data that the model was trained on. {advice}"
        )
    return Part(split, np.arange(len(source.splits[split].labels))), [NO_RECORD] if split == "train" else []


def recover_record(source: Source, holdout: Format1Record) -> TrainingRecord | None:
    """Return what the model has seen, if this is its training data."""
    if not holdout.applies_to(source.splits):
        return None
    parts = divide(source, holdout.fraction).parts
    seen = (fingerprints_of(source.splits[files])[rows] for files, rows in (parts["train"], parts["validation"]))
    return TrainingRecord(*map(np.unique, seen))


def checksum(data: TrainingData) -> int:
    """Hash the classes, all labels, and a few images of each split with their masks or boxes."""
    result = zlib.crc32(ascii(data.classes).encode())
    for split in data.splits:
        sampled = split.evenly_spaced_batches(_CHECKED_IMAGES)
        targets = (split.class_counts(0), *split.targets(sampled)) if split.annotations else (split.labels,)
        for tensor in (*targets, *split.images(sampled)):
            result = zlib.crc32(tensor.contiguous().numpy().tobytes(), result)
    return result


def _divide_training_rows(source: Source, holdout: float) -> dict[str, np.ndarray]:
    """Return the training files' rows for "train" and for each split that the files lack.

    The draw is fixed, so that runs with different seeds are judged on the same images.
    """
    images, labels, *_ = source.splits["train"]
    if isinstance(images, ImageFiles):  # Files are drawn by name, so adding one moves hardly any other.
        # Roboflow's augmented copies of one photo differ only after ".rf.", and stay together.
        names = (normalize_unicode(name).partition(".rf.")[0] for name in images.names)
        keys = np.array([hashlib.sha256(ascii(name).encode()).digest()[:8] for name in names])
    else:
        keys = np.random.RandomState(0).permutation(len(labels)).argsort()  # NumPy promises never to change this.
    shuffled = np.argsort(keys, kind="stable")
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    remaining = np.split(by_class, np.cumsum(np.unique(labels, return_counts=True)[1])[:-1])
    shares = [max(1, round(holdout * len(rows))) for rows in remaining]

    parts = {}
    for split in ("test", "validation"):
        if split not in source.splits:
            cuts = [_cut(keys[rows], share) for share, rows in zip(shares, remaining, strict=True)]
            if not any(cuts):
                raise ValueError(
                    f"{source.location} has too few images to hold out a {split} split: use 3 or more per class."
                )
            parts[split] = [rows[:cut] for cut, rows in zip(cuts, remaining, strict=True)]
            remaining = [rows[cut:] for cut, rows in zip(cuts, remaining, strict=True)]
    parts["train"] = remaining
    return {split: np.sort(np.concatenate(rows)) for split, rows in parts.items()}


def _cut(keys: np.ndarray, share: int) -> int:
    """Return the first index from `share` on that separates no equal keys, or else the last such index."""
    edges = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return int(edges[min(int(np.searchsorted(edges, share)), len(edges) - 1)]) if len(edges) else 0
