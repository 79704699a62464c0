"""A classifier's metrics, and the choice of its epoch."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.tasks.metrics import mean_of, ratio


def classification_metrics(logits: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Metrics, as fractions, of logits `[count, classes]` against labels `[count]`.

    A class with no images has no recall, and one that is never predicted has no precision.
    """
    predicted = logits.argmax(1)
    actual, guessed, correct = (
        torch.bincount(indices, minlength=len(classes)).tolist()
        for indices in (labels, predicted, labels[predicted == labels])
    )
    per_class = {
        name: {
            "precision": ratio(hits, guesses),
            "recall": ratio(hits, count),
            "count": count,
        }
        for name, count, guesses, hits in zip(classes, actual, guessed, correct, strict=True)
    }
    return {
        "accuracy": sum(correct) / len(labels),
        "balanced_accuracy": mean_of([entry["recall"] for entry in per_class.values()]),
        "loss": F.cross_entropy(logits.float(), labels).item(),
        "count": len(labels),
        "per_class": per_class,
    }


def is_within_noise_of_best(metrics: dict[str, Any], earlier: list[dict[str, float]], balanced: bool) -> bool:
    """Whether the accuracy, or the `balanced` one, is within one standard error of the best of the `earlier` epochs.

    A lead of a few images is noise, and should not beat an epoch that has trained and annealed for longer.
    """
    key, count = "accuracy", metrics["count"]
    if balanced:  # a mean over the classes is as noisy as its smallest ones
        sizes = [entry["count"] for entry in metrics["per_class"].values() if entry["count"]]
        key = "balanced_accuracy"
        count = len(sizes) * statistics.harmonic_mean(sizes)
    best = max((epoch[key] for epoch in earlier), default=0.0)
    return metrics[key] >= best - math.sqrt(best * (1 - best) / count)
