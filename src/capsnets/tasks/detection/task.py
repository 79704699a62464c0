"""The detection task."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsnets.data.augment import mosaic as make_mosaic
from capsnets.data.augment import warp, warp_boxes
from capsnets.data.images.resizing import LETTERBOX_GREY
from capsnets.data.images.tiles import TileScorer, score_tiles, tile_size
from capsnets.data.readers.detection.boxes import Boxes
from capsnets.data.readers.detection.reader import DetectionReader
from capsnets.data.splits import Split
from capsnets.models import Detector, Problem
from capsnets.settings import AugmentationSettings, TrainConfig
from capsnets.tasks.base import ChoiceInputs, ImageInfo, LossContext, ModelChoice, PostprocessOptions, Task
from capsnets.tasks.detection.anchors import refit_anchors
from capsnets.tasks.detection.drawing import draw_boxes
from capsnets.tasks.detection.ensembling import DetectorEnsembling
from capsnets.tasks.detection.loss import detection_loss
from capsnets.tasks.detection.matching import (
    EVALUATION_SCORE,
    MIN_SCORE,
    BatchMatches,
    MatchedBoxes,
    ScoredBoxes,
    match_boxes,
)
from capsnets.tasks.detection.metrics import RankedBoxes, box_metrics
from capsnets.tasks.detection.report import report_section
from capsnets.tasks.detection.results import NMS_IOU, Detections, non_max_suppression
from capsnets.tasks.detection.threshold import best_threshold
from capsnets.tasks.detection.tiling import join_tiles
from capsnets.tasks.encoders import ENCODER, ENCODER_REASON, count_images, epochs_to_see, suits_pretrained_encoder
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection

_IMAGES_SEEN, _LEAST_EPOCHS = 4900, 12  # with a pretrained encoder


@register_task
class Detection(Task):
    name = model_task = "detection"
    reader = DetectionReader()
    metrics = {
        "map50": "mAP@.5",
        "map": "mAP@[.5:.95]",
        "f1": "F1",
        "precision": "precision at 0.1",
        "recall": "recall at 0.1",
    }
    other_metrics = {
        "threshold": "threshold",
        "precision_at_threshold": "precision at the threshold",
        "recall_at_threshold": "recall at the threshold",
    }
    class_metrics = {
        "map50": "AP@.5",
        "map": "AP@[.5:.95]",
        "f1": "F1",
        "precision_at_threshold": "precision",
        "recall_at_threshold": "recall",
        "count": "boxes",
    }
    losses = ("ciou",)
    settings = ("mosaic",)
    default_model = "pt_yolo"
    package = __package__
    ensembling = DetectorEnsembling
    letterbox = True
    predict_options = ("out", "min_score", "nms_iou", "tile")
    output_names = ("boxes", "scores")

    @property
    def threshold(self) -> float:
        """The score that a box must exceed, unless the user sets another."""
        return self.calibration.get("threshold", MIN_SCORE)

    def choose_model(self, inputs: ChoiceInputs) -> ModelChoice:
        if not suits_pretrained_encoder(inputs):
            return super().choose_model(inputs)
        epochs = epochs_to_see(_IMAGES_SEEN, count_images(inputs), _LEAST_EPOCHS)
        settings = {"options": {"backbone": ENCODER}, "epochs": epochs}
        return ModelChoice(self.default_model, ENCODER_REASON, settings)

    def output_shape(self, problem: Problem) -> tuple[int | None, ...]:
        return None, 5 + problem.num_classes

    def prepare_model(self, model: Detector, train: Split) -> list[str]:
        batches = train.targets(torch.arange(len(train)).split(256))
        boxes = torch.cat([targets[targets[..., 4] >= 0] for targets in batches])
        if not len(boxes):
            raise ValueError("The training images have no boxes, or only crowds.")
        return refit_anchors(model.anchors, boxes[:, 2:4] - boxes[:, :2])

    def augment(
        self, images: Tensor, targets: Tensor, matrices: Tensor, settings: AugmentationSettings
    ) -> tuple[Tensor, Tensor]:
        size = images.shape[2:]
        sources, boxes = make_mosaic(images, targets)
        if not settings.mosaic:  # the boxes keep their shape, for a CUDA graph
            sources = images
            boxes[:, targets.shape[1] :, 4] = -1
        moved = warp(sources.float().sub(LETTERBOX_GREY), matrices, size).add_(LETTERBOX_GREY)
        return moved, warp_boxes(boxes, matrices, sources.shape[2:], size)

    def loss(self, model: Detector, images: Tensor, outputs: Tensor, targets: Tensor, context: LossContext) -> Tensor:
        return len(outputs) * detection_loss(outputs, targets, model.anchors, images.shape[2:])

    def evaluate_batch(
        self, model: Detector, logits: Tensor, targets: Tensor, split: Split, indices: Tensor
    ) -> BatchMatches:
        assert isinstance(split.annotations, Boxes)
        size = split.image_shape[1:]
        truths = map(split.annotations.__getitem__, split.rows[indices].tolist())
        images = [
            match_boxes(non_max_suppression(boxes, scores, truth.size, size, EVALUATION_SCORE), truth)
            for boxes, scores, truth in zip(*self.export_outputs(logits), truths, strict=True)
        ]
        return BatchMatches(images, len(logits) * detection_loss(logits, targets, model.anchors.cpu(), size).item())

    def compute_metrics(self, batches: list[BatchMatches], classes: tuple[str, ...]) -> dict[str, Any]:
        images, thresholds = self._join(batches)
        metrics = box_metrics(images, classes, thresholds)
        threshold = thresholds[0] if len(set(thresholds)) == 1 else None
        return {"loss": sum(batch.loss for batch in batches) / len(images), "threshold": threshold} | metrics

    def calibrate(self, batches: list[BatchMatches], classes: tuple[str, ...], config: TrainConfig) -> dict[str, Any]:
        threshold = best_threshold(self._join(batches)[0])
        return {} if threshold is None else {"threshold": threshold}

    def statistic(self, batches: list[BatchMatches], classes: tuple[str, ...]) -> Statistic:
        images, thresholds = self._join(batches)
        return RankedBoxes(images, len(classes), thresholds).statistic()

    def report(self, inputs: ReportInputs) -> ReportSection:
        return report_section(inputs, *self._join(inputs.batches))

    def _join(self, batches: list[BatchMatches]) -> tuple[list[MatchedBoxes], list[float]]:
        """All images, and the threshold for each."""
        images = [image for batch in batches for image in batch.images]
        return images, [batch.threshold or self.threshold for batch in batches for _ in batch.images]

    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Detections]:
        return [
            Detections.from_boxes(image.path, self._find_boxes(candidates, image.shape, options), options.classes)
            for candidates, image in zip(logits, images, strict=True)
        ]

    def predict_in_tiles(
        self,
        image: np.ndarray,
        path: str | None,
        tile: int,
        score: TileScorer,
        batch_size: int,
        options: PostprocessOptions,
    ) -> Detections:
        tiles, found = [], []
        for part, candidates in score_tiles(image, tile_size(tile, options.input_size), score, batch_size):
            tiles.append(part)
            found.append(self._find_boxes(candidates, image[part.window].shape[:2], options))
        return Detections.from_boxes(path, join_tiles(tiles, found, _nms_iou(options)), options.classes)

    def _find_boxes(self, candidates: Tensor, shape: Sequence[int], options: PostprocessOptions) -> ScoredBoxes:
        """From the `candidates` `[count, 5 + classes]` of an image of `shape`."""
        (boxes,), (scores,) = self.export_outputs(candidates[None])
        min_score = self.threshold if options.min_score is None else options.min_score
        return non_max_suppression(boxes, scores, shape, options.input_size, min_score, _nms_iou(options))

    def draw(self, result: Detections, picture: Image.Image, classes: tuple[str, ...]) -> dict[str, Image.Image]:
        return {"overlay": draw_boxes(picture, result.boxes, classes)}

    def export_outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Corners `[batch, candidates, 4]` and scores `[batch, candidates, classes]`."""
        centres, sizes, objectness, classes = logits.split([2, 2, 1, logits.shape[2] - 5], dim=2)
        scores = objectness.sigmoid() * classes.sigmoid() if classes.shape[2] > 1 else objectness.sigmoid()
        return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2), scores

    def format_metric(self, key: str, value: float | None, decimals: int = 2) -> str:
        return f"{value:g}" if key == "threshold" and value else super().format_metric(key, value, decimals)

    def remarks(self, metrics: dict[str, Any]) -> list[str]:
        remarks = ["F1, and each class's precision and recall, are those of the boxes that score above the threshold."]
        if self.calibration:
            return [*remarks, "It was chosen for the best F1 on the validation split."]
        return [*remarks, "No validation split chose it."]

    def to_json(self, result: Detections) -> dict[str, Any]:
        return {"path": result.path, "boxes": [box._asdict() for box in result.boxes], **(result.files or {})}

    def to_table(self, result: Detections) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        header = ("label", "score", "left", "top", "right", "bottom")
        return header, [(label, score, *box) for label, score, box in result.boxes]

    def to_text(self, result: Detections) -> list[str]:
        counts = Counter(sorted(box.label for box in result.boxes))
        found = ", ".join(f"{count} {label}" for label, count in counts.items())
        return [found or "nothing", *(result.files or {}).values()]


def _nms_iou(options: PostprocessOptions) -> float:
    return NMS_IOU if options.nms_iou is None else options.nms_iou
