"""Covering an image with overlapping tiles, for training on them or for predicting in them."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

MIN_OVERLAP = 0.25  # of a tile's side

TileScorer = Callable[[list[np.ndarray]], Tensor]
"""From tiles `[h, w, channels]` to a model's outputs for them."""


class Tile(NamedTuple):
    """Both fields are slices of rows and of columns."""

    window: tuple[slice, slice]
    """Its part of the image."""
    core: tuple[slice, slice]
    """The part of the tile that is nearer to its centre than to any other's. The cores cover the image once."""


def find_tiles(shape: tuple[int, ...], size: tuple[int, int]) -> list[Tile]:
    """Return evenly spread tiles of `size`, row by row. Along a side where the image is shorter, so are they."""
    return [
        Tile((rows, columns), (core_rows, core_columns))
        for rows, core_rows in _spans(shape[0], size[0])
        for columns, core_columns in _spans(shape[1], size[1])
    ]


def tile_size(longer_side: int, proportions: tuple[int, int]) -> tuple[int, int]:
    """Return the height and width of a tile that has these `proportions`."""
    height, width = (max(1, round(longer_side * side / max(proportions))) for side in proportions)
    return height, width


def score_tiles(
    image: np.ndarray, size: tuple[int, int], score: TileScorer, batch_size: int
) -> Iterator[tuple[Tile, Tensor]]:
    """Yield each tile of an image `[H, W, channels]` with the outputs for it."""
    tiles = find_tiles(image.shape, size)
    for start in range(0, len(tiles), batch_size):
        batch = tiles[start : start + batch_size]
        yield from zip(batch, score([image[tile.window] for tile in batch]), strict=True)


def _spans(length: int, side: int) -> list[tuple[slice, slice]]:
    """Along one axis, each tile's window and core."""
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - MIN_OVERLAP)))
    starts = np.linspace(0, length - side, count).round().astype(int)
    seams = [0, *((starts[:-1] + side + starts[1:]) // 2), length]
    return [
        (slice(start, start + side), slice(seams[n] - start, seams[n + 1] - start)) for n, start in enumerate(starts)
    ]
