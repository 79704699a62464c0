"""Making a classifier's probabilities mean what they say, and measuring how far they do."""

import math

import numpy as np
import torch
from torch import Tensor

from capsnets.tasks.intervals import number_groups, student_quantile

BINS = 15
_MAX_TEMPERATURE = 100.0  # and its inverse is the least
_BISECTIONS = 20


def to_probabilities(logits: Tensor, temperature: float) -> np.ndarray:
    """float64 `[images, classes]`. In float32, confident images would tie at 1."""
    return logits.detach().to("cpu", torch.float64, copy=True).div_(temperature).softmax(1).numpy()


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of `logits` `[images, classes]` that gives `labels` `[images]` the least cross-entropy.

    Two things keep a small split from making the model sure of itself. As in Platt (1999), each label is taken to be
    wrong with a chance of 1 / (images + 2). And the temperature's logarithm has a standard normal prior.
    """
    if logits.shape[1] < 2 or not logits.isfinite().all():
        return 1.0
    logits = logits.double()
    own = logits.gather(1, labels[:, None]).sum()
    others = (logits.sum() - own) / (logits.shape[1] - 1)
    target = own.lerp(others, 1 / (len(labels) + 2))
    low, high = -math.log(_MAX_TEMPERATURE), math.log(_MAX_TEMPERATURE)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        scale = math.exp(-middle)
        slope = scale * (target - (logits * scale).softmax(1).mul_(logits).sum()) + middle
        low, high = (low, middle) if slope > 0 else (middle, high)
    return float(f"{math.exp((low + high) / 2):.4g}")


def confidence_bins(confidences: np.ndarray) -> np.ndarray:
    """The index of each one's bin, of `BINS` that are equally wide."""
    return np.digitize(confidences, np.arange(1, BINS) / BINS)


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """The gap between each bin's confidence and accuracy, averaged over the images. Both arguments are `[images]`."""
    gaps = np.bincount(confidence_bins(confidences), is_right - confidences)
    return float(np.abs(gaps).sum() / len(confidences))


def calibration_error_interval(confidences: np.ndarray, is_right: np.ndarray, groups: np.ndarray) -> list[float]:
    """At 95%, for two or more `groups`.

    Noise alone gives each bin a gap, so a sample overstates the error. The low end allows for the most that it can.
    """
    bins, numbers = confidence_bins(confidences), number_groups(groups)
    count = int(numbers.max()) + 1
    gaps = np.bincount(numbers * BINS + bins, is_right - confidences, count * BINS).reshape(count, BINS)
    totals = gaps.sum(0)
    deviations = gaps - np.bincount(numbers)[:, None] * totals / len(numbers)
    # A bin without a mistake shows no variance, but its confidences say how much to expect.
    expected = np.bincount(bins, confidences * (1 - confidences), BINS)
    variances = np.maximum(np.square(deviations).sum(0), expected)
    half = student_quantile(count) * math.sqrt(max(variances.sum(), np.square(deviations @ np.sign(totals)).sum()))
    bias = np.sqrt(variances * 2 / math.pi).sum()
    total = np.abs(totals).sum()
    return (np.array([total - max(bias + half / 2, half), total + half]) / len(numbers)).clip(0, 1).tolist()
