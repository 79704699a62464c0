"""How well scores rank positive images above negative ones. Each argument is `[images]`, and a tie counts as half."""

import numpy as np


def placements(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """For each image, the share of those of the other kind against which it is ranked rightly (DeLong, 1988).

    There must be images of both kinds. The mean over either kind is the area under the ROC curve.
    """
    positives = np.flatnonzero(is_positive)
    positives = positives[scores[positives].argsort()]
    negative_scores = scores[~is_positive]
    bounds = np.stack([scores[positives].searchsorted(negative_scores, side) for side in ("left", "right")])
    shares = np.empty(len(scores))
    shares[~is_positive] = 1 - bounds.sum(0) / (2 * len(positives))
    shares[positives] = np.bincount(bounds.ravel(), minlength=len(positives) + 1).cumsum()[:-1] / bounds.size
    return shares


def roc_auc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """The area under the ROC curve, or `None` unless there are images of both kinds."""
    if is_positive.all() or not is_positive.any():
        return None
    return float(placements(scores, is_positive)[is_positive].mean())


def roc_curve(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rates at the curve's corners. There must be images of both kinds."""
    thresholds = np.unique(scores[is_positive])[::-1]
    rates = []
    for kind in (np.sort(scores[~is_positive]), np.sort(scores[is_positive])):
        below = np.stack([kind.searchsorted(thresholds, side) for side in ("right", "left")], axis=1)
        rates.append(np.concatenate([[0], 1 - below.ravel() / len(kind), [1]]))
    return rates[0], rates[1]
