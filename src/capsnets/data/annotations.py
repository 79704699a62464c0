"""What segmentation and detection have in place of one label per image."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from torch import Tensor

from capsnets.data.files.names import name_key
from capsnets.utils.text import some_of


class Annotations(ABC):
    """One split's masks or boxes, in their images' own pixels."""

    classes: tuple[str, ...]
    unit: str
    """What `count` counts."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def with_classes(self, classes: tuple[str, ...]) -> Self:
        """The same, numbered as in a model's `classes`."""

    @abstractmethod
    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """What training takes for these images, once they have been brought to `size`."""

    @abstractmethod
    def fingerprints(self, rows: list[int]) -> list[int]:
        """For each of these images, a hash of its mask or its boxes."""

    @abstractmethod
    def count(self, rows: list[int]) -> np.ndarray:
        """How much of each class these images have: `[classes]`."""


def find_places(names: Iterable[str], classes: tuple[str, ...]) -> list[int | None]:
    """Each name's place in `classes`, if it has one: as it is spelt, or else in any letter case."""
    places = {name: place for spell in (name_key, str) for place, name in enumerate(map(spell, classes))}
    return [places.get(name, places.get(name_key(name))) for name in names]


def renumber(own: tuple[str, ...], numbers: Sequence[int | None], classes: tuple[str, ...]) -> list[int | None]:
    """The places of `own` classes in `classes`. Those that their files only number are placed by that number."""
    are_numbers = all(map(str.isdigit, classes)) and list(classes) == sorted(classes, key=int)
    by_name = find_places(
        (name if n is None or not are_numbers else str(n) for name, n in zip(own, numbers, strict=True)), classes
    )
    return [
        place if number is None or are_numbers else number if number < len(classes) else None
        for place, number in zip(by_name, numbers, strict=True)
    ]


def unknown_class(origin: object, name: str, classes: tuple[str, ...]) -> ValueError:
    return ValueError(f"{origin} has the class {name!r}, which is not among the model's: {some_of(classes, 20)}.")
