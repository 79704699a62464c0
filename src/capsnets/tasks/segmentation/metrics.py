"""Overlap of predicted and true masks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsnets.data.readers.segmentation.mask_files import count_values
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.tasks.metrics import mean_of, ratio

JACCARD_THRESHOLD = 0.65  # of the ISIC 2018 challenge


def count_overlap(predicted: np.ndarray, actual: np.ndarray, classes: int) -> np.ndarray:
    """`[3, classes]`: each class's pixels in both, in `predicted` and in `actual`, which are uint8 `[H, W]`."""
    counts = np.zeros((3, IGNORE + 1), np.int64)
    masks = (np.where(predicted == actual, actual, IGNORE), np.where(actual == IGNORE, IGNORE, predicted), actual)
    for row, mask in zip(counts, masks, strict=True):
        found = count_values(mask)
        row[list(found)] = list(found.values())
    return counts[:, :classes]


def image_scores(overlaps: np.ndarray, first_class: int = 1) -> np.ndarray:
    """Each image's mean IoU over the classes that it has or is given, from `first_class` on. With none it is 1.

    Args:
        overlaps: `[images, 3, classes]`, of `count_overlap`.
    """
    both, predicted, actual = overlaps[..., first_class:].transpose(1, 0, 2)
    unions = predicted + actual - both
    present = (unions > 0).sum(1)
    return np.where(present, (both / unions.clip(min=1)).sum(1) / present.clip(min=1), 1.0)


def mask_metrics(overlaps: np.ndarray, classes: Sequence[str], first_class: int = 1) -> dict[str, Any]:
    """IoU and Dice from the pixels of all images together. A class before `first_class` is the background.

    A class that is neither there nor predicted has no score, and is left out of the means.
    """
    both, predicted, actual = overlaps.sum(0).tolist()
    ious = [ratio(hits, guessed + true - hits) for hits, guessed, true in zip(both, predicted, actual, strict=True)]
    dices = [None if iou is None else 2 * iou / (1 + iou) for iou in ious]
    jaccards = image_scores(overlaps, first_class)
    return {
        "miou": mean_of(ious) or 0.0,
        "foreground_miou": mean_of(ious[first_class:]),
        "dice": mean_of(dices[first_class:]),
        "thresholded_jaccard": float((jaccards * (jaccards >= JACCARD_THRESHOLD)).mean())
        if len(classes) == 2
        else None,
        "count": len(overlaps),
        "per_class": {
            name: {"iou": iou, "dice": dice, "count": count}
            for name, iou, dice, count in zip(classes, ious, dices, actual, strict=True)
        },
    }


class BatchOverlaps(NamedTuple):
    """What the metrics need of one batch."""

    overlaps: np.ndarray
    """`[batch, 3, classes]`, from `count_overlap`."""
    loss: float
    """Summed over the images."""
    first_class: int
    """The index of the first class that is no background."""
