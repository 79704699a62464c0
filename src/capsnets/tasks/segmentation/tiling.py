"""Segmenting an image in overlapping tiles, for one that shows far more than a training image did."""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from capsnets.tasks.segmentation.results import to_mask

_OVERLAP = 0.25


def segment_in_tiles(
    image: np.ndarray, tile: tuple[int, int], score: Callable[[list[np.ndarray]], Tensor], batch_size: int
) -> np.ndarray:
    """uint8 `[H, W]`. Each pixel is taken from the tile whose centre is nearest, so no tile's edge is used.

    Args:
        image: `[H, W, channels]`.
        score: from tiles to their logits `[count, classes, h, w]`.
    """
    mask = np.empty(image.shape[:2], np.uint8)
    indices = [(row, column) for row in _spans(len(mask), tile[0]) for column in _spans(image.shape[1], tile[1])]
    for start in range(0, len(indices), batch_size):
        batch = indices[start : start + batch_size]
        tiles = [image[row[0], column[0]] for row, column in batch]
        for (row, column), pixels, logits in zip(batch, tiles, score(tiles), strict=True):
            mask[row[0], column[0]][row[1], column[1]] = to_mask(logits, pixels.shape[:2])[row[1], column[1]]
    return mask


def _spans(length: int, side: int) -> list[tuple[slice, slice]]:
    """Each tile's part of the image, and the part of the tile that is used."""
    side = min(side, length)
    starts = np.linspace(0, length - side, 1 + math.ceil((length - side) / (side * (1 - _OVERLAP)))).round().astype(int)
    seams = [0, *((starts[:-1] + side + starts[1:]) // 2), length]
    return [
        (slice(start, start + side), slice(seams[n] - start, seams[n + 1] - start)) for n, start in enumerate(starts)
    ]
