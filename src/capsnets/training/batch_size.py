"""Recipes are written for 32x32 images. Larger ones get a batch that still fits in memory."""

import math
from dataclasses import replace

import torch

from capsnets.models import Classifier
from capsnets.models.summary import record_saved_bytes
from capsnets.training.config import TrainConfig
from capsnets.training.recipes import Recipe

# A constant, not the machine's memory, so that one command means one run everywhere.
ACTIVATION_BUDGET = 4 * 2**30
_RECIPE_PIXELS = 32 * 32


def fit_batch_size(wanted: TrainConfig, full: TrainConfig, model: Classifier) -> TrainConfig:
    """Halve the batch of `full` until `model`, on the CPU, keeps no more than the budget for backward.

    The learning rates follow its square root. Whatever `wanted` sets stays as it is.
    """
    recipe = Recipe.of(full)
    if wanted.batch_size is not None or math.prod(model.problem.image_size) <= _RECIPE_PIXELS:
        return full
    with torch.enable_grad(), record_saved_bytes(model) as saved:
        model.eval()(torch.zeros(1, model.problem.in_channels, *model.problem.image_size))
    batch_size = recipe.batch_size
    while batch_size >= 4 and batch_size * sum(saved) > ACTIVATION_BUDGET:
        batch_size //= 2
    scale = math.sqrt(batch_size / recipe.batch_size)
    return replace(
        full,
        batch_size=batch_size,
        learning_rate=wanted.learning_rate or recipe.learning_rate * scale,
        muon_learning_rate=wanted.muon_learning_rate or recipe.muon_learning_rate * scale,
    )
