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
from capsnets.settings import AugmentationSettings, TrainConfig
from capsnets.tasks.base import ChoiceInputs, ImageInfo, LossContext, ModelChoice, PostprocessOptions, Task
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.tasks.segmentation.calibration import TEMPERATURES, best_temperature, temperature_losses
from capsnets.tasks.segmentation.defaults import MIN_RESIZED_DICE, PATCH_SIZE, choose_segmenter, resized_dice
from capsnets.tasks.segmentation.distances import hausdorff_distances
from capsnets.tasks.segmentation.drawing import draw_mask, mask_picture
from capsnets.tasks.segmentation.ensembling import SegmenterEnsembling
from capsnets.tasks.segmentation.loss import dice_losses, pixel_losses
from capsnets.tasks.segmentation.metrics import BatchOverlaps, count_overlap, join_batches, mask_metrics, mask_statistic
from capsnets.tasks.segmentation.report import report_section
from capsnets.tasks.segmentation.results import Segmented, to_mask, to_probabilities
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
    other_metrics = {"sensitivity": "sensitivity", "hd95": "HD95"}
    class_metrics = {"iou": "IoU", "dice": "Dice", **other_metrics, "count": "pixels"}
    losses = ("cross_entropy", "dice", "cross_entropy_dice")
    settings = ("background", "class_weights", "ignore_label", "label_smoothing", "masks", "patch_size", "teacher")
    default_model = "pt_unet"
    backbone_model = "pt_deeplabv3plus"
    package = __package__
    ensembling = SegmenterEnsembling
    class_activation = "softmax"
    predict_options = ("out", "probability_maps", "tile")
    results_need_files = True

    @property
    def temperature(self) -> float:
        """What the logits are divided by before the softmax."""
        return self.calibration.get("temperature", 1.0)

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
        masks = split.annotations
        assert isinstance(masks, Masks)
        losses = pixel_losses(logits, targets).tolist()
        images = []
        for image_logits, row, loss in zip(logits, split.rows[indices].tolist(), losses, strict=True):
            actual = masks[row]
            by_temperature = self._temperature_losses(image_logits, actual)
            images.append(self._compare(to_mask(image_logits, actual.shape), actual, loss, by_temperature, masks))
        return join_batches(images)

    def evaluate_in_tiles(self, split: Split, index: int, score: TileScorer, batch_size: int) -> BatchOverlaps:
        masks, row = split.annotations, int(split.rows[index])
        assert isinstance(masks, Masks)
        actual = masks[row]
        predicted, loss, by_temperature = compare_in_tiles(
            split.originals[row], actual, split.image_shape[1:], score, batch_size, self._temperature_losses
        )
        return self._compare(predicted, actual, loss, by_temperature, masks)

    def _temperature_losses(self, logits: Tensor, actual: np.ndarray) -> np.ndarray:
        return np.zeros(len(TEMPERATURES)) if self.brief else temperature_losses(logits, actual)

    def _compare(
        self, predicted: np.ndarray, actual: np.ndarray, loss: float, by_temperature: np.ndarray, masks: Masks
    ) -> BatchOverlaps:
        """One image as a batch."""
        first_class = int(masks.encoding.has_background)
        overlap = count_overlap(predicted, actual, len(masks.classes))
        if self.brief:
            distances = np.full(len(masks.classes), np.nan)
        else:
            distances = hausdorff_distances(predicted, actual, overlap, first_class)
        return BatchOverlaps(overlap[None], distances[None], loss, by_temperature, first_class)

    def compute_metrics(self, batches: list[BatchOverlaps], classes: tuple[str, ...]) -> dict[str, Any]:
        joined = join_batches(batches)
        metrics = mask_metrics(joined.overlaps, classes, joined.first_class, joined.distances)
        return {"loss": joined.loss / metrics["count"]} | metrics

    def calibrate(self, batches: list[BatchOverlaps], classes: tuple[str, ...], config: TrainConfig) -> dict[str, Any]:
        return {"temperature": best_temperature(join_batches(batches).temperature_losses)}

    def statistic(self, batches: list[BatchOverlaps], classes: tuple[str, ...]) -> Statistic:
        return mask_statistic(join_batches(batches), classes, [*self.metrics, *self.other_metrics])

    def report(self, inputs: ReportInputs) -> ReportSection:
        return report_section(inputs)

    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Segmented]:
        results = []
        for image_logits, image in zip(logits, images, strict=True):
            mask = to_mask(image_logits, image.shape)
            maps = to_probabilities(image_logits, image.shape, self.temperature) if options.probability_maps else None
            results.append(Segmented.from_mask(image.path, mask, options.classes, maps))
        return results

    def predict_in_tiles(
        self,
        image: np.ndarray,
        path: str | None,
        tile: int,
        score: TileScorer,
        batch_size: int,
        options: PostprocessOptions,
    ) -> Segmented:
        maps = np.empty((len(options.classes), *image.shape[:2]), np.float32) if options.probability_maps else None
        size = tile_size(tile, options.input_size)
        mask = segment_in_tiles(image, size, score, batch_size, maps, self.temperature)
        return Segmented.from_mask(path, mask, options.classes, maps)

    def draw(
        self, result: Segmented, picture: Image.Image, classes: tuple[str, ...]
    ) -> dict[str, Image.Image | np.ndarray]:
        maps = {} if result.probabilities is None else {"probabilities": result.probabilities}
        return {"mask": mask_picture(result.mask, classes), "overlay": draw_mask(picture, result.mask), **maps}

    def export_outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Logits whose softmax is the calibrated probabilities."""
        return (logits / self.temperature,)

    def format_metric(self, key: str, value: float | None, decimals: int = 2) -> str:
        if key == "hd95" and value is not None:
            return f"{value:.{decimals}f} px"
        return super().format_metric(key, value, decimals)

    def remarks(self, metrics: dict[str, Any]) -> list[str]:
        remarks = ["HD95 is the mean 95% Hausdorff distance, in the masks' own pixels."]
        if count := metrics.get("unmatched"):
            cases = "1 case" if count == 1 else f"{count:,} cases"
            remarks.append(f"In {cases} only one of an image's two masks has a class, which counts as its diagonal.")
        return remarks

    def to_json(self, result: Segmented) -> dict[str, Any]:
        return {"path": result.path, "areas": result.areas, **(result.files or {})}

    def to_table(self, result: Segmented) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        return ("label", "area"), list(result.areas.items())

    def to_text(self, result: Segmented) -> list[str]:
        areas = ", ".join(f"{label} {area:.1%}" for label, area in result.areas.items())
        return [areas, *(result.files or {}).values()]
