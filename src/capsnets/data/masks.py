"""A split's label masks, which are read when they are asked for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from capsnets.data.annotations import Annotations, renumber, unknown_class
from capsnets.data.mask_values import IGNORE, Encoding, read_mask


@dataclass(frozen=True)
class Masks(Annotations):
    folder: Path
    names: list[str]
    found: list[dict[int, int]]
    """Each file's values and their counts."""
    is_coloured: bool
    encoding: Encoding
    unit = "pixels"

    @property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.encoding.classes

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: int) -> np.ndarray:
        """uint8 `[H, W]`: each pixel's class, or `IGNORE`."""
        return self._classes_of(self._values(row), row)

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        own, places = self.encoding, dict[int, int]()
        new = renumber(own.classes, own.numbers, classes)
        for name, values in zip(self.names, self.found, strict=True):
            for value in values.keys() - places.keys():
                place = IGNORE if own.places[value] == IGNORE else new[own.places[value]]
                if place is None:
                    raise unknown_class(self.folder / name, own.classes[own.places[value]], classes)
                places[value] = place
        return replace(self, encoding=own._replace(classes=classes, numbers=(None,) * len(classes), places=places))

    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """uint8 `[count, *size]`."""
        masks = [cv2.resize(self[row], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for row in rows]
        return torch.from_numpy(np.stack(masks))

    def count(self, rows: list[int]) -> np.ndarray:
        counts = np.zeros(IGNORE + 1, np.int64)
        for row in rows:
            for value, count in self.found[row].items():
                counts[self.encoding.places[value]] += count
        return counts[: len(self.classes)]

    def _values(self, row: int) -> np.ndarray:
        mask = read_mask(self.folder / self.names[row])
        return mask.colours() if self.is_coloured else mask.values

    def _classes_of(self, values: np.ndarray, row: int) -> np.ndarray:
        known = sorted(self.found[row])
        places = np.array([self.encoding.places[value] for value in known], np.uint8)
        if values.dtype != np.uint8:
            return places[np.searchsorted(known, values)]
        table = np.full(256, IGNORE, np.uint8)
        table[known] = places
        return cv2.LUT(values, table)
