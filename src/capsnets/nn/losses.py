"""The losses of the capsule papers. Each takes scores `[batch, classes]` and is a mean over the batch, in float32."""

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.checks import check_shape
from capsnets.ops.precision import widened


def margin_loss(
    activations: Tensor, targets: Tensor, present: float = 0.9, absent: float = 0.1, absent_weight: float = 0.5
) -> Tensor:
    """`sum_j t_j relu(present - a_j)^2 + absent_weight (1 - t_j) relu(a_j - absent)^2`.

    Args:
        activations: `[batch, classes]`, from 0 to 1, such as capsule lengths.
        targets: labels `[batch]`, or `t` itself as `[batch, classes]`.
    """
    activations, wanted = widened(activations), _as_wanted("margin_loss", activations, targets)
    too_short, too_long = (present - activations).relu().square(), (activations - absent).relu().square()
    return (wanted * too_short + absent_weight * (1 - wanted) * too_long).sum(1).mean()


def spread_loss(activations: Tensor, labels: Tensor, margin: float | Tensor = 0.9) -> Tensor:
    """`sum_j relu(margin - (a_true - a_j))^2` over the other classes, for `a` from 0 to 1 and labels `[batch]`."""
    check_shape("spread_loss's labels", labels, batch=None)
    activations, wanted = widened(activations), _as_wanted("spread_loss", activations, labels)
    leads = (wanted * activations).sum(1, keepdim=True) - activations
    return ((1 - wanted) * (margin - leads).relu().square()).sum(1).mean()


def binary_cross_entropy_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over the classes, for labels `[batch]` or targets `[batch, classes]`."""
    logits = widened(logits)
    return F.binary_cross_entropy_with_logits(logits, _as_wanted("binary_cross_entropy_loss", logits, targets))


def _as_wanted(owner: str, scores: Tensor, targets: Tensor) -> Tensor:
    check_shape(owner, scores, batch=None, classes=None)
    batch, classes = scores.shape
    if targets.ndim == 1:
        check_shape(f"{owner}'s labels", targets, batch=batch)
        return widened(scores.new_zeros(batch, classes)).scatter_(1, targets[:, None], 1.0)
    check_shape(f"{owner}'s targets", targets, batch=batch, classes=classes)
    return targets.to(widened(scores).dtype)
