"""From a detector's candidates to boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from torch import Tensor

from capsnets.data.images.resizing import letterbox_scales
from capsnets.tasks.detection.matching import ScoredBoxes

NMS_IOU = 0.6
"""Of the metrics, and of predictions unless the user sets another."""
MAX_DETECTIONS = 300
MAX_CANDIDATES = 10_000


class Detected(NamedTuple):
    label: str
    score: float
    """The objectness times the class's probability."""
    box: tuple[float, ...]
    """Left, top, right and bottom, in the image's own pixels."""


class Detections(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    boxes: list[Detected]
    """The best first."""
    files: dict[str, str] | None = None
    """The path of its `overlay`, if that was written."""

    @classmethod
    def from_boxes(cls, path: str | None, boxes: ScoredBoxes, classes: Sequence[str]) -> "Detections":
        rows = zip(boxes.labels.tolist(), boxes.scores.tolist(), boxes.corners.tolist(), strict=True)
        return cls(path, [Detected(classes[label], score, tuple(box)) for label, score, box in rows])


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    shape: Sequence[int],
    size: tuple[int, int],
    min_score: float,
    nms_iou: float = NMS_IOU,
) -> ScoredBoxes:
    """Non-maximum suppression within each class, in the pixels of an image of `shape` that was letterboxed to `size`.

    Args:
        boxes: `[candidates, 4]`, and their `scores` `[candidates, classes]`.
    """
    table = scores.numpy(force=True)
    indices, labels = np.nonzero(table > min_score)
    best = np.argsort(-table[indices, labels], kind="stable")[:MAX_CANDIDATES]
    indices, labels = indices[best], labels[best]
    corners = (boxes.numpy(force=True)[indices] / letterbox_scales(tuple(shape), size)).clip(
        0, [shape[1], shape[0]] * 2
    )
    return suppress(ScoredBoxes(corners, table[indices, labels], labels), nms_iou, MAX_DETECTIONS)


def suppress(boxes: ScoredBoxes, nms_iou: float, max_count: int | None = None) -> ScoredBoxes:
    """The boxes that have an area and overlap no better one of their class by more than `nms_iou`, the best first."""
    corners, scores, labels = boxes
    sizes = corners[:, 2:] - corners[:, :2]
    shown = np.where((sizes > 0).all(1), scores, 0)  # those in the margin have no area left
    # OpenCV's, since importing torchvision would double the time that `capsnets predict` takes.
    arguments: Any = (np.hstack([corners[:, :2], sizes]), shown, labels.astype(np.int32), 0, nms_iou)
    kept = np.array(cv2.dnn.NMSBoxesBatched(*arguments)[:max_count], np.int64)
    return ScoredBoxes(corners[kept], scores[kept], labels[kept])
