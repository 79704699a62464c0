"""The per-pixel pass of a PT layer in Triton: normalize, activate and predict, with nothing stored between them.

Maps are contiguous `[batch, H, W, dim, capsules]`. A tile's axes are pixels, input pose, output pose and capsules.
"""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from capsnets.ops.batch_norm.gpu import Norm, load_floats, load_norm, relu
from capsnets.ops.gpu.launching import count_programs, in_groups, launch, new_floats, padded

MAX_MATRIX = 256
"""Entries of a prediction matrix, padded, that a tile can hold."""
_TILE = 8192
_MAX_COLUMNS = 16
_NO_NORM = (None, None, None, None, 0.0)


@triton.jit
def _poses(
    first_pixel: tl.tensor,
    pixels: tl.tensor,
    column: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    PADDED: tl.constexpr,
    PIXELS: tl.constexpr,
) -> Any:
    """Indices and a mask, `[pixels, pose, capsules]`."""
    pixel = first_pixel + tl.arange(0, PIXELS)[:, None, None]
    component = tl.arange(0, PADDED)[None, :, None]
    return (pixel * DIM + component) * count + column, (pixel < pixels) & (component < DIM) & (column < count)


@triton.jit
def _matrices(
    column: tl.tensor, count: tl.tensor, IN: tl.constexpr, OUT: tl.constexpr, N: tl.constexpr, M: tl.constexpr
) -> Any:
    """Indices in `[capsules, in_dim, out_dim]` and a mask, `[input pose, output pose, capsules]`."""
    n, m = tl.arange(0, N)[:, None, None], tl.arange(0, M)[None, :, None]
    return (column * IN + n) * OUT + m, (n < IN) & (m < OUT) & (column < count)


@triton.jit(do_not_specialize=["pixels", "groups"])
def _predict(
    values: tl.tensor,
    prediction: tl.tensor,
    hidden: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    pixels: tl.tensor,
    groups: tl.tensor,
    GROUP: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    N: tl.constexpr,
    M: tl.constexpr,
    COLUMNS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    count = groups * GROUP
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    entry, is_entry = _matrices(column, count, IN, OUT, N, M)
    matrices = load_floats(prediction + entry, is_entry)
    if weight is not None:
        scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < count)
    first_pixel = tl.program_id(0).to(tl.int64) * PIXELS
    while first_pixel < pixels:
        indices, mask = _poses(first_pixel, pixels, column, count, IN, N, PIXELS)
        poses = load_floats(values + indices, mask)
        if weight is not None:
            poses = relu((poses - center) * inverse_std * scale + shift)
        target, is_target = _poses(first_pixel, pixels, column, count, OUT, M, PIXELS)
        # With the factors the other way round, Triton 3.6 mistakes this for a matrix product and fails.
        tl.store(hidden + target, tl.sum(matrices[None, :, :, :] * poses[:, :, None, :], 1), is_target)
        first_pixel += tl.num_programs(0) * PIXELS


@triton.jit(do_not_specialize=["pixels", "groups"])
def _predict_backward(
    values: tl.tensor,
    prediction: tl.tensor,
    hidden_grad: tl.tensor,
    poses_grad: tl.tensor,
    prediction_grads: tl.tensor,
    sums: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    pixels: tl.tensor,
    groups: tl.tensor,
    GROUP: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    N: tl.constexpr,
    M: tl.constexpr,
    COLUMNS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    count = groups * GROUP
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    entry, is_entry = _matrices(column, count, IN, OUT, N, M)
    matrices = load_floats(prediction + entry, is_entry)
    matrices_grad = tl.zeros((PIXELS, N, M, COLUMNS), tl.float32)
    weight_grad = tl.zeros((PIXELS, N, COLUMNS), tl.float32)
    bias_grad = tl.zeros((PIXELS, N, COLUMNS), tl.float32)
    if weight is not None:
        scale, shift, center, inverse_std = load_norm(weight, bias, mean, var, eps, column, column < count)
    first_pixel = tl.program_id(0).to(tl.int64) * PIXELS
    while first_pixel < pixels:
        indices, mask = _poses(first_pixel, pixels, column, count, IN, N, PIXELS)
        target, is_target = _poses(first_pixel, pixels, column, count, OUT, M, PIXELS)
        poses = load_floats(values + indices, mask)
        upstream = load_floats(hidden_grad + target, is_target)[:, None, :, :]
        grad = tl.sum(upstream * matrices[None, :, :, :], 2)
        if weight is not None:
            standard = (poses - center) * inverse_std
            poses = relu(standard * scale + shift)
            grad = tl.where(poses > 0, grad, 0.0)
            weight_grad += grad * standard
            bias_grad += grad
        matrices_grad += poses[:, :, None, :] * upstream
        tl.store(poses_grad + indices, grad, mask)
        first_pixel += tl.num_programs(0) * PIXELS
    tl.store(prediction_grads + tl.program_id(0) * (count * IN * OUT) + entry, tl.sum(matrices_grad, 0), is_entry)
    if weight is not None:
        partial_sums = sums + tl.program_id(0) * 2 * count + column
        tl.store(partial_sums, tl.sum(tl.sum(weight_grad, 0), 0)[None, None, :], column < count)
        tl.store(partial_sums + count, tl.sum(tl.sum(bias_grad, 0), 0)[None, None, :], column < count)


def predict(values: Tensor, prediction: Tensor, norm: Norm | None) -> Tensor:
    """The hidden capsules of `values` or, given a `norm`, of its ReLU."""
    count, _, out_dim = prediction.shape
    hidden = values.new_empty(*values.shape[:3], out_dim, count)
    grid, pixels, sizes = _tiling(values, prediction)
    launch(_predict, grid, values, prediction.contiguous(), hidden, *norm or _NO_NORM, pixels, **sizes)
    return hidden


def predict_backward(hidden_grad: Tensor, values: Tensor, prediction: Tensor, norm: Norm | None) -> tuple[Tensor, ...]:
    """The gradients of the norm's output (or of `values`) and of `prediction`, and the sums that `propagate` takes."""
    grid, pixels, sizes = _tiling(values, prediction)
    grad = values.new_empty(values.shape)
    shares = new_floats(values, grid[0], *prediction.shape)
    sums = new_floats(values, grid[0], 2, len(prediction))
    operands = (prediction.contiguous(), hidden_grad.contiguous())
    launch(
        _predict_backward, grid, values, *operands, grad, shares, sums, *norm or _NO_NORM, pixels, **sizes, num_warps=8
    )
    return grad, shares.sum(0), sums


def _tiling(values: Tensor, prediction: Tensor) -> tuple[tuple[int, int], int, dict[str, int]]:
    count, in_dim, out_dim = prediction.shape
    pixels = math.prod(values.shape[:3])
    sizes = {"N": padded(in_dim), "M": padded(out_dim), "COLUMNS": min(padded(count), _MAX_COLUMNS)}
    at_once = _TILE // math.prod(sizes.values())
    across = math.ceil(count / sizes["COLUMNS"])
    down = count_programs(math.ceil(pixels / at_once), across)
    return (down, across), pixels, sizes | in_groups(count) | {"IN": in_dim, "OUT": out_dim, "PIXELS": at_once}
