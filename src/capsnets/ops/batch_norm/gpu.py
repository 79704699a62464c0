"""The Triton kernels of capsule batch norm. A map is read as `[rows, capsules]`, which is how it lies in memory."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from capsnets.ops.gpu.launching import divide_tiles, launch, new_floats, padded
from capsnets.ops.layout import new_capsule_map, to_storage_order

_TILE = 2048
_MAX_COLUMNS = 64


@triton.jit
def _tile(
    step: tl.tensor,
    rows: tl.tensor,
    COUNT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> Any:
    row = (tl.program_id(0).to(tl.int64) * STEPS + step) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return row * COUNT + column, (row < rows) & (column < COUNT)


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


@triton.jit
def _sum_moments(
    values: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    COUNT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    origin = load_floats(values + column, column < COUNT)  # from a sample, a large mean cannot swamp the variance
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(STEPS):
        indices, mask = _tile(step, rows, COUNT, ROWS, COLUMNS, STEPS)
        offset = tl.where(mask, load_floats(values + indices, mask) - origin[None, :], 0.0)
        total += offset
        squares += offset * offset
    partial_sums = sums + tl.program_id(0) * 2 * COUNT + column
    tl.store(partial_sums, tl.sum(total, 0) / rows, column < COUNT)
    tl.store(partial_sums + COUNT, tl.sum(squares, 0) / rows, column < COUNT)


@triton.jit
def _finish_moments(
    values: tl.tensor,
    sums: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    programs: tl.tensor,
    COUNT: tl.constexpr,
    PROGRAMS: tl.constexpr,
) -> None:
    column = tl.program_id(0)
    program = tl.arange(0, PROGRAMS)
    partial_sums = sums + program * 2 * COUNT + column
    offset = tl.sum(load_floats(partial_sums, program < programs))
    square = tl.sum(load_floats(partial_sums + COUNT, program < programs))
    tl.store(mean + column, tl.load(values + column).to(tl.float32) + offset)
    tl.store(var + column, relu(square - offset * offset))


@triton.jit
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
    RELU: tl.constexpr,
    COUNT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < COUNT)
    for step in range(STEPS):
        indices, mask = _tile(step, rows, COUNT, ROWS, COLUMNS, STEPS)
        result = (load_floats(values + indices, mask) - center) * inverse_std * scale + shift
        if shortcut is not None:
            result += load_floats(shortcut + indices, mask)
        if RELU:
            result = relu(result)
        tl.store(output + indices, result, mask)


@triton.jit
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
    RELU: tl.constexpr,
    COUNT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < COUNT)
    weight_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    bias_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(STEPS):
        indices, mask = _tile(step, rows, COUNT, ROWS, COLUMNS, STEPS)
        standard = (load_floats(values + indices, mask) - center) * inverse_std
        grad = load_floats(output_grad + indices, mask)
        if output is not None:
            grad = tl.where(load_floats(output + indices, mask) > 0, grad, 0.0)
            tl.store(gated + indices, grad, mask)
        elif RELU:
            grad = tl.where(standard * scale + shift > 0, grad, 0.0)
        weight_grad += grad * standard
        bias_grad += grad
    partial_sums = sums + tl.program_id(0) * 2 * COUNT + column
    tl.store(partial_sums, tl.sum(weight_grad, 0)[None, :], column < COUNT)
    tl.store(partial_sums + COUNT, tl.sum(bias_grad, 0)[None, :], column < COUNT)


@triton.jit
def _propagate(
    values: tl.tensor,
    output_grad: tl.tensor,
    input_grad: tl.tensor,
    totals: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    RELU: tl.constexpr,
    COUNT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < COUNT)
    if totals is not None:  # the moments are the batch's own
        slope = load_floats(totals + column, column < COUNT) / rows
        offset = load_floats(totals + COUNT + column, column < COUNT) / rows
    for step in range(STEPS):
        indices, mask = _tile(step, rows, COUNT, ROWS, COLUMNS, STEPS)
        standard = (load_floats(values + indices, mask) - center) * inverse_std
        grad = load_floats(output_grad + indices, mask)
        if RELU:
            grad = tl.where(standard * scale + shift > 0, grad, 0.0)
        if totals is not None:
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
    launch(_finish_moments, (count,), values, sums, mean, var, grid[0], COUNT=count, PROGRAMS=padded(grid[0], 2))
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
    totals = sums.sum(0)
    grid, rows, sizes = _tiling(capsules)
    launch(
        _propagate,
        grid,
        stored(capsules),
        grad,
        input_grad,
        totals if batch_moments else None,
        *norm,
        rows,
        RELU=relu,
        **sizes,
    )
    return input_grad, totals[0].clone(), totals[1].clone()


def _tiling(capsules: Tensor) -> tuple[tuple[int, int], int, dict[str, int]]:
    count = capsules.shape[1]
    rows = capsules.numel() // count
    columns = min(padded(count), _MAX_COLUMNS)
    across = math.ceil(count / columns)
    down, steps = divide_tiles(math.ceil(rows * columns / _TILE), across)
    return (down, across), rows, {"COUNT": count, "ROWS": _TILE // columns, "COLUMNS": columns, "STEPS": steps}
