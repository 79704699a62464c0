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
    """The number of pixels with each value."""
    checksum: int

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(count_values(values), zlib.crc32(np.ascontiguousarray(values).data))


@dataclass(frozen=True)
class Masks(Annotations):
    """The masks of one split. Indexing with a row gives that mask's classes."""

    origins: Sequence[str]
    """Each mask's file or item, for messages."""
    read: Callable[[int], np.ndarray]
    """Reads a row's values `[H, W]`, which `encoding` maps to classes."""
    summaries: Sequence[MaskSummary]
    encoding: Encoding
    unit = "pixels"

    @property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.encoding.classes

    def __len__(self) -> int:
        return len(self.summaries)

    def __getitem__(self, row: int) -> np.ndarray:
        """Return each pixel's class, or `IGNORE`, as uint8 `[H, W]`."""
        values = self.read(row)
        present = sorted(self.summaries[row].counts)
        class_indices = np.array([self.encoding.class_indices[value] for value in present], np.uint8)
        if values.dtype != np.uint8:
            return class_indices[np.searchsorted(present, values)]
        table = np.full(256, IGNORE, np.uint8)
        table[present] = class_indices
        return cv2.LUT(values, table)

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        old = self.encoding
        new_indices = renumber(old.classes, old.numbers, classes)
        class_indices: dict[int, int] = {}
        for origin, summary in zip(self.origins, self.summaries, strict=True):
            for value in summary.counts.keys() - class_indices.keys():
                old_index = old.class_indices[value]
                new_index = IGNORE if old_index == IGNORE else new_indices[old_index]
                if new_index is None:
                    raise unknown_class(origin, old.classes[old_index], classes)
                class_indices[value] = new_index
        encoding = old._replace(classes=classes, numbers=(None,) * len(classes), class_indices=class_indices)
        return replace(self, encoding=encoding)

    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """Return the masks as uint8 `[count, *size]`."""
        masks = [cv2.resize(self[row], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for row in rows]
        return torch.from_numpy(np.stack(masks))

    def fingerprints(self, rows: list[int]) -> list[int]:
        return [self.summaries[row].checksum for row in rows]

    def count(self, rows: list[int]) -> np.ndarray:
        counts = np.zeros(IGNORE + 1, np.int64)
        for row in rows:
            for value, count in self.summaries[row].counts.items():
                counts[self.encoding.class_indices[value]] += count
        return counts[: len(self.classes)]
