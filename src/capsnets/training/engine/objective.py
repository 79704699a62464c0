"""What a step minimises."""

import torch
from torch import Tensor, nn

from capsnets.data.annotations import find_places
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.models import Network
from capsnets.settings.config import ClassWeights
from capsnets.tasks import task_of
from capsnets.tasks.base import LossSettings
from capsnets.training.setup.recipes import Recipe
from capsnets.utils.text import some_of


class Objective(nn.Module):
    """A model's loss, as the one `forward` that DDP needs to see.

    Args:
        class_weights: `[classes]`, what each class's images count for.
    """

    def __init__(
        self, model: Network, preprocessing: Preprocessing, recipe: Recipe, class_weights: Tensor, bfloat16: bool
    ) -> None:
        super().__init__()
        self.model, self.preprocessing, self.recipe = model, preprocessing, recipe
        self.class_weights, self.autocasts, self.task = class_weights, bfloat16, task_of(model.problem.model_name)

    def forward(self, images: Tensor, targets: Tensor, progress: Tensor) -> Tensor:
        """The sum over images `[batch, channels, H, W]`, from 0 to 255, when the fraction `progress` is done."""
        model, recipe, inputs = self.model, self.recipe, self.preprocessing.normalize(images)
        with torch.autocast(images.device.type, torch.bfloat16, self.autocasts, cache_enabled=False):
            outputs = self.task.run(model, inputs, targets)
        settings = LossSettings(
            recipe.loss, recipe.label_smoothing, recipe.reconstruction, self.class_weights, progress, recipe.background
        )
        return self.task.loss(model, images, outputs, targets, settings)


def weigh_classes(wanted: ClassWeights | None, classes: tuple[str, ...], counts: Tensor) -> Tensor:
    """Weights `[classes]` whose mean over the training split's `counts` is 1, so that they leave the rate alone."""
    counts = counts.float()
    weights = 1 / counts.clamp(min=1) if wanted == "balanced" else torch.ones_like(counts)
    by_name = wanted if isinstance(wanted, dict) else {}
    for (name, weight), place in zip(by_name.items(), find_places(map(str, by_name), classes), strict=True):
        if place is None:
            raise ValueError(f"class_weights names {name!r}, which is not among the classes: {some_of(classes, 20)}.")
        weights[place] = weight
    return weights * (counts.sum() / (weights @ counts))
