"""What a step minimises."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.data.labels import find_places
from capsnets.data.listing import some_of
from capsnets.data.preprocessing import Preprocessing
from capsnets.models import Classifier
from capsnets.tasks import classification
from capsnets.training.config import ClassWeights
from capsnets.training.recipes import Recipe


class Objective(nn.Module):
    """A model's loss, as the one `forward` that DDP needs to see.

    Args:
        class_weights: `[classes]`, what each class's images count for.
    """

    def __init__(
        self, model: Classifier, preprocessing: Preprocessing, recipe: Recipe, class_weights: Tensor, bfloat16: bool
    ) -> None:
        super().__init__()
        self.model, self.preprocessing, self.recipe = model, preprocessing, recipe
        self.class_weights, self.autocasts = class_weights, bfloat16

    def forward(self, images: Tensor, labels: Tensor, progress: Tensor) -> Tensor:
        """The sum over images `[batch, channels, H, W]`, from 0 to 255, when the fraction `progress` is done."""
        model, recipe, inputs = self.model, self.recipe, self.preprocessing.normalise(images)
        with torch.autocast(images.device.type, torch.bfloat16, self.autocasts, cache_enabled=False):
            scores, drawn = (model(inputs), None) if model.decoder is None else model.reconstruct(inputs, labels)
        losses = classification.losses(recipe.loss, model, scores, labels, recipe.label_smoothing, progress)
        loss = (losses * self.class_weights[labels]).sum()
        return (
            loss
            if drawn is None
            else loss + recipe.reconstruction * len(labels) * F.mse_loss(drawn.float(), images / 255)
        )


def weigh_classes(wanted: ClassWeights | None, classes: tuple[str, ...], labels: Tensor) -> Tensor:
    """Weights `[classes]` whose mean over the training `labels` is 1, so that they leave the learning rate alone."""
    counts = labels.bincount(minlength=len(classes)).float()
    weights = 1 / counts.clamp(min=1) if wanted == "balanced" else torch.ones_like(counts)
    by_name = wanted if isinstance(wanted, dict) else {}
    for (name, weight), place in zip(by_name.items(), find_places(map(str, by_name), classes), strict=True):
        if place is None:
            raise ValueError(f"class_weights names {name!r}, which is not among the classes: {some_of(classes, 20)}.")
        weights[place] = weight
    return weights * (len(labels) / (weights @ counts))
