"""What a trained model remembers of how its data was divided."""

import zlib
from typing import NamedTuple, Self

from capsnets.data.listing import composed
from capsnets.data.records import Records
from capsnets.data.stores import ImageFiles


class Holdout(NamedTuple):
    """What it takes to hold out the same images again."""

    checksum: int
    """Of the training files' labels, in order, and their names or else their first image's shape."""
    fraction: float

    @classmethod
    def of(cls, train: Records, fraction: float) -> Self:
        images = train.images
        marks = list(map(composed, images.names)) if isinstance(images, ImageFiles) else images[0].shape
        return cls(zlib.crc32(f"{train.labels.tolist()} {marks}".encode()), fraction)

    def applies_to(self, splits: dict[str, Records]) -> bool:
        return "train" in splits and self.of(splits["train"], self.fraction) == self
