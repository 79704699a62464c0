"""A multi-label classifier's answer for one image."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np


class Tagged(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    tags: tuple[str, ...]
    """Those whose probability reaches their threshold. There may be none."""
    probabilities: dict[str, float]
    """Of every tag. They need not sum to 1."""
    embedding: np.ndarray | None = None
    """If it was asked for, the class capsules `[tags, dim]` or a CNN's last features `[features]`."""


def joined_tags(classes: Sequence[str], marks: np.ndarray) -> str:
    """Such as "sea|sunset", from bool `[tags]`."""
    return "|".join(compress(classes, marks.tolist()))
