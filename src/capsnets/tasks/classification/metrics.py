"""A classifier's metrics with their intervals, and the choice of its epoch.

`probabilities` are float64 `[images, classes]`, and `labels` and `predicted` are class indices `[images]`.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from capsnets.tasks.classification.calibration import calibration_error, calibration_error_interval
from capsnets.tasks.intervals import Statistic, confidence_intervals
from capsnets.tasks.metrics import mean_of, ratio
from capsnets.tasks.ranking import placements, roc_auc

_MAX_PARTS = 1000  # each costs only a few counts


def label_metrics(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """The metrics that need no probabilities. Any that is undefined, as an absent class's recall, is `None`."""
    counts = _count(predicted, labels, len(classes))
    scores = _class_scores(counts)
    columns = {key: [None if math.isnan(score) else score for score in scores[key].tolist()] for key in scores}
    columns["count"] = counts[0].tolist()
    per_class = {name: {key: column[index] for key, column in columns.items()} for index, name in enumerate(classes)}
    positive_class = classes[1] if len(classes) == 2 else None
    return _overall_scores(counts) | {"positive_class": positive_class, "count": len(labels), "per_class": per_class}


def probability_metrics(probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """`label_metrics`, with the AUC and the calibration error."""
    predicted = probabilities.argmax(1)
    metrics = label_metrics(predicted, labels, classes)
    areas = [roc_auc(class_scores(probabilities, index), labels == index) for index in range(len(classes))]
    for entry, area in zip(metrics["per_class"].values(), areas, strict=True):
        entry["auc"] = area
    first = {key: metrics[key] for key in ("accuracy", "balanced_accuracy")}
    return (
        first | {"auc": mean_of(areas), "ece": calibration_error(probabilities.max(1), predicted == labels)} | metrics
    )


def class_scores(probabilities: np.ndarray, index: int) -> np.ndarray:
    """What ranks the images for one class. Two classes share one ranking, which rounding must not part."""
    if probabilities.shape[1] == 2 and index == 0:
        return -probabilities[:, 1]
    return np.ascontiguousarray(probabilities[:, index])


def classification_statistic(probabilities: np.ndarray, labels: np.ndarray) -> Statistic:
    """All overall metrics but the calibration error. The AUC of a part of the images is right to the first order."""
    predicted, classes = probabilities.argmax(1), probabilities.shape[1]
    auc_of = _linearized_auc(probabilities, labels)

    def compute(indices: np.ndarray) -> dict[str, float | None]:
        return _overall_scores(_count(predicted[indices], labels[indices], classes)) | {"auc": auc_of(indices)}

    even, balanced = np.ones(len(labels)), 1 / np.bincount(labels)[labels]
    weights = {"accuracy": even, "specificity": even}
    weights |= dict.fromkeys(("balanced_accuracy", "auc", "f1", "sensitivity", "kappa"), balanced)
    if classes == 2:
        weights |= {"sensitivity": even * (labels == 1), "specificity": even * (labels == 0)}
    return Statistic(compute, weights, {"kappa": (-1.0, 1.0)}, _MAX_PARTS)


def classification_intervals(
    probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, list[float]]:
    """The interval of each overall metric, given each image's group `[images]` as `Split.groups` names it."""
    intervals = confidence_intervals(classification_statistic(probabilities, labels), groups)
    if intervals:
        intervals["ece"] = calibration_error_interval(probabilities.max(1), probabilities.argmax(1) == labels, groups)
    return intervals


def _count(predicted: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """`[3, classes]`: the images that are of each class, that are taken for it, and that are both."""
    return np.array([np.bincount(kind, minlength=classes) for kind in (labels, predicted, labels[predicted == labels])])


def _class_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Each is `[classes]`, with NaN where it is undefined."""
    actual, guessed, hits = counts
    others = actual.sum() - actual
    with np.errstate(invalid="ignore"):
        return {
            "precision": hits / guessed,
            "recall": hits / actual,
            "specificity": (others - guessed + hits) / others,
            "f1": 2 * hits / (actual + guessed),
        }


def _overall_scores(counts: np.ndarray) -> dict[str, float | None]:
    actual, guessed, hits = counts
    scores, total, by_chance = _class_scores(counts), actual.sum(), actual @ guessed
    judged = [1] if len(actual) == 2 else actual + guessed > 0
    return {
        "accuracy": ratio(hits.sum(), total),
        "balanced_accuracy": _mean(scores["recall"]),
        "f1": _mean(scores["f1"]),
        "sensitivity": _mean(scores["recall"][judged]),
        "specificity": _mean(scores["specificity"][judged]),
        "kappa": ratio(total * hits.sum() - by_chance, total**2 - by_chance),
    }


def _mean(scores: np.ndarray) -> float | None:
    defined = scores[~np.isnan(scores)]
    return ratio(defined.sum(), len(defined))


def _linearized_auc(probabilities: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float | None]:
    """The macro AUC of some of the images, from their `placements` among all. No call has to sort them again."""
    present = np.unique(labels).tolist()
    if len(present) < 2:
        return lambda _: None
    as_positive, as_negative, areas = np.zeros(len(labels)), np.zeros(len(labels)), []
    for index in present:
        is_positive = labels == index
        shares = placements(class_scores(probabilities, index), is_positive)
        areas.append(shares[is_positive].mean())
        as_positive[is_positive] = shares[is_positive] - areas[-1]
        as_negative += np.where(is_positive, 0, shares - areas[-1]) / (~is_positive).sum()
    area = statistics.fmean(areas)

    def auc_of(indices: np.ndarray) -> float:
        kept = labels[indices]
        of_positives = (as_positive[indices] / np.bincount(kept)[kept]).sum()
        if probabilities.shape[1] == 2:  # each class's positives are the other's negatives
            return area + float(of_positives)
        return area + float(of_positives + as_negative[indices].sum() * len(labels) / len(kept)) / len(present)

    return auc_of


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
