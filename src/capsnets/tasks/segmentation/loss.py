"""A segmenter's losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.readers.segmentation.mask_values import IGNORE


def pixel_losses(logits: Tensor, masks: Tensor, weights: Tensor | None = None, label_smoothing: float = 0.0) -> Tensor:
    """Each image's mean cross-entropy over the pixels that count, from `[batch, classes, H, W]` and `[batch, H, W]`."""
    losses = F.cross_entropy(
        logits, masks.long(), weights, ignore_index=IGNORE, reduction="none", label_smoothing=label_smoothing
    )
    return losses.sum((1, 2)) / (masks != IGNORE).sum((1, 2)).clamp(min=1)


def dice_losses(logits: Tensor, masks: Tensor, weights: Tensor, first_class: int = 1) -> Tensor:
    """One minus each image's soft Dice, as a mean with `weights` `[classes]` over its classes from `first_class` on.

    Classes that an image lacks are left out, or the loss would be least where rare ones are never predicted.
    """
    counted = (masks != IGNORE).unsqueeze(1)
    labels = torch.arange(first_class, logits.shape[1], device=masks.device)
    predicted = logits.softmax(1)[:, first_class:] * counted
    actual = masks.unsqueeze(1) == labels[:, None, None]
    areas = actual.sum((2, 3))
    dice = (2 * (predicted * actual).sum((2, 3)) + 1) / (predicted.sum((2, 3)) + areas + 1)
    # With no foreground at all, every class counts, so that the image still teaches.
    shares = weights[first_class:] * ((areas > 0) | (areas.sum(1, keepdim=True) == 0))
    return ((1 - dice) * shares).sum(1) / shares.sum(1)
