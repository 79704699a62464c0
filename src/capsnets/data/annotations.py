"""Masks, boxes or tags, which a task may have in place of one label per image."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from torch import Tensor

from capsnets.data.files.names import name_key
from capsnets.utils.text import some_of


class Annotations(ABC):
    """One split's tags, or its masks or boxes in their images' own pixels."""

    classes: tuple[str, ...]
    unit: str
    """What `count` counts, such as "pixels" or "boxes"."""
    columns: tuple[str, ...] = ()
    """The columns of a table that they were read from."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def with_classes(self, classes: tuple[str, ...]) -> Self:
        """Return the same annotations with the class indices of a model that has these `classes`."""

    @abstractmethod
    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """Return the training targets of the images at `rows`, once those are resized to `size` (H, W)."""

    @abstractmethod
    def fingerprints(self, rows: list[int]) -> list[int]:
        """For each of these images, a hash of its mask, its boxes or its tags."""

    @abstractmethod
    def count(self, rows: list[int]) -> np.ndarray:
        """Return the number of pixels, boxes or images of each class in the images at `rows`: `[classes]`."""


def find_class_indices(names: Iterable[str], classes: tuple[str, ...]) -> list[int | None]:
    """Return each name's index in `classes`, or `None`. An exact match wins over one in another letter case."""
    indices = {name_key(name): index for index, name in enumerate(classes)}
    indices |= {name: index for index, name in enumerate(classes)}
    return [indices.get(name, indices.get(name_key(name))) for name in names]


def renumber(names: tuple[str, ...], numbers: Sequence[int | None], classes: tuple[str, ...]) -> list[int | None]:
    """Return the index of each of a data set's classes among a model's `classes`, or `None` if it has none.

    Args:
        names: the data set's classes.
        numbers: the number of each class that the files only number, and `None` for each that they name. A number
            is matched by name if the model's classes are numbers too, and is otherwise taken as the index.
    """
    are_numbers = all(map(str.isdigit, classes)) and list(classes) == sorted(classes, key=int)
    if are_numbers:
        pairs = zip(names, numbers, strict=True)
        return find_class_indices((name if number is None else str(number) for name, number in pairs), classes)
    indices = find_class_indices(names, classes)
    for position, number in enumerate(numbers):
        if number is not None:
            indices[position] = number if number < len(classes) else None
    return indices


def unknown_class(origin: object, name: str, classes: tuple[str, ...]) -> ValueError:
    return ValueError(f"{origin} has the class {name!r}, which is not among the model's: {some_of(classes, 20)}.")
