"""The segmentation task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsnets.data.augment import warp, warp_masks
from capsnets.data.images.tiles import TileScorer, tile_size
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.readers.segmentation.reader import SegmentationReader
from capsnets.data.splits import Split
from capsnets.models import Problem
from capsnets.settings import AugmentationSettings
from capsnets.tasks.base import ChoiceInputs, ImageInfo, LossContext, ModelChoice, PostprocessOptions, Task
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.tasks.segmentation.defaults import MIN_RESIZED_DICE, PATCH_SIZE, choose_segmenter, resized_dice
from capsnets.tasks.segmentation.drawing import draw_mask, mask_picture
from capsnets.tasks.segmentation.loss import dice_losses, pixel_losses
from capsnets.tasks.segmentation.metrics import BatchOverlaps, count_overlap, mask_metrics
from capsnets.tasks.segmentation.report import report_section
from capsnets.tasks.segmentation.results import Segmented, to_mask
from capsnets.tasks.segmentation.tiling import compare_in_tiles, segment_in_tiles

_TORCH_IGNORE_INDEX = -100  # the default of `torch.nn.functional.cross_entropy`


@register_task
class Segmentation(Task):
    name = model_task = "segmentation"
    reader = SegmentationReader()
    metrics = {
        "miou": "mIoU",
        "foreground_miou": "without the background",
        "dice": "Dice",
        "thresholded_jaccard": "thresholded Jaccard",
    }
    class_metrics = {"iou": "IoU", "dice": "Dice", "count": "pixels"}
    losses = ("cross_entropy", "dice", "cross_entropy_dice")
    settings = ("background", "class_weights", "ignore_label", "label_smoothing", "masks", "patch_size", "teacher")
    default_model = "pt_unet"
    backbone_model = "pt_deeplabv3plus"
    package = __package__
    predict_options = ("out", "tile")
    results_need_files = True

    def choose_model(self, inputs: ChoiceInputs) -> ModelChoice:
        return choose_segmenter(self.default_model, inputs)

    def output_shape(self, problem: Problem) -> tuple[int, ...]:
        return problem.num_classes, *problem.image_size

    def prepare_model(self, model: Any, train: Split) -> list[str]:
        if (train.class_counts(model.problem.num_classes) > 0).sum() < 2:
            raise ValueError("The training masks have only one class, but training takes at least two.")
        assert isinstance(train.annotations, Masks)
        dice = resized_dice(train.annotations, train.image_shape[1:], train.rows.tolist())
        if dice >= MIN_RESIZED_DICE:
            return []
        return [f"At this size the masks keep a Dice of only {dice:.2f}; --patch-size {PATCH_SIZE} keeps them whole."]

    def augment(
        self, images: Tensor, targets: Tensor, matrices: Tensor, settings: AugmentationSettings
    ) -> tuple[Tensor, Tensor]:
        return warp(images, matrices), warp_masks(targets, matrices)

    def loss(self, model: Any, images: Tensor, outputs: Tensor, targets: Tensor, context: LossContext) -> Tensor:
        config = context.config
        logits = outputs.float().contiguous()
        total = outputs.new_zeros((), dtype=torch.float32)
        if config.loss in ("cross_entropy", "cross_entropy_dice"):
            total = total + pixel_losses(logits, targets, context.class_weights, config.label_smoothing).sum()
        if config.loss in ("dice", "cross_entropy_dice"):
            first_class = 1 if config.background else 0
            total = total + dice_losses(logits, targets, context.class_weights, first_class).sum()
        return total

    def targets_for_loss(self, targets: Tensor) -> Tensor:
        return targets.long().masked_fill_(targets == IGNORE, _TORCH_IGNORE_INDEX)

    def evaluate_batch(
        self, model: Any, logits: Tensor, targets: Tensor, split: Split, indices: Tensor
    ) -> BatchOverlaps:
        assert isinstance(split.annotations, Masks)
        masks = map(split.annotations.__getitem__, split.rows[indices].tolist())
        overlaps = [
            count_overlap(to_mask(image_logits, mask.shape), mask, len(image_logits))
            for image_logits, mask in zip(logits, masks, strict=True)
        ]
        first_class = int(split.annotations.encoding.has_background)
        return BatchOverlaps(np.stack(overlaps), pixel_losses(logits, targets).sum().item(), first_class)

    def evaluate_in_tiles(self, split: Split, index: int, score: TileScorer, batch_size: int) -> BatchOverlaps:
        masks, row = split.annotations, int(split.rows[index])
        assert isinstance(masks, Masks)
        actual = masks[row]
        predicted, loss = compare_in_tiles(split.originals[row], actual, split.image_shape[1:], score, batch_size)
        overlap = count_overlap(predicted, actual, len(masks.classes))
        return BatchOverlaps(overlap[None], loss, int(masks.encoding.has_background))

    def compute_metrics(self, batches: list[BatchOverlaps], classes: tuple[str, ...]) -> dict[str, Any]:
        metrics = mask_metrics(np.concatenate([batch.overlaps for batch in batches]), classes, batches[0].first_class)
        return {"loss": sum(batch.loss for batch in batches) / metrics["count"]} | metrics

    def report(self, inputs: ReportInputs) -> ReportSection:
        return report_section(inputs)

    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Segmented]:
        return [
            Segmented.from_mask(image.path, to_mask(image_logits, image.shape), options.classes)
            for image_logits, image in zip(logits, images, strict=True)
        ]

    def predict_in_tiles(
        self,
        image: np.ndarray,
        path: str | None,
        tile: int,
        score: TileScorer,
        batch_size: int,
        options: PostprocessOptions,
    ) -> Segmented:
        mask = segment_in_tiles(image, tile_size(tile, options.input_size), score, batch_size)
        return Segmented.from_mask(path, mask, options.classes)

    def draw(self, result: Segmented, picture: Image.Image, classes: tuple[str, ...]) -> dict[str, Image.Image]:
        return {"mask": mask_picture(result.mask, classes), "overlay": draw_mask(picture, result.mask)}

    def to_json(self, result: Segmented) -> dict[str, Any]:
        return {"path": result.path, "areas": result.areas, **(result.files or {})}

    def to_table(self, result: Segmented) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        return ("label", "area"), list(result.areas.items())

    def to_text(self, result: Segmented) -> list[str]:
        areas = ", ".join(f"{label} {area:.1%}" for label, area in result.areas.items())
        return [areas, *(result.files or {}).values()]
