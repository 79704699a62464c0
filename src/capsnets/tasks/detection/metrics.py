"""Average precision as COCO defines it, with precision and recall at one score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsnets.data.readers.detection.boxes import ImageBoxes
from capsnets.tasks.metrics import mean_of, ratio

IOU_THRESHOLDS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
EVALUATION_SCORE = 0.001  # the least of the boxes that count
PRECISION_RECALL_SCORE = 0.1  # at which the paper reads precision and recall


class ScoredBoxes(NamedTuple):
    """One image's detections, the best first."""

    corners: np.ndarray
    """`[count, 4]`: left, top, right and bottom."""
    scores: np.ndarray
    labels: np.ndarray


class MatchedBoxes(NamedTuple):
    """One image's detections, each matched with the true boxes."""

    scores: np.ndarray
    labels: np.ndarray
    outcomes: np.ndarray
    """`[count, thresholds]`: 1 if right, -1 if wrong, and 0 if it found a box that does not count."""
    actual: np.ndarray
    """The classes of the boxes that count."""


def match_boxes(found: ScoredBoxes, truth: ImageBoxes) -> MatchedBoxes:
    """At each IoU threshold, each detection in turn takes the free box of its class that it overlaps most.

    Difficult boxes and crowds are taken only if no other is left. A crowd can be taken again and again.
    """
    is_counted = ~(truth.difficult | truth.crowd)
    overlaps = _overlaps(found.corners, truth.corners, truth.crowd) * (found.labels[:, None] == truth.labels)
    outcomes = np.full((len(overlaps), len(IOU_THRESHOLDS)), -1, np.int8)
    free = np.ones((len(IOU_THRESHOLDS), len(is_counted)), bool)
    for index in np.flatnonzero((overlaps >= IOU_THRESHOLDS[0]).any(1)):
        is_candidate = free & (overlaps[index] >= IOU_THRESHOLDS[:, None])
        # Adding 1 ranks the boxes that count above difficult ones and crowds.
        ranks = np.where(is_candidate, overlaps[index] + is_counted, 0)
        levels = np.flatnonzero(ranks.any(1))
        taken = len(is_counted) - 1 - ranks[levels, ::-1].argmax(1)  # of equals the last, as in COCO's own code
        outcomes[index, levels] = is_counted[taken]
        free[levels, taken] = truth.crowd[taken]
    return MatchedBoxes(found.scores, found.labels, outcomes, truth.labels[is_counted])


def precision_curves(images: Sequence[MatchedBoxes], classes: int) -> list[np.ndarray | None]:
    """For each class that has boxes, `[thresholds, recalls]`: the best precision at that recall or a higher one."""
    scores, labels, outcomes, actual = map(np.concatenate, zip(*images, strict=True))
    order = np.lexsort((-scores, labels))
    curves = []
    by_class = np.split(outcomes[order], np.bincount(labels, minlength=classes).cumsum()[:-1])
    for class_outcomes, count in zip(by_class, np.bincount(actual, minlength=classes), strict=True):
        right = (class_outcomes > 0).cumsum(0).T
        counted = (class_outcomes != 0).cumsum(0).T
        best = np.maximum.accumulate(np.pad(right / counted.clip(min=1), ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
        rows = (row[np.searchsorted(hits / count, RECALLS)] for row, hits in zip(best, right, strict=True))
        curves.append(np.stack(list(rows)) if count else None)
    return curves


def box_metrics(images: Sequence[MatchedBoxes], classes: Sequence[str]) -> dict[str, Any]:
    """The overall scores are means over the classes that have boxes."""
    scores, labels, outcomes, actual = map(np.concatenate, zip(*images, strict=True))
    confident = np.where(scores >= PRECISION_RECALL_SCORE, outcomes[:, 0], 0)
    right, counted, counts = (
        np.bincount(chosen, minlength=len(classes)).tolist()
        for chosen in (labels[confident > 0], labels[confident != 0], actual)
    )
    per_class = {
        name: {
            "map50": None if curve is None else float(curve[0].mean()),
            "map": None if curve is None else float(curve.mean()),
            "precision": ratio(hits, guesses),
            "recall": ratio(hits, count),
            "count": count,
        }
        for name, curve, hits, guesses, count in zip(
            classes, precision_curves(images, len(classes)), right, counted, counts, strict=True
        )
    }
    present = [entry for entry in per_class.values() if entry["count"]]
    means = {
        key: mean_of([entry[key] or 0.0 for entry in present]) or 0.0 for key in ("map50", "map", "precision", "recall")
    }
    return means | {"count": len(images), "per_class": per_class}


def shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each box of `first` `[m, 4]` has in common with each of `second` `[n, 4]`: `[m, n]`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(min=0).prod(2)


def _overlaps(found: np.ndarray, actual: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """IoU `[found, actual]`; with a crowd, the share of the detection that lies in it."""
    shared = shared_areas(found, actual)
    areas, actual_areas = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (found, actual))
    return shared / (areas[:, None] + np.where(crowd, 0, actual_areas - shared)).clip(min=np.finfo(float).tiny)


class BatchMatches(NamedTuple):
    """What the metrics need of one batch. The loss is summed over its images."""

    images: list[MatchedBoxes]
    loss: float
