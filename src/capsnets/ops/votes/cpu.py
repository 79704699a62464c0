"""Runs the CPU kernels of a pass over the votes. Shapes are as in `definition.py`."""

import math
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.cpu.jit import whole_vectors
from capsnets.ops.cpu.memory import allocate, zeros
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.votes.kernels import Pass, compile_backward, compile_forward
from capsnets.ops.votes.operator import OPTIONAL_OPERANDS, SUMMED_OVER_CHILDREN, output_shape

# Samples at a time: enough to pay for fetching a child's weights, which are small for matrix poses.
_VECTOR_BLOCK, _MATRIX_BLOCK = 16, 2


def vote_pass(children: Tensor, weight: Tensor, *others: Any) -> Tensor:
    *operands, result, leaky = others
    shape, workers, arrays = _prepare(children, weight, operands, result, leaky)
    sizes = output_shape(children, weight, *others)
    if result == "sums":
        output = zeros(workers if shape.splits_children else 1, *sizes[:2], whole_vectors(shape.parents))
    else:
        output = allocate(*sizes[:2], 2 if result == "evidence" else whole_vectors(shape.parents))
    compile_forward(shape).run(workers, output=output, **arrays)
    if result == "evidence":
        top, denominator = output.unbind(2)
        return top + denominator.log()
    return _unpadded(output, sizes)


def vote_pass_backward(
    output_grad: Tensor,
    children_grad: Tensor,
    weight_grad: Tensor | None,
    children: Tensor,
    weight: Tensor,
    *others: Any,
) -> tuple[Tensor, ...]:
    """Adds to the contiguous `children_grad` and `weight_grad`. Returns the other gradients, empty for `None`."""
    *operands, result, leaky = others
    shape, workers, arrays = _prepare(children, weight, operands, result, leaky)
    shares = workers if shape.splits_children else 1
    grads = {
        name: zeros(shares, *arrays[name].shape) if name in SUMMED_OVER_CHILDREN else allocate(*arrays[name].shape)
        for name in shape.operands
    }
    adds_up = weight_grad is not None and workers > 1 and not shape.splits_children
    weight_grads = zeros(workers, *weight.shape) if adds_up else None
    compile_backward(shape, weight_grad is not None).run(
        workers,
        output_grad=output_grad.contiguous() if result == "evidence" else _padded(output_grad),
        children_grad=children_grad,
        weight_grad=weight_grads if adds_up else weight_grad,
        **{f"{name}_grad": grad for name, grad in grads.items()},
        **arrays,
    )
    if weight_grad is not None and weight_grads is not None:
        weight_grad += weight_grads.sum(0)
    return tuple(
        allocate(0) if operand is None else _unpadded(grads[name], operand.shape)
        for name, operand in zip(OPTIONAL_OPERANDS, operands, strict=True)
    )


def zero_gradient(like: Tensor) -> Tensor:
    """From the pool, since faulting in fresh pages can cost as much as a pass."""
    return zeros(*like.shape)


def _prepare(
    children: Tensor, weight: Tensor, operands: list[Tensor | None], result: str, leaky: bool
) -> tuple[Pass, int, dict[str, Any]]:
    """What to compile, how many workers to use, and what both kernels read."""
    samples, count, dim = children.shape
    _, in_columns, out_columns, parents = weight.shape
    rows = dim // in_columns
    given = {name: tensor for name, tensor in zip(OPTIONAL_OPERANDS, operands, strict=True) if tensor is not None}
    splits_children = count * in_columns >= samples * rows  # whichever leaves each worker less to keep
    workers = min(count_workers(samples * rows * weight.numel() / in_columns), count if splits_children else samples)
    block = min(_VECTOR_BLOCK if rows == 1 else _MATRIX_BLOCK, 4 ** math.ceil(math.log(samples, 4)))
    shape = Pass(rows, in_columns, out_columns, parents, tuple(given), result, leaky, block, splits_children)
    arrays = {name: tensor.contiguous() if name == "mass" else _padded(tensor) for name, tensor in given.items()}
    return (
        shape,
        workers,
        {
            "samples": samples,
            "count": count,
            "children": children.contiguous(),
            "weight": weight.contiguous(),
            **arrays,
        },
    )


def _padded(tensor: Tensor) -> Tensor:
    spare = whole_vectors(tensor.shape[-1]) - tensor.shape[-1]
    return (F.pad(tensor, (0, spare)) if spare else tensor).contiguous()


def _unpadded(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Without the padding, and summed over the workers if each had its own."""
    tensor = tensor.narrow(-1, 0, shape[-1])
    return tensor.sum(0) if tensor.ndim > len(shape) else tensor.contiguous()
