"""How well predicted masks agree with the true ones."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsnets.data.readers.segmentation.mask_files import count_values
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.metrics import mean_of, ratio

JACCARD_THRESHOLD = 0.65  # of the ISIC 2018 challenge


class BatchOverlaps(NamedTuple):
    """What the metrics need of one batch."""

    overlaps: np.ndarray
    """`[batch, 3, classes]`, from `count_overlap`."""
    distances: np.ndarray
    """`[batch, classes]`, from `hausdorff_distances`. After each epoch they are all NaN."""
    loss: float
    """Summed over the images."""
    temperature_losses: np.ndarray
    """`[temperatures]`, summed over the images. After each epoch they are 0."""
    first_class: int
    """The index of the first class that is no background."""


def join_batches(batches: Sequence[BatchOverlaps]) -> BatchOverlaps:
    overlaps, distances, losses, temperature_losses, first_classes = zip(*batches, strict=True)
    return BatchOverlaps(
        np.concatenate(overlaps),
        np.concatenate(distances),
        sum(losses),
        np.sum(temperature_losses, 0),
        first_classes[0],
    )


def count_overlap(predicted: np.ndarray, actual: np.ndarray, classes: int) -> np.ndarray:
    """`[3, classes]`: each class's pixels in both, in `predicted` and in `actual`, which are uint8 `[H, W]`."""
    counts = np.zeros((3, IGNORE + 1), np.int64)
    masks = (np.where(predicted == actual, actual, IGNORE), np.where(actual == IGNORE, IGNORE, predicted), actual)
    for row, mask in zip(counts, masks, strict=True):
        found = count_values(mask)
        row[list(found)] = list(found.values())
    return counts[:, :classes]


def image_scores(overlaps: np.ndarray, first_class: int = 1, dice: bool = False) -> np.ndarray:
    """Each image's mean IoU or `dice` over the classes that it has or is given, from `first_class` on; with none, 1.

    Args:
        overlaps: `[images, 3, classes]`, of `count_overlap`.
    """
    both, predicted, actual = overlaps[..., first_class:].transpose(1, 0, 2)
    areas = predicted + actual
    scores = 2 * both / areas.clip(min=1) if dice else both / (areas - both).clip(min=1)
    present = (areas > 0).sum(1)
    return np.where(present, scores.sum(1) / present.clip(min=1), 1.0)


def mean_distances(distances: np.ndarray) -> list[float | None]:
    """The mean of each column of `distances` `[rows, columns]`, without its NaNs."""
    return list(map(ratio, np.nansum(distances, 0).tolist(), np.isfinite(distances).sum(0).tolist()))


def mask_metrics(
    overlaps: np.ndarray, classes: Sequence[str], first_class: int = 1, distances: np.ndarray | None = None
) -> dict[str, Any]:
    """IoU, Dice and sensitivity from the pixels of all images together. A class before `first_class` is the background.

    A class that is neither there nor predicted has no score, and is left out of the means.

    Args:
        overlaps: `[images, 3, classes]`, of `count_overlap`.
        distances: `[images, classes]`, of `hausdorff_distances`.
    """
    both, predicted, actual = overlaps.sum(0).tolist()
    ious = [ratio(hits, guessed + true - hits) for hits, guessed, true in zip(both, predicted, actual, strict=True)]
    dices = [None if iou is None else 2 * iou / (1 + iou) for iou in ious]
    sensitivities = list(map(ratio, both, actual))
    hd95s = [None] * len(classes) if distances is None else mean_distances(distances)
    thresholded = None
    if len(classes) == 2:
        jaccards = image_scores(overlaps, first_class)
        thresholded = float((jaccards * (jaccards >= JACCARD_THRESHOLD)).mean())
    is_present = overlaps[:, 1:, first_class:] > 0
    return {
        "miou": mean_of(ious) or 0.0,
        "foreground_miou": mean_of(ious[first_class:]),
        "dice": mean_of(dices[first_class:]),
        "thresholded_jaccard": thresholded,
        "sensitivity": mean_of(sensitivities[first_class:]),
        "hd95": mean_of(hd95s),
        "unmatched": int((is_present[:, 0] != is_present[:, 1]).sum()),
        "count": len(overlaps),
        "per_class": {
            name: {"iou": iou, "dice": dice, "sensitivity": sensitivity, "hd95": hd95, "count": count}
            for name, iou, dice, sensitivity, hd95, count in zip(
                classes, ious, dices, sensitivities, hd95s, actual, strict=True
            )
        },
    }


def mask_statistic(batch: BatchOverlaps, classes: Sequence[str], keys: Sequence[str]) -> Statistic:
    """Those of `mask_metrics` that have these `keys`, on any part of the images."""

    def compute(indices: np.ndarray) -> dict[str, float | None]:
        metrics = mask_metrics(batch.overlaps[indices], classes, batch.first_class, batch.distances[indices])
        return {key: metrics[key] for key in keys}

    return Statistic(compute, ranges={"hd95": (0.0, math.inf)})
