"""Recipes are written for tens of thousands of 32x32 images. This fits them to larger images, and to fewer."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from capsnets.models import Network
from capsnets.settings import TrainConfig
from capsnets.training.setup.memory import saved_bytes_per_image

# A constant, not the machine's memory, so that one command means one run everywhere.
# It is for plain PyTorch in float32; the CPU kernels and bfloat16 each keep about half.
ACTIVATION_BUDGET = 8 * 2**30
MIN_STEPS = 300
_MIN_STEPS_PER_EPOCH, _SMALL_BATCH = 8, 16
_RECIPE_PIXELS = 32 * 32


def fit_to_data(
    config: TrainConfig, given: Collection[str], model: Network, image_count: int, saved_bytes: int | None
) -> TrainConfig:
    """Adjust the batch, the rates, the epochs and the shift of `config`, but for the settings that were `given`.

    The learning rates follow the square root of the batch.

    Args:
        model: on the CPU.
        image_count: of the training split.
        saved_bytes: `saved_bytes_per_image`, if it is known already.
    """
    batch_size = config.batch_size
    if "batch_size" not in given:
        batch_size = _fit_batch_size(batch_size, model, image_count, saved_bytes)
    scale = math.sqrt(batch_size / config.batch_size)
    shorter_side = min(model.problem.image_size)
    fitted: dict[str, Any] = {
        "batch_size": batch_size,
        "learning_rate": config.learning_rate * scale,
        "muon_learning_rate": config.muon_learning_rate * scale,
        "epochs": max(config.epochs, math.ceil(MIN_STEPS / max(1, image_count // batch_size))),
        "shift": min(config.shift, shorter_side // 2),
    }
    config = replace(config, **{name: value for name, value in fitted.items() if name not in given})
    if config.shift >= shorter_side:
        raise ValueError(f"A shift of {config.shift} would blank these images. Keep it below {shorter_side}.")
    return config


def _fit_batch_size(batch_size: int, model: Network, image_count: int, saved_bytes: int | None) -> int:
    while batch_size > _SMALL_BATCH and image_count < _MIN_STEPS_PER_EPOCH * batch_size:
        batch_size //= 2
    if math.prod(model.problem.image_size) > _RECIPE_PIXELS:
        saved_bytes = saved_bytes or saved_bytes_per_image(model)
        while batch_size >= 4 and batch_size * saved_bytes > ACTIVATION_BUDGET:
            batch_size //= 2
    return batch_size
