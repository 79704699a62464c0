"""Choosing from the data between whole images and patches, and between a pretrained encoder and a plain one."""

import math
from statistics import fmean
from typing import Any

import cv2
import numpy as np

from capsnets.data.images.tiles import find_tiles
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.tasks.base import ChoiceInputs, ModelChoice
from capsnets.tasks.encoders import (
    ENCODER,
    ENCODER_REASON,
    count_images,
    epochs_to_see,
    suits_pretrained_encoder,
    uses_default_recipe,
)
from capsnets.tasks.segmentation.metrics import count_overlap, mask_metrics

PATCH_SIZE = 128
MIN_RESIZED_DICE = 0.85
_PLAIN_SIDE, _PRETRAINED_SIDE = 128, 256  # the first is the default recipe's
_SAMPLED_MASKS = 16
_LEAST_SHARE = 0.001  # of the foreground's pixels, for a class to count
_IMAGES_SEEN, _PATCHES_SEEN = 2200, 4400
_MAX_PATCHES = 100_000  # more take hours on a CPU, and gigabytes of disk, so the user must ask for them
_BATCH_SIZE = 4
_PRETRAINED_RATES = {"learning_rate": 0.01, "muon_learning_rate": 0.015, "backbone_rate": 0.1}


def choose_segmenter(model: str, inputs: ChoiceInputs) -> ModelChoice:
    """`model` with the settings that suit the data."""
    settings: dict[str, Any] = {}
    reasons = []
    if suits_pretrained_encoder(inputs):
        epochs = epochs_to_see(_IMAGES_SEEN, count_images(inputs), least=4)
        settings = {"options": {"backbone": ENCODER}, "max_side": _PRETRAINED_SIDE, "epochs": epochs}
        settings |= _PRETRAINED_RATES
        reasons.append(ENCODER_REASON)
    patch_size = inputs.given.get("patch_size")
    if not patch_size and (reason := _reason_for_patches(inputs, settings.get("max_side", _PLAIN_SIDE))):
        patch_size = settings["patch_size"] = PATCH_SIZE
        reasons.append(reason)
    if patch_size and uses_default_recipe(inputs):
        settings["epochs"] = epochs_to_see(_PATCHES_SEEN, _count_patches(inputs, patch_size), least=1)
    if settings:
        settings["batch_size"] = max(_BATCH_SIZE, inputs.given.get("devices", 1))
    return ModelChoice(model, ", and ".join(reasons) or "it is the default for segmentation", settings)


def _reason_for_patches(inputs: ChoiceInputs, max_side: int) -> str | None:
    """Why the images should not be shrunk to `max_side`, if they should not and the user has left that open."""
    size = inputs.sample.size(max_side)
    is_open = uses_default_recipe(inputs) and not inputs.given.keys() & {"image_size", "max_side"}
    if not is_open or size == inputs.sample.median_size or _count_patches(inputs, PATCH_SIZE) > _MAX_PATCHES:
        return None
    masks = inputs.source.splits["train"].annotations
    assert isinstance(masks, Masks)
    dice = resized_dice(masks, size)
    if dice >= MIN_RESIZED_DICE:
        return None
    return f"the masks need patches (at {size[0]}x{size[1]} they would keep a Dice of {dice:.2f})"


def _count_patches(inputs: ChoiceInputs, side: int) -> int:
    per_image = fmean(len(find_tiles((height, width), (side, side))) for height, width, _ in inputs.sample.shapes)
    return round(count_images(inputs) * per_image)


def resized_dice(masks: Masks, size: tuple[int, int], rows: list[int] | None = None) -> float:
    """The Dice of a sample of the masks at `rows` with themselves, once they are resized to `size` and back.

    Masks of a single value say nothing, and neither does a class of a few stray pixels.
    """
    rows = [row for row in rows or range(len(masks)) if len(masks.summaries[row].counts) > 1]
    if not rows:
        return 1.0
    overlaps = []
    for row in rows[:: math.ceil(len(rows) / _SAMPLED_MASKS)]:
        mask = masks[row]
        resized = cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        restored = cv2.resize(resized, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        overlaps.append(count_overlap(restored, mask, len(masks.classes)))
    first_class = int(masks.encoding.has_background)
    foreground = list(mask_metrics(np.stack(overlaps), masks.classes)["per_class"].values())[first_class:]
    least = _LEAST_SHARE * sum(scores["count"] for scores in foreground)
    return fmean([scores["dice"] for scores in foreground if scores["count"] > least] or [1.0])
