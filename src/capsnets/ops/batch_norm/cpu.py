"""Runs the CPU kernels of capsule batch norm on tensors. Shapes are as in `definition.py`."""

import math
from typing import Any

from torch import Tensor

from capsnets.ops.batch_norm import kernels
from capsnets.ops.cpu.memory import allocate, allocate_map, in_storage_order
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.vectors import LANES

_MIN_STRIP = 240  # long enough to hide a loop's start, and for a sum to be stored before it is next read


def moments(capsules: Tensor) -> tuple[Tensor, Tensor]:
    """Each type's mean and biased variance."""
    workers, arguments = _prepare(capsules)
    mean, var = allocate(capsules.shape[1]), allocate(capsules.shape[1])
    kernels.compile_sum_moments().run(workers, mean=mean, **arguments)
    kernels.compile_finish_moments().run(1, mean=mean, var=var, **arguments)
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
    workers, arguments = _prepare(capsules, weight=weight, bias=bias, mean=mean, var=var)
    output, added = allocate_map(*capsules.shape), None if shortcut is None else in_storage_order(shortcut)
    compiled = kernels.compile_normalize(activation, shortcut is not None)
    compiled.run(workers, output=output, shortcut=added, eps=eps, **arguments)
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
    overwrite_grad: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the shortcut (empty unless `output` is given), the input, the weight and the bias."""
    workers, arguments = _prepare(capsules, weight=weight, bias=bias, mean=mean, var=var)
    grad, gated = in_storage_order(output_grad), allocate(0) if output is None else allocate_map(*capsules.shape)
    output = None if output is None else in_storage_order(output)
    compiled = kernels.compile_sum_gradients(activation, output is not None)
    compiled.run(workers, grad=grad, output=output, gated=gated, eps=eps, **arguments)
    if output is not None:
        grad, activation = gated, None
    input_grad = grad if overwrite_grad else allocate_map(*capsules.shape)
    weight_grad, bias_grad = allocate(*weight.shape), allocate(*weight.shape)
    kernels.compile_propagate(activation, batch_moments).run(
        workers, grad=grad, input_grad=input_grad, weight_grad=weight_grad, bias_grad=bias_grad, eps=eps, **arguments
    )
    return gated, input_grad, weight_grad, bias_grad


def _prepare(capsules: Tensor, **vectors: Tensor) -> tuple[int, dict[str, Any]]:
    """How many workers to use, and what every pass reads."""
    count, size = capsules.shape[1], capsules.numel()
    period, workers = math.lcm(count, LANES), count_workers(size)
    strip = period * math.ceil(_MIN_STRIP / period)
    arguments = {"values": in_storage_order(capsules), "tables": allocate(workers, kernels.TABLE_ROWS, strip)}
    arguments |= {name: vector.contiguous() for name, vector in vectors.items()}
    return workers, {"size": size, "count": count, "strip": strip, "shares": workers, **arguments}
