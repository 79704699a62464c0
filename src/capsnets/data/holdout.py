"""What a trained model remembers of how its data was divided."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

from capsnets.data.listing import composed
from capsnets.data.records import Records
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
