"""Recipes are written for tens of thousands of 32x32 images. This fits them to larger images, and to fewer."""

import math
from dataclasses import replace

from capsnets.models import Network
from capsnets.settings.config import TrainConfig
from capsnets.training.setup.memory import saved_bytes_per_image
from capsnets.training.setup.recipes import Recipe

# A constant, not the machine's memory, so that one command means one run everywhere.
# It is for plain PyTorch in float32; the CPU kernels and bfloat16 each keep about half.
ACTIVATION_BUDGET = 8 * 2**30
MIN_STEPS = 300
_MIN_STEPS_PER_EPOCH, _SMALL_BATCH = 8, 16
_RECIPE_PIXELS = 32 * 32


def fit_to_data(
    wanted: TrainConfig, full: TrainConfig, model: Network, image_count: int, saved_bytes: int | None
) -> TrainConfig:
    """Adjust the batch, the rates and the epochs of `full`, wherever `wanted` left them to the recipe.

    The learning rates follow the square root of the batch. `model` must be on the CPU.

    Args:
        saved_bytes: `saved_bytes_per_image`, if it is known already.
    """
    recipe = Recipe.of(full)
    batch_size = wanted.batch_size or _fit_batch_size(recipe.batch_size, model, image_count, saved_bytes)
    scale = math.sqrt(batch_size / recipe.batch_size)
    return replace(
        full,
        batch_size=batch_size,
        learning_rate=wanted.learning_rate or recipe.learning_rate * scale,
        muon_learning_rate=wanted.muon_learning_rate or recipe.muon_learning_rate * scale,
        epochs=wanted.epochs or max(recipe.epochs, math.ceil(MIN_STEPS / max(1, image_count // batch_size))),
    )


def _fit_batch_size(batch_size: int, model: Network, image_count: int, saved_bytes: int | None) -> int:
    while batch_size > _SMALL_BATCH and image_count < _MIN_STEPS_PER_EPOCH * batch_size:
        batch_size //= 2
    if math.prod(model.problem.image_size) > _RECIPE_PIXELS:
        saved_bytes = saved_bytes or saved_bytes_per_image(model)
        while batch_size >= 4 and batch_size * saved_bytes > ACTIVATION_BUDGET:
            batch_size //= 2
    return batch_size
