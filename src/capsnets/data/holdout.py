"""What a trained model remembers of how its data was divided."""

import zlib
from typing import NamedTuple, Self

from capsnets.data.records import Records


class Holdout(NamedTuple):
    """What it takes to hold out the same images again."""

    checksum: int
    """Of the training files' labels, in order, and their first image's shape, wherever the files lie."""
    fraction: float

    @classmethod
    def of(cls, train: Records, fraction: float) -> Self:
        return cls(zlib.crc32(f"{train.labels.tolist()} {train.images[0].shape}".encode()), fraction)

    def applies_to(self, splits: dict[str, Records]) -> bool:
        return "train" in splits and self.of(splits["train"], self.fraction) == self
