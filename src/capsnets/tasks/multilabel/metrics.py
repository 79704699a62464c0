"""The metrics of tags, overall and for each, on all images or on a part of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsnets.tasks.intervals import Statistic, confidence_intervals
from capsnets.tasks.metrics import mean_of, ratio

TAG_INTERVALS = ("auc", "ap", "f1")
"""The metrics of one tag that get an interval."""
_VALUES_AT_ONCE = 2**22


class TagScores:
    """A model's ranking and decisions for each tag, sorted once so that leaving images out costs only those images.

    A tag's distinct probabilities of positive images cut its images into bins: those above the first, those at it,
    those between it and the second, and so on. Both the AUC and the average precision follow from the bins' counts.

    Args:
        probabilities: `[images, tags]`.
        marks: bool `[images, tags]`, the truth.
        predicted: bool `[images, tags]`.
    """

    def __init__(self, probabilities: np.ndarray, marks: np.ndarray, predicted: np.ndarray) -> None:
        self._marks, self._predicted = marks, predicted
        self._bins = np.empty(marks.shape, np.int32, order="F")
        self._starts = np.zeros(marks.shape[1] + 1, np.int64)
        for tag in range(marks.shape[1]):
            scores = -probabilities[:, tag]
            cuts = np.append(np.unique(scores[marks[:, tag]]), math.inf)
            above = cuts[:-1].searchsorted(scores)
            self._bins[:, tag] = self._starts[tag] + 2 * above + (cuts[above] == scores)
            self._starts[tag + 1] = self._starts[tag] + 2 * len(cuts) - 1
        self._counts = self._count(np.arange(len(marks)))

    def metrics(self, classes: Sequence[str]) -> dict[str, Any]:
        """Overall and `per_class`. What is undefined, as the AUC of a tag that no image has, is `None`."""
        overall, by_tag = self._scores(np.arange(len(self._marks)))
        by_tag["count"] = self._marks.sum(0).tolist()
        per_class = {name: {key: by_tag[key][tag] for key in by_tag} for tag, name in enumerate(classes)}
        return overall | {"count": len(self._marks), "per_class": per_class}

    def statistic(self) -> Statistic:
        """Of the overall metrics."""
        marks = self._marks
        rows, tags = np.nonzero(marks)
        # In a mean over the tags, an image weighs the more the rarer its tags are.
        balanced = np.bincount(rows, 1 / marks.sum(0)[tags], len(marks))
        weights = dict.fromkeys(("auc", "map", "f1"), balanced) | {"micro_f1": marks.sum(1)}
        return Statistic(lambda indices: self._scores(indices)[0], weights if marks.any() else {})

    def tag_intervals(self, groups: np.ndarray) -> list[dict[str, list[float]]]:
        """For each tag, the intervals of those of `TAG_INTERVALS` that are defined."""
        names = [{key: f"{key} {tag}" for key in TAG_INTERVALS} for tag in range(self._marks.shape[1])]

        def compute(indices: np.ndarray) -> dict[str, float | None]:
            by_tag = self._scores(indices)[1]
            return {name: by_tag[key][tag] for tag, keys in enumerate(names) for key, name in keys.items()}

        weights: dict[str, np.ndarray] = {}
        for keys, marks, predicted in zip(names, self._marks.T, self._predicted.T, strict=True):
            rarer_kind = marks if 2 * marks.sum() <= len(marks) else ~marks
            weights |= {keys["auc"]: rarer_kind, keys["ap"]: marks, keys["f1"]: marks if marks.any() else predicted}
        found = confidence_intervals(Statistic(compute, weights), groups)
        return [{key: found[name] for key, name in keys.items() if name in found} for keys in names]

    def _count(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positive and all images in each bin `[2, bins]`; each tag's hits and predictions `[2, tags]`."""
        in_bins = np.zeros((2, self._starts[-1]), np.int64)
        decisions = np.zeros((2, self._marks.shape[1]), np.int64)
        for part in np.array_split(rows, 1 + len(rows) * self._marks.shape[1] // _VALUES_AT_ONCE):
            bins, marks, predicted = self._bins[part], self._marks[part], self._predicted[part]
            in_bins += [np.bincount(kind, minlength=self._starts[-1]) for kind in (bins[marks], bins.ravel())]
            decisions += [(marks & predicted).sum(0), predicted.sum(0)]
        return in_bins, decisions

    def _scores(self, indices: np.ndarray) -> tuple[dict[str, float | None], dict[str, list[Any]]]:
        """The overall metrics of these images, and a list over the tags for each metric of one tag."""
        left_out = self._count(np.delete(np.arange(len(self._marks)), indices))
        in_bins, (hits, guessed) = (total - part for total, part in zip(self._counts, left_out, strict=True))
        starts = self._starts[:-1]
        running = in_bins.cumsum(1)
        running -= np.repeat((running - in_bins)[:, starts], np.diff(self._starts), axis=1)
        (positive, everything), (positive_so_far, everything_so_far) = in_bins, running
        outranking = everything_so_far - positive_so_far - (everything - positive) / 2
        precisions = positive_so_far / np.maximum(everything_so_far, 1)
        actual = np.add.reduceat(positive, starts)
        others = len(indices) - actual
        with np.errstate(invalid="ignore"):
            scores = {
                "auc": 1 - np.add.reduceat(positive * outranking, starts) / (actual * others),
                "ap": np.add.reduceat(positive * precisions, starts) / actual,
                "f1": 2 * hits / (actual + guessed),
                "precision": hits / guessed,
                "recall": hits / actual,
                "specificity": (others - guessed + hits) / others,
            }
        by_tag = {key: [None if math.isnan(score) else score for score in scores[key].tolist()] for key in scores}
        overall = {
            "auc": mean_of(by_tag["auc"]),
            "map": mean_of(by_tag["ap"]),
            "f1": mean_of(by_tag["f1"]),
            "micro_f1": ratio(2 * hits.sum(), actual.sum() + guessed.sum()),
        }
        return overall, by_tag
