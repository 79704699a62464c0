"""Runs the CPU passes of capsule batch norm on tensors. Shapes are as in `definition.py`."""

import math

import numpy as np
import torch
from torch import Tensor

from capsnets.ops.batch_norm import passes
from capsnets.ops.cpu.memory import allocate, as_map, as_stored, silent_like_torch
from capsnets.ops.cpu.threads import count_workers, launch

_MIN_STRIP = 512  # values per strip: long enough to hide a loop's start, short enough for the first cache
_MIN_SHARE = 16_384  # values that make a thread worth waking
_NONE = np.empty(0, np.float32)


@silent_like_torch
def moments(capsules: Tensor) -> tuple[Tensor, Tensor]:
    """Each type's mean and biased variance."""
    values, table = as_stored(capsules), _new_table(capsules)
    table[passes.MEAN] = origin = values[0, 0, 0, 0]  # measured from a sample, a large mean cannot swamp the variance
    offset, mean_square = _run(passes.SUM_MOMENTS, values, table) / _samples(values)
    return _to_tensor(origin + offset), _to_tensor(np.maximum(mean_square - offset * offset, 0))


@silent_like_torch
def normalise(
    shortcut: Tensor | None,
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    _batch_moments: bool,
    eps: float,
    relu: bool,
) -> Tensor:
    values = as_stored(capsules)
    table, _ = _affine_table(capsules, weight, bias, mean, var, eps)
    result = allocate(*values.shape)
    _run(passes.NORMALISE, values, table, _NONE if shortcut is None else as_stored(shortcut), result=result, relu=relu)
    return as_map(result)


@silent_like_torch
def normalise_backward(
    output_grad: Tensor,
    output: Tensor | None,
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    batch_moments: bool,
    eps: float,
    relu: bool,
    overwrite_grad: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the shortcut (empty unless `output` is given), the input, the weight and the bias."""
    values, grad = as_stored(capsules), as_stored(output_grad)
    table, inverse_std = _affine_table(capsules, weight, bias, mean, var, eps)
    if output is None:
        shortcut_grad = capsules.new_empty(0)
        bias_grad, centred_sum = _run(passes.SUM_GRADIENTS, values, table, grad, relu=relu)
    else:
        gated = allocate(*values.shape)
        bias_grad, centred_sum = _run(passes.SUM_GRADIENTS, values, table, grad, as_stored(output), gated)
        shortcut_grad, grad, relu = as_map(gated), gated, False
    weight_grad = centred_sum * inverse_std
    if batch_moments:
        share = table[passes.SCALE, 0] / _samples(values)
        table[passes.GRAD_OFFSET] = share * bias_grad
        table[passes.GRAD_SLOPE] = share * weight_grad * inverse_std
    input_grad = grad if overwrite_grad else allocate(*values.shape)
    _run(passes.PROPAGATE, values, table, grad, result=input_grad, relu=relu)
    return shortcut_grad, as_map(input_grad), _to_tensor(weight_grad), _to_tensor(bias_grad)


@silent_like_torch
def scale_and_shift(weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float) -> np.ndarray:
    """The norm as `capsules * scale + shift`: `[2, capsules]`."""
    scale = weight.detach().numpy() / np.sqrt(var.numpy() + eps)
    return np.array([scale, bias.detach().numpy() - mean.numpy() * scale], np.float32)


def _new_table(capsules: Tensor) -> np.ndarray:
    """Zeros `[rows, repeats, capsules]`, where the repeats fill whole vectors."""
    count = capsules.shape[1]
    period = 32 // math.gcd(count, 32) if count < _MIN_STRIP // 8 else 1
    return np.zeros((passes.TABLE_ROWS, period * math.ceil(_MIN_STRIP / (count * period)), count), np.float32)


def _affine_table(
    capsules: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """The table that normalises `capsules`, and each type's inverse standard deviation."""
    table, inverse_std = _new_table(capsules), 1 / np.sqrt(var.numpy() + eps)
    table[passes.MEAN] = mean.numpy()
    table[passes.SCALE] = weight.detach().numpy() * inverse_std
    table[passes.SHIFT] = bias.detach().numpy()
    return table, inverse_std


def _run(
    which: int,
    values: np.ndarray,
    table: np.ndarray,
    extra: np.ndarray = _NONE,
    output: np.ndarray = _NONE,
    result: np.ndarray = _NONE,
    relu: bool = False,
) -> np.ndarray:
    """Run one pass, and return its two sums for each type: `[2, capsules]` in float64."""
    workers = count_workers() if values.size >= 2 * _MIN_SHARE else 1
    sums = np.zeros((workers, 2, *table.shape[1:]))
    options, scratch = np.array([which, relu], np.int64), np.zeros((workers, 3, *table.shape[1:]), np.float32)
    launch(passes.run_pass, workers, options, values, extra, output, result, table, sums, scratch)
    totals: np.ndarray = sums.sum((0, 2))
    return totals


def _samples(values: np.ndarray) -> int:
    return math.prod(values.shape[:-1])


def _to_tensor(vector: np.ndarray) -> Tensor:
    return torch.from_numpy(vector.astype(np.float32))
