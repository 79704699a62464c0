"""The Triton kernels of capsule batch norm. A map is read as `[rows, capsules]`, which is how it lies in memory."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from capsnets.ops.gpu.launching import count_programs, in_groups, launch, new_floats, padded
from capsnets.ops.layout import new_capsule_map, to_storage_order

_TILE = 2048
_MAX_COLUMNS = 64
_LEAST_SUMS = 1024  # so that one compiled kernel adds up those of any map


@triton.jit
def _tile(first_row: tl.tensor, rows: tl.tensor, column: tl.tensor, count: tl.tensor, ROWS: tl.constexpr) -> Any:
    row = first_row + tl.arange(0, ROWS)[:, None]
    return row * count + column, (row < rows) & (column < count)


@triton.jit
def load_floats(pointer: tl.tensor, mask: tl.tensor) -> Any:
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def load_norm(
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
) -> Any:
    """The weight, the bias, the mean and the inverse deviation of some capsule types."""
    inverse_std = 1 / tl.sqrt(tl.load(var + column, mask, 1.0).to(tl.float32) + eps)
    return (
        load_floats(weight + column, mask),
        load_floats(bias + column, mask),
        load_floats(mean + column, mask),
        inverse_std,
    )


@triton.jit
def relu(values: tl.tensor) -> Any:
    """NaN stays NaN."""
    return tl.where(values < 0, 0.0, values)


@triton.jit(do_not_specialize=["rows", "groups"])
def _sum_moments(
    values: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    groups: tl.tensor,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count = groups * GROUP
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    origin = load_floats(values + column, column < count)  # from a sample, a large mean cannot swamp the variance
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    while first_row < rows:
        indices, mask = _tile(first_row, rows, column, count, ROWS)
        first_row += tl.num_programs(0) * ROWS
        offset = tl.where(mask, load_floats(values + indices, mask) - origin, 0.0)
        total += offset
        squares += offset * offset
    partial_sums = sums + tl.program_id(0) * 2 * count + column
    tl.store(partial_sums, tl.sum(total, 0)[None, :] / rows, column < count)
    tl.store(partial_sums + count, tl.sum(squares, 0)[None, :] / rows, column < count)


@triton.jit
def _totals(sums: tl.tensor, programs: tl.tensor, PROGRAMS: tl.constexpr) -> Any:
    """Both totals of this program's capsule type, from `sums` `[programs, 2, capsules]`."""
    program = tl.arange(0, PROGRAMS)
    first = sums + program * 2 * tl.num_programs(0) + tl.program_id(0)
    second = first + tl.num_programs(0)
    return tl.sum(load_floats(first, program < programs)), tl.sum(load_floats(second, program < programs))


@triton.jit(do_not_specialize=["programs"])
def _finish_moments(
    values: tl.tensor, sums: tl.tensor, mean: tl.tensor, var: tl.tensor, programs: tl.tensor, PROGRAMS: tl.constexpr
) -> None:
    column = tl.program_id(0)
    offset, square = _totals(sums, programs, PROGRAMS)
    tl.store(mean + column, tl.load(values + column).to(tl.float32) + offset)
    tl.store(var + column, relu(square - offset * offset))


@triton.jit(do_not_specialize=["programs"])
def _finish_gradients(
    sums: tl.tensor, weight_grad: tl.tensor, bias_grad: tl.tensor, programs: tl.tensor, PROGRAMS: tl.constexpr
) -> None:
    weight_total, bias_total = _totals(sums, programs, PROGRAMS)
    tl.store(weight_grad + tl.program_id(0), weight_total)
    tl.store(bias_grad + tl.program_id(0), bias_total)


@triton.jit(do_not_specialize=["rows", "groups"])
def _normalize(
    values: tl.tensor,
    shortcut: tl.tensor,
    output: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    groups: tl.tensor,
    RELU: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count = groups * GROUP
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < count)
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    while first_row < rows:
        indices, mask = _tile(first_row, rows, column, count, ROWS)
        first_row += tl.num_programs(0) * ROWS
        result = (load_floats(values + indices, mask) - center) * inverse_std * scale + shift
        if shortcut is not None:
            result += load_floats(shortcut + indices, mask)
        if RELU:
            result = relu(result)
        tl.store(output + indices, result, mask)


@triton.jit(do_not_specialize=["rows", "groups"])
def _sum_gradients(
    values: tl.tensor,
    output_grad: tl.tensor,
    output: tl.tensor,
    gated: tl.tensor,
    sums: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    groups: tl.tensor,
    RELU: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count = groups * GROUP
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < count)
    weight_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    bias_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    while first_row < rows:
        indices, mask = _tile(first_row, rows, column, count, ROWS)
        first_row += tl.num_programs(0) * ROWS
        standard = (load_floats(values + indices, mask) - center) * inverse_std
        grad = load_floats(output_grad + indices, mask)
        if output is not None:
            grad = tl.where(load_floats(output + indices, mask) > 0, grad, 0.0)
            tl.store(gated + indices, grad, mask)
        elif RELU:
            grad = tl.where(standard * scale + shift > 0, grad, 0.0)
        weight_grad += grad * standard
        bias_grad += grad
    partial_sums = sums + tl.program_id(0) * 2 * count + column
    tl.store(partial_sums, tl.sum(weight_grad, 0)[None, :], column < count)
    tl.store(partial_sums + count, tl.sum(bias_grad, 0)[None, :], column < count)


@triton.jit(do_not_specialize=["rows", "groups"])
def _propagate(
    values: tl.tensor,
    output_grad: tl.tensor,
    input_grad: tl.tensor,
    weight_grad: tl.tensor,
    bias_grad: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    groups: tl.tensor,
    RELU: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count = groups * GROUP
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < count)
    if weight_grad is not None:  # the moments are the batch's own
        slope = load_floats(weight_grad + column, column < count) / rows
        offset = load_floats(bias_grad + column, column < count) / rows
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    while first_row < rows:
        indices, mask = _tile(first_row, rows, column, count, ROWS)
        first_row += tl.num_programs(0) * ROWS
        standard = (load_floats(values + indices, mask) - center) * inverse_std
        grad = load_floats(output_grad + indices, mask)
        if RELU:
            grad = tl.where(standard * scale + shift > 0, grad, 0.0)
        if weight_grad is not None:
            grad -= offset + slope * standard
        tl.store(input_grad + indices, grad * (scale * inverse_std), mask)


Norm = tuple[Tensor, Tensor, Tensor, Tensor, float]
"""The weight, the bias, the mean, the variance and eps."""


def as_norm(weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float) -> Norm:
    return weight.contiguous(), bias.contiguous(), mean.contiguous(), var.contiguous(), eps


def stored(capsules: Tensor) -> Tensor:
    """`[batch, capsules, dim, H, W]` -> contiguous `[batch, H, W, dim, capsules]`; copies only if it must."""
    return to_storage_order(capsules).contiguous()


def moments(capsules: Tensor) -> tuple[Tensor, Tensor]:
    values = stored(capsules)
    grid, rows, sizes = _tiling(capsules)
    count = capsules.shape[1]
    sums = new_floats(values, grid[0], 2, count)
    mean = new_floats(values, count)
    var = new_floats(values, count)
    launch(_sum_moments, grid, values, sums, rows, **sizes)
    launch(_finish_moments, (count,), values, sums, mean, var, grid[0], PROGRAMS=padded(grid[0], _LEAST_SUMS))
    return mean, var


def normalize(
    shortcut: Tensor | None,
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    _batch_moments: bool,
    eps: float,
    activation: str | None,
) -> Tensor:
    output = new_capsule_map(capsules, capsules.shape)
    grid, rows, sizes = _tiling(capsules)
    added = None if shortcut is None else stored(shortcut)
    norm = as_norm(weight, bias, mean, var, eps)
    launch(_normalize, grid, stored(capsules), added, output, *norm, rows, RELU=activation == "relu", **sizes)
    return output


def normalize_backward(
    output_grad: Tensor,
    output: Tensor | None,
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    batch_moments: bool,
    eps: float,
    activation: str | None,
) -> tuple[Tensor, ...]:
    """The gradients of the shortcut (empty unless `output` is given), the input, the weight and the bias."""
    norm = as_norm(weight, bias, mean, var, eps)
    grid, rows, sizes = _tiling(capsules)
    gated = None if output is None else new_capsule_map(capsules, capsules.shape)
    relu = activation == "relu"
    values = stored(capsules)
    grad = stored(output_grad)
    sums = new_floats(capsules, grid[0], 2, capsules.shape[1])
    launch(
        _sum_gradients,
        grid,
        values,
        grad,
        None if output is None else stored(output),
        gated,
        sums,
        *norm,
        rows,
        RELU=relu,
        **sizes,
    )
    if gated is None:
        return capsules.new_empty(0), *propagate(grad, capsules, sums, norm, batch_moments, relu)
    return gated, *propagate(stored(gated), capsules, sums, norm, batch_moments, relu=False)


def propagate(
    grad: Tensor, capsules: Tensor, sums: Tensor, norm: Norm, batch_moments: bool, relu: bool
) -> tuple[Tensor, ...]:
    """The gradients of the input, the weight and the bias, from the stored `grad` and the programs' `sums`."""
    input_grad = new_capsule_map(capsules, capsules.shape)
    count = capsules.shape[1]
    totals = new_floats(sums, count), new_floats(sums, count)
    launch(_finish_gradients, (count,), sums, *totals, len(sums), PROGRAMS=padded(len(sums), _LEAST_SUMS))
    grid, rows, sizes = _tiling(capsules)
    launch(
        _propagate,
        grid,
        stored(capsules),
        grad,
        input_grad,
        *(totals if batch_moments else (None, None)),
        *norm,
        rows,
        RELU=relu,
        **sizes,
    )
    return input_grad, *totals


def _tiling(capsules: Tensor) -> tuple[tuple[int, int], int, dict[str, int]]:
    count = capsules.shape[1]
    rows = capsules.numel() // count
    columns = min(padded(count), _MAX_COLUMNS)
    across = math.ceil(count / columns)
    down = count_programs(math.ceil(rows * columns / _TILE), across)
    return (down, across), rows, in_groups(count) | {"ROWS": _TILE // columns, "COLUMNS": columns}
