"""From a segmenter's logits to masks and probabilities."""

from collections.abc import Iterator, Sequence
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
    """The paths of its `mask`, `overlay` and `probabilities` files, if they were written."""
    probabilities: np.ndarray | None = None
    """float32 `[classes, H, W]` at the image's own size, if they were asked for."""

    @classmethod
    def from_mask(
        cls, path: str | None, mask: np.ndarray, classes: Sequence[str], probabilities: np.ndarray | None = None
    ) -> "Segmented":
        areas = {classes[index]: count / mask.size for index, count in count_values(mask).items()}
        return cls(path, mask, areas, probabilities=probabilities)


def to_mask(logits: Tensor, shape: Sequence[int]) -> np.ndarray:
    """The likeliest classes of `[classes, h, w]`, bilinearly resized to `shape`."""
    mask = torch.empty(*shape, dtype=torch.uint8)
    for rows, band in _resized_bands(logits, shape):
        mask[rows] = band.max(0).indices
    return mask.numpy()


def to_probabilities(logits: Tensor, shape: Sequence[int], temperature: float) -> np.ndarray:
    """The softmax of `[classes, h, w]` at a `temperature`, after they are resized as for `to_mask`."""
    probabilities = torch.empty(len(logits), *shape, dtype=torch.float32)
    for rows, band in _resized_bands(logits, shape):
        probabilities[:, rows] = (band / temperature).softmax(0)
    return probabilities.numpy()


def _resized_bands(logits: Tensor, shape: Sequence[int]) -> Iterator[tuple[slice, Tensor]]:
    """Some rows of the resized logits at a time, with their place."""
    (classes, rows, columns), (height, width) = logits.shape, shape
    sources = ((torch.arange(height, dtype=torch.float64) + 0.5) * (rows / height) - 0.5).clamp(0, rows - 1)
    logits = logits.float()
    step = max(1, BAND_VALUES // (classes * max(width, columns)))
    for start in range(0, height, step):
        band_rows = sources[start : start + step]
        above = logits[:, band_rows.floor().long()]
        below = logits[:, band_rows.ceil().long()]
        between = above.lerp(below, band_rows.frac().float()[:, None])
        yield slice(start, start + step), F.interpolate(between, width, mode="linear")
