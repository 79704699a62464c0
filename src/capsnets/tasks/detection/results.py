"""From a detector's candidates to boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from torch import Tensor

from capsnets.data.images.resizing import letterbox_scales
from capsnets.tasks.detection.metrics import ScoredBoxes

MIN_SCORE = 0.25
"""Of the boxes that a user is given, unless they set another."""
NMS_IOU = 0.6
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


def non_max_suppression(
    boxes: Tensor, scores: Tensor, shape: Sequence[int], size: tuple[int, int], min_score: float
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
    sizes, box_scores = corners[:, 2:] - corners[:, :2], table[indices, labels]
    shown = np.where((sizes > 0).all(1), box_scores, 0)  # those in the margin have no area left
    # OpenCV's, since importing torchvision would double the time that `capsnets predict` takes.
    arguments: Any = (np.hstack([corners[:, :2], sizes]), shown, labels.astype(np.int32), 0, NMS_IOU)
    kept = np.array(cv2.dnn.NMSBoxesBatched(*arguments)[:MAX_DETECTIONS], np.int64)
    return ScoredBoxes(corners[kept], box_scores[kept], labels[kept])
