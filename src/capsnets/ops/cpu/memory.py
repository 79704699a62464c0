"""Memory for the CPU kernels, which take float32 tensors by their addresses."""

import math

import torch
from torch import Tensor

from capsnets.ops.cpu.pool import Pool
from capsnets.ops.layout import FROM_STORAGE_ORDER, TO_STORAGE_ORDER

_MIN_POOLED_FLOATS = 2**18
_FLOATS = torch.empty(0, dtype=torch.float32, device="cpu")
_pool = Pool()


def allocate(*shape: int) -> Tensor:
    """Uninitialized, contiguous, and starting on a cache line."""
    size = math.prod(shape)
    if size < _MIN_POOLED_FLOATS:
        return _FLOATS.new_empty(shape)
    return torch.from_numpy(_pool.take(size)[:size].reshape(shape))


def allocate_map(*shape: int) -> Tensor:
    """An uninitialized `[batch, capsules, dim, H, W]` in storage order. It is no view, so it may change in place."""
    batch, capsules, dim, height, width = shape
    size, pixel = math.prod(shape), dim * capsules
    if size < _MIN_POOLED_FLOATS:
        return _FLOATS.new_empty_strided(shape, (height * width * pixel, 1, capsules, width * pixel, pixel))
    stored = _pool.take(size)[:size].reshape(batch, height, width, dim, capsules)
    return torch.from_numpy(stored.transpose(FROM_STORAGE_ORDER))


def address_of(tensor: Tensor | None) -> int:
    """For a kernel, which would read past the end of a narrower dtype, as from a hook on saved tensors."""
    if tensor is None:
        return 0
    if tensor.dtype != torch.float32 or not tensor.is_cpu:
        raise TypeError(f"The CPU kernels take float32 on the CPU, but got {tensor.dtype} on {tensor.device}.")
    return tensor.data_ptr()


def zeros(*shape: int) -> Tensor:
    return allocate(*shape).zero_()


def in_storage_order(capsules: Tensor) -> Tensor:
    """The map itself if it lies in memory as `[batch, H, W, dim, capsules]`, or else a copy that does."""
    if capsules.permute(TO_STORAGE_ORDER).is_contiguous():
        return capsules
    return allocate_map(*capsules.shape).copy_(capsules.detach())
