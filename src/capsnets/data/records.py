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
    """The images and targets of one split, as a reader returns them."""

    images: Images
    """An array `[count, H, W, channels]`, usually of uint8, or a sequence of arrays of any sizes."""
    labels: np.ndarray
    """`[count]` integers or class names. With `annotations`, they only stratify the held-out splits."""
    names: tuple[str, ...] | None = None
    """The class that each integer label stands for, where the files say."""
    names_file: Path | None = None
    """The text file that `names` came from, if any."""
    annotations: Annotations | None = None
    """The masks, the boxes or the tags, where an image does not have one label."""
    groups: Mapping[str, np.ndarray] = MappingProxyType({})
    """Each image's group `[count]`, by the name of the column. It is empty text for an image in no group."""
    fingerprints: np.ndarray | None = None
    """A hash of each image `[count]`, which loading fills in."""

    @classmethod
    def annotated(cls, images: Images, annotations: Annotations, strata: Sequence[int] | None = None) -> Self:
        """Make records with masks or boxes. Held-out splits take their share of each value in `strata`."""
        return cls(images, np.array(strata or [0] * len(images), np.int64), annotations=annotations)
