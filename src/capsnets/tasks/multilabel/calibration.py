"""What is fitted on the validation split: one temperature, and a threshold for each tag."""

import math

import numpy as np
import torch
from torch import Tensor

from capsnets.tasks.classification.calibration import fit_temperature

DEFAULT_THRESHOLD = 0.5
MIN_POSITIVES = 10
_MAX_DECISIONS = 2**20  # Far fewer settle one temperature.


def to_probabilities(logits: Tensor, temperature: float) -> np.ndarray:
    """float64 `[images, tags]`. In float32, confident images would tie at 1."""
    return logits.detach().to("cpu", torch.float64, copy=True).div_(temperature).sigmoid_().numpy()


def fit_tag_temperature(logits: Tensor, marks: Tensor) -> float:
    """The temperature of all tags, each taken as two classes. Both arguments are `[images, tags]`."""
    step = math.ceil(logits.numel() / _MAX_DECISIONS)
    scores = logits[::step].flatten()
    return fit_temperature(torch.stack([torch.zeros_like(scores), scores], dim=1), marks[::step].flatten().long())


def choose_thresholds(probabilities: np.ndarray, marks: np.ndarray) -> list[float]:
    """For each tag, the threshold of the best F1. Both arguments are `[images, tags]`.

    A threshold would be fitted to the noise of a tag with few images. Those share the one of the best micro F1.
    """
    is_common = marks.sum(0) >= MIN_POSITIVES
    shared = DEFAULT_THRESHOLD if is_common.all() else _best_threshold(probabilities, marks)
    return [
        _best_threshold(probabilities[:, tag], marks[:, tag]) if is_common[tag] else shared
        for tag in range(marks.shape[1])
    ]


def _best_threshold(probabilities: np.ndarray, marks: np.ndarray) -> float:
    """Halfway from the least probability that is taken to the next one below. Of equal F1s, the highest wins."""
    positives, everything = np.sort(probabilities[marks]), np.sort(probabilities, axis=None)
    if not len(positives):
        return DEFAULT_THRESHOLD
    candidates = np.unique(positives)[::-1]
    below = everything.searchsorted(candidates)
    hits = len(positives) - positives.searchsorted(candidates)
    best = (hits / (len(positives) + len(everything) - below)).argmax()
    lower = everything[below[best] - 1] if below[best] else 0.0
    return float(max((candidates[best] + lower) / 2, np.nextafter(lower, candidates[best])))
