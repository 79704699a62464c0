"""Muon (Jordan et al., 2024) for stacks of matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# The published quintic iteration, which drives every singular value to about 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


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
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                velocity = self.state[weight]["velocity"].mul_(group["momentum"]).add_(weight.grad)
                direction = weight.grad.add(velocity, alpha=group["momentum"])
                update = orthogonalise((direction if group["stacked"] else direction[None]).flatten(2))
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    update.reshape(weight.shape), alpha=group["lr"]
                )


def orthogonalise(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of `[count, rows, columns]`, and bring the singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    first, third, fifth = _COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=first)
    return matrices
