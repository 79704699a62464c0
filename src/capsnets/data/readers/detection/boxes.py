"""A split's boxes, and what the readers of all three formats make them from."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from capsnets.data.annotations import Annotations, renumber, unknown_class
from capsnets.data.images.resizing import letterbox_scales
from capsnets.data.records import Images, Records

_MAX_OVERHANG = 0.5  # A box may reach past its image by this share of the image's side.


class Box(NamedTuple):
    """One object, as a file gives it."""

    name: str
    corners: tuple[float, ...]
    """Left, top, right and bottom, in the image's pixels."""
    difficult: bool = False
    crowd: bool = False
    outline: Any = None
    """COCO's `segmentation`."""


class AnnotatedImage(NamedTuple):
    """One image, as a reader gives it."""

    file: str
    """The file that the boxes came from."""
    size: tuple[int, int]
    boxes: list[Box]


class ImageBoxes(NamedTuple):
    """One image's boxes."""

    size: tuple[int, int]
    corners: np.ndarray
    """`[count, 4]`: left, top, right and bottom."""
    labels: np.ndarray
    """`[count]` class indices. `difficult` and `crowd` are `[count]` booleans."""
    difficult: np.ndarray
    crowd: np.ndarray


def checked_corners(numbers: Iterable[object], size: tuple[int, int]) -> tuple[float, ...]:
    """Return two corners' x and y as left, top, right and bottom, clipped to an image of `size`.

    The message of an error is a phrase, which the caller completes with the file and the line.
    """
    x1, y1, x2, y2 = map(as_number, numbers)
    left, right = sorted((x1, x2))
    top, bottom = sorted((y1, y2))
    height, width = size
    if max(-left / width, right / width - 1, -top / height, bottom / height - 1) > _MAX_OVERHANG:
        raise ValueError(
            f"a box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}), far outside its {width}x{height} image"
        )
    return tuple(
        min(max(value, 0), side) for value, side in zip((left, top, right, bottom), (width, height) * 2, strict=True)
    )


def as_number(value: object) -> float:
    """Parse a finite number, with a decimal point or a decimal comma."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{value!r} where a number should be")
    return number


def check_stated_size(stated: Iterable[object], size: tuple[int, int], image: str) -> None:
    """Boxes that were drawn on another size of the image would all be wrong. Zeros say that the size was not known."""
    height, width = (as_number(side or 0) for side in stated)
    if height and width and (height, width) != size:
        raise ValueError(f"the size {width:g}x{height:g}, but {image} is {size[1]}x{size[0]} when it is upright")


@dataclass(frozen=True)
class Boxes(Annotations):
    """The boxes of one split. Indexing with a row gives that image's `ImageBoxes`."""

    files: list[str]
    objects: list[ImageBoxes]
    classes: tuple[str, ...]
    are_numbered: bool = False
    """Whether no file names the classes."""
    unit = "boxes"

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, row: int) -> ImageBoxes:
        return self.objects[row]

    def as_records(self, images: Images) -> Records:
        """Pair the boxes with their images, so that held-out splits get their share of those with objects."""
        return Records.annotated(images, self, [len(image.labels) > 0 for image in self.objects])

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        indices = renumber(self.classes, [int(name) if self.are_numbered else None for name in self.classes], classes)
        table = np.array([-1 if index is None else index for index in indices])
        objects = [image._replace(labels=table[image.labels]) for image in self.objects]
        if None in indices:
            for file, old, new in zip(self.files, self.objects, objects, strict=True):
                if (new.labels < 0).any():
                    raise unknown_class(file, self.classes[old.labels[new.labels.argmin()]], classes)
        return replace(self, objects=objects, classes=classes, are_numbered=False)

    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """Return `[count, max boxes, 5]`: the letterboxed corners, and the class or -1. Crowds are left out."""
        targets = np.full((len(rows), self._max_boxes, 5), -1, np.float32)
        for target, image in zip(targets, map(self.objects.__getitem__, rows), strict=True):
            kept = np.column_stack([image.corners * letterbox_scales(image.size, size), image.labels])[~image.crowd]
            target[: len(kept)] = kept
        return torch.from_numpy(targets)

    def fingerprints(self, rows: list[int]) -> list[int]:
        return [zlib.crc32(np.column_stack(self.objects[row][1:]).astype("<f8").tobytes()) for row in rows]

    def count(self, rows: list[int]) -> np.ndarray:
        return np.bincount(np.concatenate([self.objects[row].labels for row in rows]), minlength=len(self.classes))

    @cached_property
    def _max_boxes(self) -> int:
        return max(1, *(len(image.labels) for image in self.objects))
