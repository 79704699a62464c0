"""The losses of the capsule papers. Each takes scores `[batch, classes]`, and computes in float32 at least."""

from typing import Literal, get_args

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.checks import check_choice, check_shape
from capsnets.ops.precision import widened

Reduction = Literal["mean", "sum", "none"]


def margin_loss(
    activations: Tensor,
    targets: Tensor,
    present: float = 0.9,
    absent: float = 0.1,
    absent_weight: float = 0.5,
    reduction: Reduction = "mean",
) -> Tensor:
    """Asks the capsules of present classes to be long, and all others to be short.

    For activations `a` and targets `t`, it is
    `sum_j t_j relu(present - a_j)^2 + absent_weight (1 - t_j) relu(a_j - absent)^2`.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Args:
        activations: The scores from 0 to 1, such as the lengths of the class capsules.
        targets: The labels, or for each class a number that is 1 where it is present.
        present: The activation above which a present class costs nothing.
        absent: The activation below which an absent class costs nothing.
        absent_weight: The weight of the absent classes.
        reduction: "mean" or "sum" over the batch, or "none" for each sample's loss.

    Shape:
        - Input: activations `[batch, classes]`, and labels `[batch]` or targets `[batch, classes]`.
        - Output: a scalar, or `[batch]` with `reduction="none"`.

    Example:
        >>> losses = nn.margin_loss(torch.rand(3, 5), torch.tensor([4, 0, 2]), reduction="none")
        >>> losses.shape
        torch.Size([3])
    """
    is_present = _multi_hot("margin_loss", activations, targets)
    activations = widened(activations)
    too_short = (present - activations).relu().square()
    too_long = (activations - absent).relu().square()
    return _reduce((is_present * too_short + absent_weight * (1 - is_present) * too_long).sum(1), reduction)


def spread_loss(
    activations: Tensor, labels: Tensor, margin: float | Tensor = 0.9, reduction: Reduction = "mean"
) -> Tensor:
    """Asks the true class to lead every other class by a margin.

    For activations `a`, it is `sum_j relu(margin - (a_true - a_j))^2` over the other classes.

    Paper: Matrix Capsules with EM Routing (Hinton et al., 2018), https://openreview.net/forum?id=HJWLfGWRb

    Args:
        activations: The scores from 0 to 1.
        labels: The index of each sample's class.
        margin: The lead beyond which a class costs nothing.
        reduction: "mean" or "sum" over the batch, or "none" for each sample's loss.

    Shape:
        - Input: activations `[batch, classes]` and labels `[batch]`.
        - Output: a scalar, or `[batch]` with `reduction="none"`.

    Example:
        >>> losses = nn.spread_loss(torch.rand(3, 5), torch.tensor([4, 0, 2]), reduction="none")
        >>> losses.shape
        torch.Size([3])
    """
    check_shape("spread_loss's labels", labels, batch=None)
    is_present = _multi_hot("spread_loss", activations, labels)
    activations = widened(activations)
    leads = (is_present * activations).sum(1, keepdim=True) - activations
    return _reduce(((1 - is_present) * (margin - leads).relu().square()).sum(1), reduction)


def binary_cross_entropy_loss(logits: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Treats each class as a yes-or-no question, and takes the mean of their cross-entropies.

    It is used in Capsules with Inverted Dot-Product Attention Routing (Tsai et al., 2020):
    https://arxiv.org/abs/2002.04764

    Args:
        logits: The scores before a sigmoid.
        targets: The labels, or for each class a number that is 1 where it is present.
        reduction: "mean" or "sum" over the batch, or "none" for each sample's loss.

    Shape:
        - Input: logits `[batch, classes]`, and labels `[batch]` or targets `[batch, classes]`.
        - Output: a scalar, or `[batch]` with `reduction="none"`.

    Example:
        >>> losses = nn.binary_cross_entropy_loss(torch.randn(3, 5), torch.tensor([4, 0, 2]), reduction="none")
        >>> losses.shape
        torch.Size([3])
    """
    is_present = _multi_hot("binary_cross_entropy_loss", logits, targets)
    logits = widened(logits)
    return _reduce(F.binary_cross_entropy_with_logits(logits, is_present, reduction="none").mean(1), reduction)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    check_choice("A loss", "reduction", reduction, get_args(Reduction))
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    return losses


def _multi_hot(owner: str, scores: Tensor, targets: Tensor) -> Tensor:
    """Labels or targets as `[batch, classes]`, with 1 where a class is present."""
    check_shape(owner, scores, batch=None, classes=None)
    batch, classes = scores.shape
    if targets.ndim == 1:
        check_shape(f"{owner}'s labels", targets, batch=batch)
        if targets.is_floating_point():
            raise ValueError(f"{owner} takes whole numbers as labels, but got {targets.dtype}.")
        return widened(scores.new_zeros(batch, classes)).scatter_(1, targets[:, None].long(), 1.0)
    check_shape(f"{owner}'s targets", targets, batch=batch, classes=classes)
    return targets.to(widened(scores).dtype)
