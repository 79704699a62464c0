"""A classifier's losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets import nn
from capsnets.models import Classifier

LOSSES = ("cross_entropy", "binary_cross_entropy", "margin", "two_phase_margin", "spread", "spread_cross_entropy")


def image_losses(
    name: str,
    model: Classifier,
    scores: Tensor,
    labels: Tensor,
    label_smoothing: float,
    progress: Tensor,
    activations: Tensor | None = None,
) -> Tensor:
    """Each image's loss, from `model`'s scores `[batch, classes]` and labels `[batch]`, in float32.

    Args:
        name: one of `LOSSES`.
        label_smoothing: for the three losses that have a cross-entropy.
        progress: `[]`, the fraction of the run that is done, with which the margins change.
        activations: for the margin and spread losses, where the model has them apart from its scores.
    """
    activations = model.to_activations(scores) if activations is None else activations
    if name.endswith("margin"):
        soft = nn.margin_loss(activations, labels, reduction="none")
        if name == "margin":
            return soft
        return soft.where(progress <= 0.5, nn.margin_loss(activations, labels, 0.95, 0.05, 0.8, reduction="none"))
    if name == "spread":
        return nn.spread_loss(activations, labels, 0.2 + 0.79 * torch.sigmoid(12 * progress - 4), reduction="none")
    logits = model.to_logits(scores).float()
    if name == "spread_cross_entropy":  # GCaps' margin grows by 0.1 in each of its 45 epochs
        spread = nn.spread_loss(activations, labels, (0.2 + 4.5 * progress).clamp(max=0.9), reduction="none")
        return spread + F.cross_entropy(logits, labels, label_smoothing=label_smoothing, reduction="none")
    if name == "cross_entropy":
        return F.cross_entropy(logits, labels, label_smoothing=label_smoothing, reduction="none")
    share = label_smoothing / logits.shape[1]
    targets = torch.full_like(logits, share).scatter_(1, labels[:, None], 1 - label_smoothing + share)
    return nn.binary_cross_entropy_loss(logits, targets, reduction="none")
