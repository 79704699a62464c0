"""Choosing from the data between whole images and patches, and between a pretrained encoder and a plain one."""

import math
from typing import Any

import cv2
import numpy as np

from capsnets.data.images.tiles import find_tiles
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.tasks.base import ChoiceInputs, ModelChoice
from capsnets.tasks.encoders import (
    ENCODER,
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
_IMAGES_SEEN, _PATCHES_SEEN = 2200, 4400
_PRETRAINED = {"batch_size": 4, "learning_rate": 0.01, "muon_learning_rate": 0.015, "backbone_rate": 0.1}


def choose_segmenter(model: str, inputs: ChoiceInputs) -> ModelChoice:
    """`model` with the settings that suit the data."""
    settings: dict[str, Any] = {}
    reasons = []
    if suits_pretrained_encoder(inputs):
        epochs = epochs_to_see(_IMAGES_SEEN, count_images(inputs), least=4)
        settings = _PRETRAINED | {"options": {"backbone": ENCODER}, "max_side": _PRETRAINED_SIDE, "epochs": epochs}
        reasons.append("a small set gains from its pretrained encoder")
    if uses_default_recipe(inputs) and not inputs.given.keys() & {"image_size", "max_side", "patch_size"}:
        masks = inputs.source.splits["train"].annotations
        assert isinstance(masks, Masks)
        size = inputs.sample.size(settings.get("max_side", _PLAIN_SIDE))
        if size != inputs.sample.median_size and (dice := resized_dice(masks, size)) < MIN_RESIZED_DICE:
            settings["patch_size"] = PATCH_SIZE
            reasons.append(f"the masks need patches (at {size[0]}x{size[1]} they would keep a Dice of {dice:.2f})")
    if uses_default_recipe(inputs) and (side := inputs.given.get("patch_size", settings.get("patch_size"))):
        patches = count_images(inputs) * len(find_tiles(inputs.sample.median_size, (side, side)))
        settings["epochs"] = epochs_to_see(_PATCHES_SEEN, patches, least=1)
        settings.setdefault("batch_size", _PRETRAINED["batch_size"])
    return ModelChoice(model, ", and ".join(reasons) or "it is the default for segmentation", settings)


def resized_dice(masks: Masks, size: tuple[int, int], rows: list[int] | None = None) -> float:
    """The Dice of a sample of the masks at `rows` with themselves, once they are resized to `size` and back."""
    rows = rows or list(range(len(masks)))
    overlaps = []
    for row in rows[:: math.ceil(len(rows) / _SAMPLED_MASKS)]:
        mask = masks[row]
        resized = cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        restored = cv2.resize(resized, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        overlaps.append(count_overlap(restored, mask, len(masks.classes)))
    dice = mask_metrics(np.stack(overlaps), masks.classes, int(masks.encoding.has_background))["dice"]
    return 1.0 if dice is None else dice
