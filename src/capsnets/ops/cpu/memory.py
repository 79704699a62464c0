"""Memory for the CPU kernels."""

import math

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.layout import FROM_STORAGE_ORDER, to_storage_order

CACHE_LINE_FLOATS = 16

silent_like_torch = np.errstate(all="ignore")
"""Decorates a kernel's NumPy code: infinities and NaN pass through without a warning."""


def allocate(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line.

    NumPy asks Linux for huge pages and torch does not, so first writes are several times cheaper.
    """
    size = math.prod(shape)
    block = np.empty(size + CACHE_LINE_FLOATS, np.float32)
    start = -block.ctypes.data // block.itemsize % CACHE_LINE_FLOATS
    return block[start : start + size].reshape(shape)


def as_stored(capsules: Tensor) -> np.ndarray:
    """`[batch, capsules, dim, H, W]` -> contiguous `[batch, H, W, dim, capsules]`; copies only if it must."""
    return to_storage_order(capsules.detach()).contiguous().numpy()


def as_map(stored: np.ndarray) -> Tensor:
    """`[batch, H, W, dim, capsules]` -> `[batch, capsules, dim, H, W]` over the same memory."""
    return torch.from_numpy(stored.transpose(FROM_STORAGE_ORDER))
