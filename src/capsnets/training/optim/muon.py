"""Muon (Jordan et al., 2024) for stacks of matrices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from capsnets.ops._compat import foreach
from capsnets.ops.products import matmul

# The published quintic iteration, which drives every singular value to about 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_MANY_ROWS, _WIDE = 256, 4  # as in a class layer for thousands of classes


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is made orthogonal.

    `torch.optim.Muon` takes single matrices, but a tuning weight is one matrix per pose component.
    A group's `stacked` says whether the first axis of its weights counts matrices. The next axis
    is a matrix's rows, and all later ones are its columns.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "stacked": False})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)  # a deep network has few shapes, and each is one batch of products
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                alike[weight.shape].append(weight)
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            for weights in alike.values():
                self._update(weights, group)

    def _update(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        grads: list[Any] = [weight.grad for weight in weights]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        foreach("mul_", velocities, group["momentum"])
        foreach("add_", velocities, grads)
        directions = torch.stack(foreach("add", grads, velocities, alpha=group["momentum"]))
        updates = orthogonalize((directions.flatten(0, 1) if group["stacked"] else directions).flatten(2))
        foreach("mul_", weights, 1 - group["lr"] * group["weight_decay"])
        foreach("sub_", weights, (group["lr"] * updates).reshape(directions.shape).unbind())


def orthogonalize(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of `[count, rows, columns]`, and bring the singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    rows, columns = matrices.shape[1:]
    if rows >= _MANY_ROWS and columns >= _WIDE * rows:
        return matmul(_iterate_on_gram(matmul(matrices, matrices.mT)), matrices)
    for _ in range(_ITERATIONS):
        matrices = torch.baddbmm(matrices, _polynomial(matmul(matrices, matrices.mT)), matrices, beta=_COEFFICIENTS[0])
    return matrices


def _polynomial(gram: Tensor) -> Tensor:
    """The iteration's factor, without its constant term."""
    return torch.baddbmm(gram, gram, gram, beta=_COEFFICIENTS[1], alpha=_COEFFICIENTS[2])


def _iterate_on_gram(gram: Tensor) -> Tensor:
    """The product of all the iterations' factors, from `X @ X.mT` alone, which is far smaller than a wide `X`."""
    product = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    for _ in range(_ITERATIONS):
        factor = _polynomial(gram)
        factor.diagonal(dim1=1, dim2=2).add_(_COEFFICIENTS[0])
        product, gram = factor @ product, factor @ gram @ factor
    return product
