"""The score that a box must exceed to be given to the user."""

from collections.abc import Sequence

import numpy as np

from capsnets.tasks.detection.matching import EVALUATION_SCORE, MatchedBoxes


def best_threshold(images: Sequence[MatchedBoxes]) -> float | None:
    """The one with the best mean F1 over the classes that have boxes, at an IoU of 0.5. `None` if no box is found.

    It is a short number about halfway between the last score that it takes and the first that it drops.
    """
    scores, labels, outcomes, actual = map(np.concatenate, zip(*images, strict=True))
    order = np.argsort(-scores, kind="stable")
    scores, labels, outcomes = scores[order], labels[order], outcomes[order, 0]
    gains = np.zeros(len(scores))  # what taking each detection adds to the F1 of its class
    for label, count in zip(*np.unique(actual, return_counts=True), strict=True):
        rows = np.flatnonzero((labels == label) & (outcomes != 0))
        gains[rows] = np.diff(2 * (outcomes[rows] > 0).cumsum() / (np.arange(1, len(rows) + 1) + count), prepend=0)
    next_scores = np.r_[scores[1:], EVALUATION_SCORE]
    totals = np.where(scores > next_scores, gains.cumsum(), 0)  # equal scores cannot be parted
    if not (totals > 0).any():
        return None
    high, low = scores[totals.argmax()], next_scores[totals.argmax()]
    for digits in range(2, 9):
        threshold = round(float(high + low) / 2, digits)
        if low < scores.dtype.type(threshold) < high:
            return threshold
    return float(low)
