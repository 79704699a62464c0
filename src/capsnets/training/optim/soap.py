"""SOAP (Vyas et al., 2024) for stacks of matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from capsnets.ops.products import matmul

_SQUARES_DECAY, _EPSILON = 0.97, 1e-9
_STEPS_PER_BASIS, _EARLY_STEPS = 40, (5, 15)
_MAX_ROTATED = 320  # a longer axis keeps its own basis, since finding another costs its cube


class Soap(torch.optim.Optimizer):
    """AdamW in the eigenbases of the covariances of the gradient's rows and of its columns.

    A capsule norm leaves each pose component its own mean and scale, which makes the weights ill-conditioned for
    other optimizers. A group's `stacked` is as in `Muon`.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "stacked": False})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                grad = (weight.grad if group["stacked"] else weight.grad.unsqueeze(0)).flatten(2)
                update = _direction(self.state[weight], grad, group["momentum"])
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape_as(weight), alpha=group["lr"])


def _direction(state: dict[str, Any], grad: Tensor, momentum: float) -> Tensor:
    """Take in a gradient `[count, rows, columns]`."""
    if not state:
        state |= {"steps": 0, "mean": torch.zeros_like(grad), "squares": torch.zeros_like(grad)}
    steps = state["steps"] = state["steps"] + 1
    for side, vectors in (("rows", grad), ("columns", grad.mT)):
        count, size, _ = vectors.shape
        if size > _MAX_ROTATED:
            continue
        if steps == 1:
            state[f"{side}_covariance"] = grad.new_zeros(count, size, size)
        covariance = state[f"{side}_covariance"].baddbmm_(vectors, vectors.mT, beta=_SQUARES_DECAY)
        if steps % _STEPS_PER_BASIS == 1 or steps in _EARLY_STEPS:
            state[side] = _eigenvectors(covariance)

    def rotate(matrices: Tensor, back: bool = False) -> Tensor:
        if "rows" in state:
            matrices = matmul(state["rows"] if back else state["rows"].mT, matrices)
        if "columns" in state:
            matrices = matmul(matrices, state["columns"].mT if back else state["columns"])
        return matrices

    mean = state["mean"].lerp_(grad, 1 - momentum) / (1 - momentum**steps)
    squares = state["squares"].lerp_(rotate(grad).square(), 1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY**steps)
    return rotate(rotate(mean) / (squares.sqrt() + _EPSILON), back=True)


def _eigenvectors(covariance: Tensor) -> Tensor:
    """On the CPU, since not every device has float64, and float32 can fail to converge on unused capsules' values."""
    finite = covariance.cpu().double().nan_to_num(0, 0, 0)  # the loop reports what is not finite
    return torch.linalg.eigh(finite).eigenvectors.to(covariance.dtype).to(covariance.device)
