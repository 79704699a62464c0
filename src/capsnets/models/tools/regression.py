"""Fitting a PT layer to given outputs, by alternating least squares."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.nn.drop_in import DropIn

PULL = 0.05
"""How strongly the fit is drawn to the old weights, beside the inputs' mean square. It checks overfitting."""
_ROUNDS = 4


class Moments(NamedTuple):
    """Sums over the rows `x` that a weight matrix multiplies, and the rows `y` that it should give."""

    inputs: Tensor
    """`x^T x`, `[inputs, inputs]`."""
    cross: Tensor
    """`y^T x`, `[outputs, inputs]`."""
    outputs: Tensor
    """The sum of the squares of `y`, `[]`."""

    def share_kept(self, weight: Tensor) -> float:
        """1 less the squared error of `weight` `[outputs, ...]`, as a share of the outputs' squared norm."""
        matrix = weight.flatten(1).to(self.cross.dtype)
        kept = (matrix * (2 * self.cross - matrix @ self.inputs)).sum()
        return (kept / self.outputs).item() if self.outputs else 1.0


@torch.no_grad()
def fit_to_moments(new: DropIn, weight: Tensor, moments: Moments) -> None:
    """Lower the squared error of the outputs of `new`, which has been fitted to the old `weight` already.

    Each output component has weights of its own. Its tuning weights are linear given its prediction weights, and the
    other way round, so the two are solved for in turn.
    """
    layer = new.layer
    capsules, dim, out_dim = layer.in_capsules, layer.in_dim, layer.out_dim
    pull = PULL * moments.inputs.diagonal().mean()
    # From here on, an input has two axes: its pose component, and its capsule and tap together.
    order = torch.arange(weight[0].numel(), device=weight.device).view(capsules, dim, -1).transpose(0, 1).flatten()
    inputs = moments.inputs[order[:, None], order]
    inputs.diagonal().add_(pull)
    inputs = inputs.view(dim, -1, dim, len(order) // dim)
    cross = (moments.cross + pull * weight.flatten(1))[:, order].view(layer.out_capsules, out_dim, dim, -1)

    predictions = layer.prediction_weight.view(capsules, dim, out_dim)
    for component in range(out_dim):
        prediction = predictions[..., component].T.to(inputs.dtype)
        tuning = _solve_tuning(inputs, cross[:, component], prediction)
        for _ in range(_ROUNDS):
            prediction = _solve_prediction(inputs, cross[:, component], tuning, prediction)
            tuning = _solve_tuning(inputs, cross[:, component], prediction)
        predictions[..., component] = prediction.T
        layer.tuning_weight[component] = tuning.reshape(layer.tuning_weight.shape[1:])


def _solve_tuning(inputs: Tensor, cross: Tensor, prediction: Tensor) -> Tensor:
    """The best `[out_capsules, capsules * taps]`, given `prediction` `[dim, capsules]`."""
    by_tap = prediction.repeat_interleave(inputs.shape[1] // prediction.shape[1], dim=1)
    half = torch.zeros_like(inputs[0])
    for rows, factors in zip(inputs, by_tap, strict=True):
        half.addcmul_(rows, factors[:, None, None])
    return torch.linalg.solve(half.mul_(by_tap).sum(1), (cross * by_tap).sum(1).T).T


def _solve_prediction(inputs: Tensor, cross: Tensor, tuning: Tensor, previous: Tensor) -> Tensor:
    """The best `[dim, capsules]` given `tuning`, with each capsule's scaled to length 1."""
    dim, capsules = previous.shape
    products = (tuning.T @ tuning).unsqueeze(1)
    blocks = [(rows * products).view(capsules, -1, dim * len(products)).sum(1) for rows in inputs]
    system = torch.cat(blocks).view(dim * capsules, dim * capsules, -1).sum(2)
    target = (cross * tuning.unsqueeze(1)).sum(0).view(dim * capsules, -1).sum(1)
    # A capsule whose tuning weights are all zero keeps its prediction.
    damping = (1e-6 * system.diagonal().mean()).clamp(min=1e-20)
    system.diagonal().add_(damping)
    return F.normalize(torch.linalg.solve(system, target + damping * previous.flatten()).view(dim, capsules), dim=0)
