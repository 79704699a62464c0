"""Which classifier suits the user's images."""

from typing import Any

from capsnets.data.named import SAMPLE
from capsnets.ops.checks import as_pair
from capsnets.tasks.base import ChoiceInputs, ModelChoice

BACKBONE = "resnet18.a1_in1k"
_FROM_SCRATCH = "pt_fastnet"
_TINY_SIDE, _SMALL_SIDE, _ENLARGED_SIDE, _PHOTO_SIDE = 24, 64, 128, 224
_MANY_IMAGES = 5000
# Fine-tuning passes over about this many pixels. A constant, so that one command means one run everywhere.
_PIXEL_BUDGET, _MIN_EPOCHS, _MAX_EPOCHS = 8 * 10**8, 4, 15


def choose_classifier(inputs: ChoiceInputs, default: str, on_backbone: str) -> ModelChoice:
    """One of these two models, or `pt_fastnet`."""
    given, named = inputs.given, inputs.source.named
    names_backbone = isinstance(given.get("pretrained"), str) or "backbone_rate" in given
    if named is not None and named.name == SAMPLE and not names_backbone:
        return ModelChoice(default, "this is the demo")
    if given.get("options") or given.get("recipe", "default") != "default":
        return ModelChoice(default, "options or a recipe without a model are that model's")
    if not inputs.may_pretrain:
        return ModelChoice(_FROM_SCRATCH, "pretrained weights are turned off")
    if not names_backbone and (reason := _reason_against_pretraining(inputs)):
        return ModelChoice(_FROM_SCRATCH, reason)

    settings: dict[str, Any] = {"options": {"backbone": BACKBONE}} | enlarge_for_backbone(inputs)
    height, width = settings.get("image_size") or _size(inputs)
    if given.get("backbone_rate") != 0:
        epochs = round(_PIXEL_BUDGET / (_count(inputs) * height * width))
        settings["epochs"] = min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS)
    if names_backbone:
        reason = "the settings are those of a pretrained backbone"
    elif max(_size(inputs)) <= _SMALL_SIDE:
        reason = f"{_count(inputs):,} small images are too few to learn from scratch"
    else:
        reason = "photos and scans gain from a pretrained backbone"
    return ModelChoice(on_backbone, reason, settings)


def enlarge_for_backbone(inputs: ChoiceInputs) -> dict[str, Any]:
    """The `image_size` for a few small images, of which a backbone's last map would have a single cell."""
    size = _size(inputs)
    is_set = bool(inputs.given.keys() & {"image_size", "max_side"})
    if is_set or not inputs.may_pretrain or max(size) >= _ENLARGED_SIDE or _count(inputs) > _MANY_IMAGES:
        return {}
    return {"image_size": [max(1, round(side * _ENLARGED_SIDE / max(size))) for side in size]}


def _reason_against_pretraining(inputs: ChoiceInputs) -> str | None:
    height, width = _size(inputs)
    if inputs.sample.channels not in (1, 3):
        return f"images with {inputs.sample.channels} channels are not photos"
    if min(height, width) < _TINY_SIDE:
        return f"{height}x{width} images are too small for a pretrained backbone"
    if max(height, width) <= _SMALL_SIDE and _count(inputs) > _MANY_IMAGES:
        return f"{_count(inputs):,} small images are enough to learn from scratch"
    return None


def _size(inputs: ChoiceInputs) -> tuple[int, int]:
    """The height and the width that a backbone would get, unless the images are enlarged."""
    if "image_size" in inputs.given:
        return as_pair("train", "image_size", inputs.given["image_size"])
    return inputs.sample.size(inputs.given.get("max_side", _PHOTO_SIDE))


def _count(inputs: ChoiceInputs) -> int:
    return min(inputs.image_count, inputs.given.get("max_images", inputs.image_count))
