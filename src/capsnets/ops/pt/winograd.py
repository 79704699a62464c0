"""Wide 3x3 tuning by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 products for 16 outputs, not 144.

A tile's result is `A @ ((G @ w @ G.T) * (B @ x @ B.T)) @ A.T`, for the output, filter and input matrices.
"""

import math

import numpy as np
import torch

from capsnets.ops.cpu.memory import allocate
from capsnets.ops.pt.windows import Window

TILE, SPAN = 4, 6
MIN_CAPSULES = 16  # on narrower layers the transforms cost more than the products save
MIN_TILES = 32  # per task, to pay for fetching weights that are four times as large

# Toom-Cook interpolation. These points round less than the usual 0, 1, -1, 2, -2.
_POINTS = np.array([0, 0.75, -0.75, 1.5, -1.5])


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points and at infinity: `[SPAN, terms]`."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


INPUT_MATRIX = np.linalg.inv(_evaluation(SPAN)).T
OUTPUT_MATRIX = _evaluation(TILE).T
_FILTER = torch.tensor(np.kron(_evaluation(3), _evaluation(3)), dtype=torch.float32, device="cpu")


def suits(capsules: int, rows: Window, columns: Window, images_per_worker: float) -> bool:
    """Whether a layer with at least `capsules` on each side is faster this way."""
    if any((window.kernel_size, window.stride, window.dilation) != (3, 1, 1) for window in (rows, columns)):
        return False
    tiles = math.ceil(rows.output_size / TILE) * math.ceil(columns.output_size / TILE)
    well_filled = rows.output_size * columns.output_size >= 0.75 * tiles * TILE**2
    return capsules >= MIN_CAPSULES and well_filled and tiles * images_per_worker >= MIN_TILES


def transform_weights(packed: np.ndarray, flipped: bool) -> np.ndarray:
    """`[..., 3, 3, rows, columns]` -> `[..., 6, 6, rows, columns]`. Backward slides a flipped window."""
    return _mix_taps(_FILTER.flip(1) if flipped else _FILTER, packed, SPAN)


def restore_gradient(packed: np.ndarray) -> np.ndarray:
    """Take a gradient back through `transform_weights` with `flipped`."""
    return _mix_taps(_FILTER.flip(1).T, packed, 3)


def _mix_taps(matrix: torch.Tensor, packed: np.ndarray, side: int) -> np.ndarray:
    result = allocate(*packed.shape[:-4], side, side, *packed.shape[-2:])
    source, target = (torch.from_numpy(array).flatten(-2).flatten(-3, -2).flatten(0, -3) for array in (packed, result))
    torch.bmm(matrix.expand(len(source), -1, -1), source, out=target)
    return result
