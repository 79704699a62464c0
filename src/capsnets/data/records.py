"""What every reader returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from capsnets.data.annotations import Annotations

Images = np.ndarray | Sequence[np.ndarray]
"""Images of 8 or 16 bits, each `[H, W, channels]` with 1 channel or RGB; from Python, with any number."""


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

    @classmethod
    def annotated(cls, images: Images, annotations: Annotations, kinds: Sequence[int] | None = None) -> Self:
        return cls(images, np.array(kinds or [0] * len(images), np.int64), annotations=annotations)
