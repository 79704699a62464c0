"""Batched matrix products that need no compiler.

On CUDA, torch 2.14 and later give a batched outer product to Triton, which needs a C compiler. A product with any
size of 1 is such a one, or has one as a gradient. There these functions multiply elementwise, which costs no more.
"""

import math

import torch
from torch import Tensor

from capsnets.ops.dispatch import is_on_gpu
from capsnets.ops.precision import autocast


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`[..., rows, inner] @ [..., inner, columns]`."""
    if is_on_gpu(left) and 1 in (*left.shape[-2:], right.shape[-1]):
        return _sum_products(left.unsqueeze(-1) * right.unsqueeze(-3), [-2])
    return left @ right


def einsum(equation: str, left: Tensor, right: Tensor) -> Tensor:
    """`torch.einsum` of two operands that share a summed axis, with a letter for every axis and an `->`."""
    if is_on_gpu(left):
        left_axes, right_axes, result_axes = equation.replace("->", ",").split(",")
        sizes = dict(zip(left_axes + right_axes, left.shape + right.shape, strict=True))
        rows = [axis for axis in left_axes if axis not in right_axes]
        columns = [axis for axis in right_axes if axis not in left_axes]
        inner = [axis for axis in left_axes if axis not in result_axes]
        if any(math.prod([sizes[axis] for axis in axes]) == 1 for axes in (rows, inner, columns)):
            products = torch.einsum(equation + "".join(inner), left, right)
            return _sum_products(products, list(range(-len(inner), 0)))
    return torch.einsum(equation, left, right)


def _sum_products(products: Tensor, axes: list[int]) -> Tensor:
    """In the dtype that a matrix product would have."""
    return autocast(products.sum(axes).to(products.dtype))
