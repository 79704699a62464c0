"""A PT layer's two weights as the filters of one convolution on a GPU, and their gradients from the filters'."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsnets.ops.batch_norm.gpu import load_floats
from capsnets.ops.gpu.launching import launch, padded
from capsnets.ops.pt.definition import dense_weight

_TILE = 4096
_COLUMNS = 8


@triton.jit(do_not_specialize=["rows", "taps", "count"])
def _split_gradient(
    filters_grad: tl.tensor,
    prediction: tl.tensor,
    tuning: tl.tensor,
    prediction_grad: tl.tensor,
    tuning_grad: tl.tensor,
    rows: tl.tensor,
    taps: tl.tensor,
    count: tl.tensor,
    IN: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program takes one output component and some input capsules. A row is a tap of an output capsule."""
    m = tl.program_id(0).to(tl.int64)
    n = tl.arange(0, N)[None, :, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    entry, is_entry = (column * IN + n) * tl.num_programs(0) + m, (n < IN) & (column < count)
    factors = load_floats(prediction + entry, is_entry)
    total = tl.zeros((ROWS, N, COLUMNS), tl.float32)
    first_row = m * rows
    while first_row < (m + 1) * rows:
        row = first_row + tl.arange(0, ROWS)[:, None, None]
        tap, is_tap = (row // taps * count + column) * taps + row % taps, (row < (m + 1) * rows) & (column < count)
        grad = load_floats(filters_grad + (row * IN + n) * count + column, is_tap & is_entry)
        tl.store(tuning_grad + tap, tl.sum(grad * factors, 1, keep_dims=True), is_tap)
        total += grad * load_floats(tuning + tap, is_tap)
        first_row += ROWS
    tl.store(prediction_grad + entry, tl.sum(total, 0, keep_dims=True), is_entry)


def dense_filters(prediction: Tensor, tuning: Tensor, dtype: torch.dtype) -> Tensor:
    """`dense_weight` as channels-last `[out channels, in channels, kernel_height, kernel_width]`, in one launch."""
    count, in_dim, _ = prediction.shape
    filters = tuning.new_empty(*tuning.shape[:2], *tuning.shape[3:], in_dim, count, dtype=dtype)
    dense_weight(prediction.detach(), tuning.detach(), out=filters.permute(0, 1, 4, 5, 2, 3))
    return filters.flatten(4).flatten(0, 1).permute(0, 3, 1, 2)


def dense_filters_backward(filters_grad: Tensor, prediction: Tensor, tuning: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `prediction` and of `tuning`, both contiguous."""
    count, in_dim, out_dim = prediction.shape
    taps = math.prod(tuning.shape[3:])
    grads = prediction.new_empty(prediction.shape), tuning.new_empty(tuning.shape)
    operands = filters_grad.permute(0, 2, 3, 1).contiguous(), prediction.contiguous(), tuning.contiguous()
    constants: dict[str, Any] = {"N": padded(in_dim), "ROWS": _TILE // (padded(in_dim) * _COLUMNS), "COLUMNS": _COLUMNS}
    grid = out_dim, math.ceil(count / _COLUMNS)
    launch(
        _split_gradient,
        grid,
        *operands,
        *grads,
        tuning.shape[1] * taps,
        taps,
        count,
        IN=in_dim,
        **constants,
        num_warps=8,
    )
    return grads
