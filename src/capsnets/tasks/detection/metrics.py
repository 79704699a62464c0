"""Average precision as COCO defines it, with precision, recall and F1 at fixed scores."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from capsnets.tasks.detection.matching import IOU_THRESHOLDS, MIN_SCORE, MatchedBoxes
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.metrics import mean_of, ratio

RECALLS = np.linspace(0, 1, 101)
PRECISION_RECALL_SCORE = 0.1  # at which the paper reads precision and recall
_MAX_PARTS = 50


class RankedBoxes:
    """The detections of many images, sorted once, so that any part of the images is measured quickly.

    Args:
        thresholds: the score that a detection must exceed to count for F1; one, or one for each image.
    """

    def __init__(self, images: Sequence[MatchedBoxes], classes: int, thresholds: ArrayLike = MIN_SCORE) -> None:
        scores, labels, outcomes, self._actual = map(np.concatenate, zip(*images, strict=True))
        self._everything = np.arange(len(images))
        self._classes = classes
        self._actual_images = self._everything.repeat([len(image.actual) for image in images])
        order = np.lexsort((-scores, labels))
        self._images = self._everything.repeat([len(image.scores) for image in images])[order]
        scores, labels, outcomes = scores[order], labels[order], outcomes[order]

        # Most detections are wrong at every IoU. They matter only by how many come before each of the others.
        self._is_wrong = (outcomes < 0).all(1)
        self._matched = np.flatnonzero(~self._is_wrong)
        self._outcomes = np.ascontiguousarray(outcomes[self._matched].T)
        self._class_starts = np.searchsorted(labels, np.arange(classes + 1))

        limits = np.broadcast_to(np.asarray(thresholds, scores.dtype), len(images))[self._images]
        self._confident = {}
        for name, is_confident in (("", scores >= PRECISION_RECALL_SCORE), ("_at_threshold", scores > limits)):
            rows = np.flatnonzero(is_confident & (outcomes[:, 0] != 0))
            self._confident[name] = self._images[rows], labels[rows], outcomes[rows, 0] > 0

    def precision_curves(self, indices: np.ndarray | None = None) -> Iterator[np.ndarray | None]:
        """For each class that has boxes, `[IoUs, recalls]`: the best precision at that recall or a higher one."""
        is_kept = self._is_kept(indices)
        kept = is_kept[self._images]
        wrong_before = np.r_[0, (kept & self._is_wrong).cumsum()]
        rows, outcomes = self._matched[kept[self._matched]], self._outcomes[:, kept[self._matched]]
        starts = np.searchsorted(rows, self._class_starts).tolist()
        for label, count in enumerate(self._count_boxes(is_kept).tolist()):
            if not count:
                yield None
                continue
            part = slice(starts[label], starts[label + 1])
            is_right = outcomes[:, part] > 0
            right = is_right.cumsum(1)
            wrong = wrong_before[rows[part]] - wrong_before[self._class_starts[label]]
            counted = (outcomes[:, part] != 0).cumsum(1) + wrong
            by_hits = np.zeros((len(IOU_THRESHOLDS), count + 1))
            by_hits[is_right.nonzero()[0], right[is_right]] = right[is_right] / counted[is_right]
            best = np.maximum.accumulate(by_hits[:, ::-1], axis=1)[:, ::-1]
            yield best[:, np.searchsorted(np.arange(count + 1) / count, RECALLS)]

    def by_class(self, indices: np.ndarray | None = None) -> dict[str, list[Any]]:
        """Each metric's value for each class, and the `count` of its boxes."""
        is_kept = self._is_kept(indices)
        counts = self._count_boxes(is_kept).tolist()
        means = [None if curve is None else curve.mean(1) for curve in self.precision_curves(indices)]
        columns: dict[str, list[Any]] = {
            "map50": [None if by_iou is None else float(by_iou[0]) for by_iou in means],
            "map": [None if by_iou is None else float(by_iou.mean()) for by_iou in means],
        }
        for name, (images, labels, is_right) in self._confident.items():
            kept = is_kept[images]
            right = np.bincount(labels[kept & is_right], minlength=self._classes).tolist()
            guesses = np.bincount(labels[kept], minlength=self._classes).tolist()
            columns[f"precision{name}"] = list(map(ratio, right, guesses))
            columns[f"recall{name}"] = list(map(ratio, right, counts))
            if name:
                rows = zip(right, guesses, counts, strict=True)
                columns["f1"] = [ratio(2 * hits, guessed + count) for hits, guessed, count in rows]
        return columns | {"count": counts}

    def statistic(self) -> Statistic:
        """An image weighs in the intervals by its boxes, and the more the rarer their classes are."""
        weights = np.bincount(self._actual_images, 1 / np.bincount(self._actual)[self._actual], len(self._everything))
        return Statistic(
            lambda indices: _class_means(self.by_class(indices)),
            weights={key: weights for key in self.by_class() if key != "count"},
            max_parts=_MAX_PARTS,
        )

    def _is_kept(self, indices: np.ndarray | None) -> np.ndarray:
        return np.isin(self._everything, self._everything if indices is None else indices)

    def _count_boxes(self, is_kept: np.ndarray) -> np.ndarray:
        return np.bincount(self._actual[is_kept[self._actual_images]], minlength=self._classes)


def box_metrics(
    images: Sequence[MatchedBoxes], classes: Sequence[str], thresholds: ArrayLike = MIN_SCORE
) -> dict[str, Any]:
    """The overall scores are means over the classes that have boxes. `thresholds` are as `RankedBoxes` takes them."""
    columns = RankedBoxes(images, len(classes), thresholds).by_class()
    per_class = {name: {key: values[label] for key, values in columns.items()} for label, name in enumerate(classes)}
    return _class_means(columns) | {"count": len(images), "per_class": per_class}


def _class_means(columns: dict[str, list[Any]]) -> dict[str, float]:
    return {
        key: mean_of([value or 0.0 for value in compress(values, columns["count"])]) or 0.0
        for key, values in columns.items()
        if key != "count"
    }
