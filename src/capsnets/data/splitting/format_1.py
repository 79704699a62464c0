"""The splits of runs of format 1, which drew files by their names, and kept no record of their images."""

import hashlib
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from capsnets.data.files.names import normalize_unicode
from capsnets.data.images.stores import ImageFiles
from capsnets.data.loading import TrainingData
from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.data.splitting.holdout import Division, Part
from capsnets.data.splitting.samples import fingerprints_of
from capsnets.data.splitting.training_record import TrainingRecord

_SAMPLES, _CHECKED_IMAGES = 8, 64
NO_RECORD = "These weights are of format 1, which does not record the images that they were trained on."


class Holdout(NamedTuple):
    """What it takes to hold out the same images again."""

    checksum: int
    """Of the training files' labels, in order, and their names or else their first image's shape."""
    fraction: float
    brightness: Sequence[float] = ()
    """The means of a few images, since other data may have the same labels. Decoders differ too much for a checksum."""

    @classmethod
    def of(cls, train: Records, fraction: float) -> Self:
        images = train.images
        marks = list(map(normalize_unicode, images.names)) if isinstance(images, ImageFiles) else images[0].shape
        sampled = range(0, len(images), math.ceil(len(images) / _SAMPLES))
        brightness = [round(float(_as_it_was_read(images[index]).mean()), 2) for index in sampled]
        return cls(zlib.crc32(f"{train.labels.tolist()} {marks}".encode()), fraction, brightness)

    def applies_to(self, splits: dict[str, Records]) -> bool:
        if "train" not in splits:
            return False
        other = self.of(splits["train"], self.fraction)
        pairs = zip(self.brightness, other.brightness, strict=False)
        return self.checksum == other.checksum and all(abs(ours - theirs) < 0.5 for ours, theirs in pairs)


def _as_it_was_read(image: np.ndarray) -> np.ndarray:
    return np.rint(image * np.float32(255)) if image.dtype.kind in "bf" else image


def divide(source: Source, holdout: float) -> Division:
    """In the place of `holdout.divide`."""
    given = {split: Part(split, np.arange(len(own.labels))) for split, own in source.splits.items()}
    drawn = {split: Part("train", rows) for split, rows in _divide_training_rows(source, holdout).items()}
    return Division(given | drawn, [])


def choose_part(source: Source, split: str | None, holdout: Holdout, is_own: bool) -> tuple[Part, list[str]]:
    """What to measure a model on, with notes. `is_own` says that the source lies where its training data did."""
    if holdout.applies_to(source.splits):
        return divide(source, holdout.fraction).parts[split or "test"], []
    if split is None:
        split = next(iter(source.splits)) if not is_own and len(source.splits) == 1 else "test"
    if split not in source.splits:
        advice = (
            "It has changed since, so the held-out images cannot be told from those that were trained on."
            if is_own
            else f"Ask for the split {' or '.join(source.splits)}."
        )
        raise ValueError(
            f"{source.location} has no {split} files, and is not the data that the model was trained on. {advice}"
        )
    return Part(split, np.arange(len(source.splits[split].labels))), [NO_RECORD] if split == "train" else []


def recover_record(source: Source, holdout: Holdout) -> TrainingRecord | None:
    """What the model has seen, if this is its training data."""
    if not holdout.applies_to(source.splits):
        return None
    parts = divide(source, holdout.fraction).parts
    seen = (fingerprints_of(source.splits[files])[rows] for files, rows in (parts["train"], parts["validation"]))
    return TrainingRecord(*map(np.unique, seen))


def checksum(data: TrainingData) -> int:
    """Of the classes, all labels, and a few images of each split with their masks or boxes."""
    result = zlib.crc32(ascii(data.classes).encode())
    for split in data.splits:
        some = split.spread(_CHECKED_IMAGES)
        targets = (split.class_counts(0), *split.targets(some)) if split.annotations else (split.labels,)
        for tensor in (*targets, *split.images(some)):
            result = zlib.crc32(tensor.contiguous().numpy().tobytes(), result)
    return result


def _divide_training_rows(source: Source, holdout: float) -> dict[str, np.ndarray]:
    """The training files' rows for "train" and for each split that the files lack.

    The draw is fixed, so that runs with different seeds are judged on the same images.
    """
    images, labels, *_ = source.splits["train"]
    if isinstance(images, ImageFiles):  # by name, so that adding a file moves hardly any other to another split
        # Roboflow's augmented copies of one photo differ only after ".rf.", and stay together.
        names = (normalize_unicode(name).partition(".rf.")[0] for name in images.names)
        keys = np.array([hashlib.sha256(ascii(name).encode()).digest()[:8] for name in names])
    else:
        keys = np.random.RandomState(0).permutation(len(labels)).argsort()  # NumPy promises never to change this stream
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
    """The first place from `share` on that parts no equal keys, or the last one that leaves any."""
    edges = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return int(edges[min(int(np.searchsorted(edges, share)), len(edges) - 1)]) if len(edges) else 0
