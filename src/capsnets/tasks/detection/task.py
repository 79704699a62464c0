"""Boxes around objects, each with a label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from capsnets.data.augment import mosaic, warp, warp_boxes
from capsnets.data.images.resizing import LETTERBOX_GREY, letterbox_scales
from capsnets.data.readers.detection.boxes import Boxes
from capsnets.data.splits import Split
from capsnets.models import Detector
from capsnets.tasks.base import LossSettings, Reading, Seen, Task
from capsnets.tasks.detection import anchors
from capsnets.tasks.detection.loss import detection_loss
from capsnets.tasks.detection.metrics import Found, Judged, judge, measure_boxes

MEASURED_SCORE, NMS_IOU, MAX_DETECTIONS, MAX_CANDIDATES = 0.001, 0.6, 300, 10_000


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


class BoxFindings(NamedTuple):
    images: list[Judged]
    loss: float


class Detection(Task):
    name = "detection"
    scores = {"map50": "mAP@.5", "map": "mAP@[.5:.95]", "precision": "precision", "recall": "recall"}
    class_scores = scores | {"map50": "AP@.5", "map": "AP@[.5:.95]", "count": "boxes"}
    losses = ("ciou",)
    settings = ("mosaic",)
    output_names = ("boxes", "scores")
    letterbox = True

    def move(self, images: Tensor, targets: Tensor, matrices: Tensor, in_mosaic: bool) -> tuple[Tensor, Tensor]:
        size, (sources, boxes) = images.shape[2:], mosaic(images, targets)
        if not in_mosaic:  # the boxes keep their shape, for a CUDA graph
            sources = images
            boxes[:, targets.shape[1] :, 4] = -1
        moved = warp(sources.float().sub(LETTERBOX_GREY), matrices, size).add_(LETTERBOX_GREY)
        return moved, warp_boxes(boxes, matrices, sources.shape[2:], size)

    def adapt(self, model: Detector, train: Split) -> list[str]:
        boxes = torch.cat([own[own[..., 4] >= 0] for own in train.targets(torch.arange(len(train)).split(256))])
        if not len(boxes):
            raise ValueError("The training images have no boxes, or only crowds.")
        sizes = boxes[:, 2:4] - boxes[:, :2]
        if (before := anchors.matched_share(sizes, model.anchors)) >= anchors.MIN_MATCHED:
            return []
        fitted = anchors.fit_anchors(sizes, model.anchors.numel() // 2)
        if (after := anchors.matched_share(sizes, fitted)) <= before:
            return [f"Only {before:.1%} of the boxes suit an anchor, and refitting the anchors does not help."]
        model.anchors.copy_(fitted.view_as(model.anchors))
        return [f"Refitted the anchors, which now suit {after:.1%} of the boxes and not {before:.1%}."]

    def loss(self, model: Detector, images: Tensor, outputs: Tensor, targets: Tensor, settings: LossSettings) -> Tensor:
        return len(outputs) * detection_loss(outputs, targets, model.anchors, images.shape[2:])

    def examine(self, model: Detector, logits: Tensor, targets: Tensor, split: Split, places: Tensor) -> BoxFindings:
        assert isinstance(split.annotations, Boxes)
        size, truths = split.image_shape[1:], map(split.annotations.__getitem__, split.rows[places].tolist())
        images = [
            judge(suppress(boxes, scores, truth.size, size, MEASURED_SCORE), truth)
            for boxes, scores, truth in zip(*self.exported(logits), truths, strict=True)
        ]
        return BoxFindings(images, len(logits) * detection_loss(logits, targets, model.anchors.cpu(), size).item())

    def summarize(self, findings: list[BoxFindings], classes: tuple[str, ...]) -> dict[str, Any]:
        metrics = measure_boxes([image for own in findings for image in own.images], classes)
        return {"loss": sum(own.loss for own in findings) / metrics["count"]} | metrics

    def read(self, logits: Tensor, images: Sequence[Seen], reading: Reading) -> list[Detections]:
        results = []
        for boxes, scores, (path, shape) in zip(*self.exported(logits), images, strict=True):
            found = zip(
                *(own.tolist() for own in suppress(boxes, scores, shape, reading.size, reading.min_score)), strict=True
            )
            results.append(
                Detections(path, [Detected(reading.classes[n], score, tuple(box)) for box, score, n in found])
            )
        return results

    def exported(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Corners `[batch, candidates, 4]` and scores `[batch, candidates, classes]`."""
        centres, sizes, objectness, classes = logits.split([2, 2, 1, logits.shape[2] - 5], dim=2)
        scores = objectness.sigmoid() * classes.sigmoid() if classes.shape[2] > 1 else objectness.sigmoid()
        return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2), scores


def suppress(boxes: Tensor, scores: Tensor, shape: Sequence[int], size: tuple[int, int], min_score: float) -> Found:
    """Non-maximum suppression within each class, in the pixels of an image of `shape` that was letterboxed to `size`.

    Args:
        boxes: `[candidates, 4]`, and their `scores` `[candidates, classes]`.
    """
    table = scores.numpy(force=True)
    places, labels = np.nonzero(table > min_score)
    best = np.argsort(-table[places, labels], kind="stable")[:MAX_CANDIDATES]
    places, labels = places[best], labels[best]
    corners = (boxes.numpy(force=True)[places] / letterbox_scales(tuple(shape), size)).clip(0, [shape[1], shape[0]] * 2)
    sizes, own = corners[:, 2:] - corners[:, :2], table[places, labels]
    shown = own * (sizes > 0).all(1)  # those in the margin have no area left
    arguments: Any = (np.hstack([corners[:, :2], sizes]), shown, labels.astype(np.int32), 0, NMS_IOU)
    kept = np.array(cv2.dnn.NMSBoxesBatched(*arguments)[:MAX_DETECTIONS], np.int64)
    return Found(corners[kept], own[kept], labels[kept])
