"""The losses of the capsule papers.

Each takes scores `[batch, classes]` and is in float32: the mean over the batch or, with `reduction="none"`, `[batch]`.
"""

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.checks import check_choice, check_shape
from capsnets.ops.precision import widened


def margin_loss(
    activations: Tensor,
    targets: Tensor,
    present: float = 0.9,
    absent: float = 0.1,
    absent_weight: float = 0.5,
    reduction: str = "mean",
) -> Tensor:
    """`sum_j t_j relu(present - a_j)^2 + absent_weight (1 - t_j) relu(a_j - absent)^2`.

    Args:
        activations: `[batch, classes]`, from 0 to 1, such as capsule lengths.
        targets: labels `[batch]`, or `t` itself as `[batch, classes]`.
    """
    activations, wanted = widened(activations), _as_wanted("margin_loss", activations, targets)
    too_short, too_long = (present - activations).relu().square(), (activations - absent).relu().square()
    return _reduce((wanted * too_short + absent_weight * (1 - wanted) * too_long).sum(1), reduction)


def spread_loss(activations: Tensor, labels: Tensor, margin: float | Tensor = 0.9, reduction: str = "mean") -> Tensor:
    """`sum_j relu(margin - (a_true - a_j))^2` over the other classes, for `a` from 0 to 1 and labels `[batch]`."""
    check_shape("spread_loss's labels", labels, batch=None)
    activations, wanted = widened(activations), _as_wanted("spread_loss", activations, labels)
    leads = (wanted * activations).sum(1, keepdim=True) - activations
    return _reduce(((1 - wanted) * (margin - leads).relu().square()).sum(1), reduction)


def binary_cross_entropy_loss(logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    """The mean over the classes, for labels `[batch]` or targets `[batch, classes]`."""
    logits, wanted = widened(logits), _as_wanted("binary_cross_entropy_loss", logits, targets)
    return _reduce(F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(1), reduction)


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    check_choice("A loss", "reduction", reduction, ("mean", "none"))
    return losses.mean() if reduction == "mean" else losses


def _as_wanted(owner: str, scores: Tensor, targets: Tensor) -> Tensor:
    check_shape(owner, scores, batch=None, classes=None)
    batch, classes = scores.shape
    if targets.ndim == 1:
        check_shape(f"{owner}'s labels", targets, batch=batch)
        if targets.is_floating_point():
            raise ValueError(f"{owner} takes whole numbers as labels, but got {targets.dtype}.")
        return widened(scores.new_zeros(batch, classes)).scatter_(1, targets[:, None].long(), 1.0)
    check_shape(f"{owner}'s targets", targets, batch=batch, classes=classes)
    return targets.to(widened(scores).dtype)
