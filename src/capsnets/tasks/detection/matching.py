"""Which detections are right, as COCO decides it."""

from typing import NamedTuple

import numpy as np

from capsnets.data.readers.detection.boxes import ImageBoxes

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
EVALUATION_SCORE = 0.001  # the least of the boxes that count
MIN_SCORE = 0.25
"""The threshold of a detector for which no validation split has chosen one."""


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
    threshold: float | None = None
    """That of the model which gave them, where the results of several models are pooled."""
