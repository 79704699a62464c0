"""A split's label masks, which are read when they are asked for."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor

from capsnets.data.annotations import Annotations, renumber, unknown_class
from capsnets.data.readers.segmentation.mask_files import count_values
from capsnets.data.readers.segmentation.mask_values import IGNORE, Encoding


class MaskSummary(NamedTuple):
    """What is kept in memory of one mask."""

    counts: dict[int, int]
    """Of each of its values."""
    checksum: int

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(count_values(values), zlib.crc32(np.ascontiguousarray(values).data))


@dataclass(frozen=True)
class Masks(Annotations):
    origins: Sequence[str]
    """For a person."""
    read: Callable[[int], np.ndarray]
    """From a row to its values `[H, W]`, as `encoding` knows them."""
    summaries: Sequence[MaskSummary]
    encoding: Encoding
    unit = "pixels"

    @property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.encoding.classes

    def __len__(self) -> int:
        return len(self.summaries)

    def __getitem__(self, row: int) -> np.ndarray:
        """uint8 `[H, W]`: each pixel's class, or `IGNORE`."""
        values, known = self.read(row), sorted(self.summaries[row].counts)
        places = np.array([self.encoding.places[value] for value in known], np.uint8)
        if values.dtype != np.uint8:
            return places[np.searchsorted(known, values)]
        table = np.full(256, IGNORE, np.uint8)
        table[known] = places
        return cv2.LUT(values, table)

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        own, places = self.encoding, dict[int, int]()
        new = renumber(own.classes, own.numbers, classes)
        for origin, summary in zip(self.origins, self.summaries, strict=True):
            for value in summary.counts.keys() - places.keys():
                place = IGNORE if own.places[value] == IGNORE else new[own.places[value]]
                if place is None:
                    raise unknown_class(origin, own.classes[own.places[value]], classes)
                places[value] = place
        return replace(self, encoding=own._replace(classes=classes, numbers=(None,) * len(classes), places=places))

    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """uint8 `[count, *size]`."""
        masks = [cv2.resize(self[row], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for row in rows]
        return torch.from_numpy(np.stack(masks))

    def fingerprints(self, rows: list[int]) -> list[int]:
        return [self.summaries[row].checksum for row in rows]

    def count(self, rows: list[int]) -> np.ndarray:
        counts = np.zeros(IGNORE + 1, np.int64)
        for row in rows:
            for value, count in self.summaries[row].counts.items():
                counts[self.encoding.places[value]] += count
        return counts[: len(self.classes)]
