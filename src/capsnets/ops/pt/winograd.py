"""3x3 tuning by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 products for 16 outputs, not 144.

This file says when that pays, and transforms the weights; `tiled.py` does the rest.
"""

import math

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.cpu.memory import allocate
from capsnets.ops.cpu.winograd_matrices import FILTER, SPAN, TILE
from capsnets.ops.taps import Window

MIN_CAPSULES = 6  # narrower layers leave too much of a vector empty
MIN_TILES = 32  # per task, to pay for fetching weights that are four times as large

_FILTER = torch.tensor(np.kron(FILTER, FILTER), dtype=torch.float32, device="cpu")
_FLIPPED = _FILTER.flip(1)


def is_faster(capsules: int, rows: Window, columns: Window, images_per_worker: float) -> bool:
    """Whether a layer with at least `capsules` on each side is faster this way."""
    if any((window.kernel_size, window.stride, window.dilation) != (3, 1, 1) for window in (rows, columns)):
        return False
    tiles = math.ceil(rows.output_size / TILE) * math.ceil(columns.output_size / TILE)
    well_filled = rows.output_size * columns.output_size >= 0.75 * tiles * TILE**2
    return capsules >= MIN_CAPSULES and well_filled and tiles * images_per_worker >= MIN_TILES


def transform_weights(packed: Tensor, flipped: bool) -> Tensor:
    """`[..., 3, 3, rows, columns]` -> `[..., 6, 6, rows, columns]`. Backward slides a flipped window."""
    return _mix_taps(_FLIPPED if flipped else _FILTER, packed, SPAN)


def restore_gradient(packed: Tensor) -> Tensor:
    """Take a gradient back through `transform_weights` with `flipped`."""
    return _mix_taps(_FLIPPED.T, packed, 3)


def _mix_taps(matrix: Tensor, packed: Tensor, side: int) -> Tensor:
    result = allocate(*packed.shape[:-4], side, side, *packed.shape[-2:])
    count = math.prod(packed.shape[:-4])
    columns = math.prod(packed.shape[-2:])
    torch.bmm(matrix.expand(count, -1, -1), packed.view(count, -1, columns), out=result.view(count, -1, columns))
    return result
