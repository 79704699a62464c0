"""One label per pixel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.augment import warp, warp_masks
from capsnets.data.readers.segmentation.mask_files import count_values
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.splits import Split
from capsnets.tasks.base import LossSettings, Reading, Seen, Task
from capsnets.tasks.segmentation.metrics import count_overlap, measure_masks

BAND_VALUES = 2**24  # logits that exist at once at an image's own size


class Segmented(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    mask: np.ndarray
    """uint8 `[H, W]` at the image's own size: each pixel's place among the classes."""
    areas: dict[str, float]
    """The share of the image that each class covers, if any."""
    files: dict[str, str] | None = None
    """The paths of its `mask` and `overlay` files, if they were written."""

    @classmethod
    def of(cls, path: str | None, mask: np.ndarray, classes: Sequence[str]) -> "Segmented":
        return cls(path, mask, {classes[place]: count / mask.size for place, count in count_values(mask).items()})


class MaskFindings(NamedTuple):
    overlaps: np.ndarray
    """`[batch, 3, classes]`."""
    loss: float
    first_class: int
    """Of those that are no background."""


class Segmentation(Task):
    name = "segmentation"
    scores = {
        "miou": "mIoU",
        "foreground_miou": "without the background",
        "dice": "Dice",
        "thresholded_jaccard": "thresholded Jaccard",
    }
    class_scores = {"iou": "IoU", "dice": "Dice", "count": "pixels"}
    losses = ("cross_entropy", "dice", "cross_entropy_dice")
    settings = ("background", "class_weights", "ignore_label", "label_smoothing", "masks")

    def move(self, images: Tensor, targets: Tensor, matrices: Tensor, in_mosaic: bool) -> tuple[Tensor, Tensor]:
        return warp(images, matrices), warp_masks(targets, matrices)

    def adapt(self, model: Any, train: Split) -> list[str]:
        if (train.class_counts(model.problem.num_classes) > 0).sum() < 2:
            raise ValueError("The training masks have only one class, but training takes at least two.")
        return []

    def loss(self, model: Any, images: Tensor, outputs: Tensor, targets: Tensor, settings: LossSettings) -> Tensor:
        logits, total = outputs.float().contiguous(), outputs.new_zeros((), dtype=torch.float32)
        if "cross_entropy" in settings.name:
            total = total + pixel_losses(logits, targets, settings.class_weights, settings.label_smoothing).sum()
        if "dice" in settings.name:
            total = total + dice_losses(logits, targets, settings.class_weights, int(settings.background)).sum()
        return total

    def examine(self, model: Any, logits: Tensor, targets: Tensor, split: Split, places: Tensor) -> MaskFindings:
        assert isinstance(split.annotations, Masks)
        masks = map(split.annotations.__getitem__, split.rows[places].tolist())
        overlaps = [
            count_overlap(to_mask(own, mask.shape), mask, len(own)) for own, mask in zip(logits, masks, strict=True)
        ]
        first_class = int(split.annotations.encoding.has_background)
        return MaskFindings(np.stack(overlaps), pixel_losses(logits, targets).sum().item(), first_class)

    def summarize(self, findings: list[MaskFindings], classes: tuple[str, ...]) -> dict[str, Any]:
        metrics = measure_masks(np.concatenate([own.overlaps for own in findings]), classes, findings[0].first_class)
        return {"loss": sum(own.loss for own in findings) / metrics["count"]} | metrics

    def read(self, logits: Tensor, images: Sequence[Seen], reading: Reading) -> list[Segmented]:
        pairs = zip(logits, images, strict=True)
        return [Segmented.of(path, to_mask(own, shape), reading.classes) for own, (path, shape) in pairs]


def pixel_losses(logits: Tensor, masks: Tensor, weights: Tensor | None = None, label_smoothing: float = 0.0) -> Tensor:
    """Each image's mean cross-entropy over the pixels that count, from `[batch, classes, H, W]` and `[batch, H, W]`."""
    losses = F.cross_entropy(
        logits, masks.long(), weights, ignore_index=IGNORE, reduction="none", label_smoothing=label_smoothing
    )
    return losses.sum((1, 2)) / (masks != IGNORE).sum((1, 2)).clamp(min=1)


def dice_losses(logits: Tensor, masks: Tensor, weights: Tensor, first: int = 1) -> Tensor:
    """One minus each image's soft Dice, as a mean with `weights` `[classes]` over its classes from `first` on.

    Classes that an image lacks are left out, or the loss would be least where rare ones are never predicted.
    """
    counted, labels = (masks != IGNORE).unsqueeze(1), torch.arange(first, logits.shape[1], device=masks.device)
    predicted, actual = logits.softmax(1)[:, first:] * counted, masks.unsqueeze(1) == labels[:, None, None]
    areas = actual.sum((2, 3))
    dice = (2 * (predicted * actual).sum((2, 3)) + 1) / (predicted.sum((2, 3)) + areas + 1)
    # With no foreground at all, every class counts, so that the image still teaches.
    shares = weights[first:] * ((areas > 0) | (areas.sum(1, keepdim=True) == 0))
    return ((1 - dice) * shares).sum(1) / shares.sum(1)


def to_mask(logits: Tensor, shape: Sequence[int]) -> np.ndarray:
    """The likeliest classes of `[classes, h, w]`, bilinearly resized to `shape`, a band of rows at a time."""
    (classes, rows, columns), (height, width) = logits.shape, shape
    sources = ((torch.arange(height, dtype=torch.float64) + 0.5) * (rows / height) - 0.5).clamp(0, rows - 1)
    mask, logits = torch.empty(height, width, dtype=torch.uint8), logits.float()
    band = max(1, BAND_VALUES // (classes * max(width, columns)))
    for result, own in zip(mask.split(band), sources.split(band), strict=True):
        between = logits[:, own.floor().long()].lerp(logits[:, own.ceil().long()], own.frac().float()[:, None])
        result.copy_(F.interpolate(between, width, mode="linear").max(0).indices)
    return mask.numpy()
