"""From a segmenter's logits to masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.readers.segmentation.mask_files import count_values

BAND_VALUES = 2**24  # logits that exist at once at an image's own size


class Segmented(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    mask: np.ndarray
    """uint8 `[H, W]` at the image's own size: each pixel's index among the classes."""
    areas: dict[str, float]
    """The share of the image that each class covers, if any."""
    files: dict[str, str] | None = None
    """The paths of its `mask` and `overlay` files, if they were written."""

    @classmethod
    def from_mask(cls, path: str | None, mask: np.ndarray, classes: Sequence[str]) -> "Segmented":
        return cls(path, mask, {classes[index]: count / mask.size for index, count in count_values(mask).items()})


def to_mask(logits: Tensor, shape: Sequence[int]) -> np.ndarray:
    """The likeliest classes of `[classes, h, w]`, bilinearly resized to `shape`, a band of rows at a time."""
    (classes, rows, columns), (height, width) = logits.shape, shape
    sources = ((torch.arange(height, dtype=torch.float64) + 0.5) * (rows / height) - 0.5).clamp(0, rows - 1)
    mask, logits = torch.empty(height, width, dtype=torch.uint8), logits.float()
    band = max(1, BAND_VALUES // (classes * max(width, columns)))
    for result, band_rows in zip(mask.split(band), sources.split(band), strict=True):
        above = logits[:, band_rows.floor().long()]
        below = logits[:, band_rows.ceil().long()]
        between = above.lerp(below, band_rows.frac().float()[:, None])
        result.copy_(F.interpolate(between, width, mode="linear").max(0).indices)
    return mask.numpy()
