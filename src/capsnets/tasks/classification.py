"""One label per image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Prediction(NamedTuple):
    path: str | None
    """`None` for an image that was given as an array."""
    label: str
    score: float
    """The softmax probability of `label`."""


def loss(scores: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """The mean cross-entropy of scores `[batch, classes]` against labels `[batch]`, in float32."""
    return F.cross_entropy(scores.float(), labels, label_smoothing=label_smoothing)


def decode(scores: Tensor, classes: Sequence[str], paths: Sequence[str | None]) -> list[Prediction]:
    """The likeliest class for each row of `[batch, classes]`."""
    probabilities, indices = scores.float().softmax(1).max(1)
    return list(map(Prediction, paths, (classes[index] for index in indices.tolist()), probabilities.tolist()))


def measure(scores: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Metrics, as fractions, of scores `[count, classes]` against labels `[count]`.

    A class with no images has no recall, and one that is never predicted has no precision.
    """
    predicted = scores.argmax(1)
    actual, guessed, correct = (
        torch.bincount(indices, minlength=len(classes)).tolist()
        for indices in (labels, predicted, labels[predicted == labels])
    )
    per_class = {
        name: {
            "precision": hits / guesses if guesses else None,
            "recall": hits / count if count else None,
            "count": count,
        }
        for name, count, guesses, hits in zip(classes, actual, guessed, correct, strict=True)
    }
    recalls = [entry["recall"] for entry in per_class.values() if entry["recall"] is not None]
    return {
        "accuracy": sum(correct) / len(labels),
        "balanced_accuracy": sum(recalls) / len(recalls),
        "loss": loss(scores, labels).item(),
        "count": len(labels),
        "per_class": per_class,
    }
