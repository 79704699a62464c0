"""What every reader returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from capsnets.data.annotations import Annotations

Images = np.ndarray | Sequence[np.ndarray]
"""Images of any depth, each `[H, W, channels]`. Three channels are RGB."""


class Records(NamedTuple):
    """One split as its files have it."""

    images: Images
    labels: np.ndarray
    """`[count]`: integers, or class names. With `annotations`, what held-out splits are balanced by."""
    names: tuple[str, ...] | None = None
    """The class that each integer label stands for, where the files say."""
    names_file: Path | None = None
    """The text file that `names` came from, if any."""
    annotations: Annotations | None = None
    groups: Mapping[str, np.ndarray] = MappingProxyType({})
    """By column, each image's group `[count]`, as text that is empty for an image in none."""
    fingerprints: np.ndarray | None = None
    """`[count]`, once the images have been decoded."""

    @classmethod
    def annotated(cls, images: Images, annotations: Annotations, kinds: Sequence[int] | None = None) -> Self:
        return cls(images, np.array(kinds or [0] * len(images), np.int64), annotations=annotations)
