"""Holding out the splits that the files lack, and doing so again for a trained model."""

import hashlib
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from capsnets.data.listing import composed
from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.data.stores import ImageFiles

_SAMPLES = 8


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
        marks = list(map(composed, images.names)) if isinstance(images, ImageFiles) else images[0].shape
        sampled = range(0, len(images), math.ceil(len(images) / _SAMPLES))
        brightness = [round(float(images[index].mean()), 2) for index in sampled]
        return cls(zlib.crc32(f"{train.labels.tolist()} {marks}".encode()), fraction, brightness)

    def applies_to(self, splits: dict[str, Records]) -> bool:
        if "train" not in splits:
            return False
        other = self.of(splits["train"], self.fraction)
        pairs = zip(self.brightness, other.brightness, strict=False)
        return self.checksum == other.checksum and all(abs(ours - theirs) < 0.5 for ours, theirs in pairs)


def divide_training_rows(source: Source, holdout: float) -> dict[str, Tensor]:
    """The training files' rows for "train" and for each split that the files lack.

    The draw is fixed, so that runs with different seeds are judged on the same images.
    """
    images, labels, *_ = source.splits["train"]
    if isinstance(images, ImageFiles):  # by name, so that adding a file moves hardly any other to another split
        # Roboflow's augmented copies of one photo differ only after ".rf.", and stay together.
        names = (composed(name).partition(".rf.")[0] for name in images.names)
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
    return {split: torch.from_numpy(np.sort(np.concatenate(rows))) for split, rows in parts.items()}


def _cut(keys: np.ndarray, share: int) -> int:
    """The first place from `share` on that parts no equal keys, or the last one that leaves any."""
    edges = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return int(edges[min(int(np.searchsorted(edges, share)), len(edges) - 1)]) if len(edges) else 0
