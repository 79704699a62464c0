"""The Numba loops of capsule batch norm.

A map in storage order is a flat array whose capsule type repeats with a short period. Each pass
walks it in strips of several periods, beside tables of per-type values repeated to the same
length, so the loops vectorise for any number of types. An empty array stands for none.
"""

from typing import Any

import numba
import numpy as np

from capsnets.ops.cpu.threads import argument, kernel, shaped_argument

SUM_MOMENTS, NORMALISE, SUM_GRADIENTS, PROPAGATE = range(4)
TABLE_ROWS = 5
MEAN, SCALE, SHIFT, GRAD_OFFSET, GRAD_SLOPE = range(TABLE_ROWS)
_ZERO = np.float32(0)
_STRIPS_PER_SUM = 32  # summed in float32 before they join the float64 totals

_inlined = numba.njit(inline="always")


@_inlined
def _sum_moments(values: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    for k in range(len(values)):
        value = values[k] - table[MEAN, k]
        sums[0, k] += value
        sums[1, k] += value * value


@_inlined
def _normalised(value: np.float32, table: np.ndarray, k: int) -> np.float32:
    return (value - table[MEAN, k]) * table[SCALE, k] + table[SHIFT, k]


@_inlined
def _normalise(values: np.ndarray, shortcut: np.ndarray, result: np.ndarray, table: np.ndarray, relu: bool) -> None:
    for k in range(len(values)):
        value = _normalised(values[k], table, k)
        if len(shortcut):
            value += shortcut[k]
        result[k] = _ZERO if relu and value < 0 else value


@_inlined
def _gate(
    values: np.ndarray, grad: np.ndarray, output: np.ndarray, gated: np.ndarray, table: np.ndarray, relu: bool
) -> None:
    """The gradient behind the ReLU."""
    if len(output):
        for k in range(len(values)):
            passed = grad[k]
            gated[k] = _ZERO if output[k] <= 0 else passed
    else:
        for k in range(len(values)):
            passed = grad[k]
            gated[k] = _ZERO if relu & (_normalised(values[k], table, k) <= 0) else passed


@_inlined
def _sum_gradients(values: np.ndarray, gated: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    for k in range(len(values)):
        passed = gated[k]
        sums[0, k] += passed
        sums[1, k] += passed * (values[k] - table[MEAN, k])


@_inlined
def _propagate(values: np.ndarray, gated: np.ndarray, result: np.ndarray, table: np.ndarray) -> None:
    for k in range(len(values)):
        through_moments = table[GRAD_OFFSET, k] + table[GRAD_SLOPE, k] * (values[k] - table[MEAN, k])
        result[k] = table[SCALE, k] * gated[k] - through_moments


@_inlined
def _carry(sums: np.ndarray, totals: np.ndarray) -> None:
    for row in range(2):
        for k in range(totals.shape[1]):
            totals[row, k] += sums[row, k]
            sums[row, k] = 0


@kernel
def run_pass(worker: int, workers: int, arguments: Any) -> None:
    """Run a pass on one worker's strips. `extra` is the shortcut, or the output's gradient."""
    options = argument(arguments, 0, np.int64)
    which, relu = options[0], options[1] != 0
    values, extra = argument(arguments, 1, np.float32), argument(arguments, 2, np.float32)
    output, result = argument(arguments, 3, np.float32), argument(arguments, 4, np.float32)
    length = len(argument(arguments, 5, np.float32)) // TABLE_ROWS
    table = shaped_argument(arguments, 5, np.float32, (TABLE_ROWS, length))
    totals = shaped_argument(arguments, 6, np.float64, (workers, 2, length))[worker]
    scratch = shaped_argument(arguments, 7, np.float32, (workers, 3, length))[worker]
    sums, spare = scratch, scratch[2]

    strips = (len(values) + length - 1) // length
    last = strips * (worker + 1) // workers
    for index in range(strips * worker // workers, last):
        start, stop = index * length, (index + 1) * length
        own_values, own_extra, own_result = values[start:stop], extra[start:stop], result[start:stop]
        if which == SUM_MOMENTS:
            _sum_moments(own_values, table, sums)
        elif which == NORMALISE:
            _normalise(own_values, own_extra, own_result, table, relu)
        else:
            gated = own_result if which == SUM_GRADIENTS and len(result) else spare
            _gate(own_values, own_extra, output[start:stop], gated, table, relu)
            if which == SUM_GRADIENTS:
                _sum_gradients(own_values, gated, table, sums)
            else:
                _propagate(own_values, gated, own_result, table)
        if which in (SUM_MOMENTS, SUM_GRADIENTS) and (index % _STRIPS_PER_SUM == 0 or index == last - 1):
            _carry(sums, totals)
