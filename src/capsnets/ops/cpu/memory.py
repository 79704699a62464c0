"""Memory for the CPU kernels."""

import ctypes
import math

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.cpu.pool import Pool
from capsnets.ops.layout import FROM_STORAGE_ORDER, to_storage_order

_MIN_POOLED_FLOATS = 2**18
_pool = Pool()

silent_like_torch = np.errstate(all="ignore")
"""Decorates a kernel's NumPy code: infinities and NaN pass through without a warning."""


def allocate(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line."""
    size = math.prod(shape)
    if size < _MIN_POOLED_FLOATS:
        return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
    return _pool.take(size)[:size].reshape(shape)


def zeros(*shape: int) -> np.ndarray:
    array = allocate(*shape)
    torch.from_numpy(array).zero_()
    return array


def as_array(tensor: Tensor) -> np.ndarray:
    """Contiguous; copies only if it must."""
    return tensor.detach().contiguous().numpy()


def address_of(array: np.ndarray) -> int:
    """Of a contiguous array; several times quicker than `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else 0  # type: ignore[arg-type]


def as_stored(capsules: Tensor) -> np.ndarray:
    """`[batch, capsules, dim, H, W]` -> contiguous `[batch, H, W, dim, capsules]`; copies only if it must."""
    return as_array(to_storage_order(capsules))


def as_map(stored: np.ndarray) -> Tensor:
    """`[batch, H, W, dim, capsules]` -> `[batch, capsules, dim, H, W]` over the same memory."""
    return torch.from_numpy(stored.transpose(FROM_STORAGE_ORDER))
