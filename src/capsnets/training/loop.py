"""The training loop."""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.data.augment import Augmentation, warp
from capsnets.data.preprocessing import Preprocessing
from capsnets.data.splits import Split
from capsnets.models import Classifier
from capsnets.nn import CapsuleBatchNorm
from capsnets.tasks import classification
from capsnets.training.optimisation import Optimisation
from capsnets.training.recipes import Recipe

_STEPS_BETWEEN_CHECKS = 50  # reading the loss makes the host wait for the device


class Loop:
    """Trains `model` on a split that lies on the model's device, an epoch at a time."""

    def __init__(
        self, model: Classifier, split: Split, preprocessing: Preprocessing, recipe: Recipe, seed: int, bfloat16: bool
    ) -> None:
        self.model, self.split, self.preprocessing, self.recipe, self.bfloat16 = (
            model,
            split,
            preprocessing,
            recipe,
            bfloat16,
        )
        self.device = split.images.device
        self.batch_size = min(recipe.batch_size, len(split.labels))
        self.steps_per_epoch = len(split.labels) // self.batch_size
        self.total_steps = recipe.epochs * self.steps_per_epoch
        self.steps_done = 0
        self.optimisation = Optimisation(model, recipe, self.total_steps)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        norms = (layer for layer in model.modules() if isinstance(layer, CapsuleBatchNorm | nn.BatchNorm2d))
        self.norm_momenta = {norm: norm.momentum for norm in norms if norm.momentum}

    def run_epoch(self, after_step: Callable[[], object]) -> float:
        """Take one pass over the split, less its last incomplete batch, and return the mean loss."""
        self.model.train()
        total_loss = torch.zeros((), device=self.device)
        for step, (images, labels) in enumerate(self._batches(), start=1):
            total_loss += self._step(images, labels)
            after_step()
            if (step % _STEPS_BETWEEN_CHECKS == 0 or step == self.steps_per_epoch) and not math.isfinite(total_loss):
                raise FloatingPointError(f"The loss stopped being finite by step {self.steps_done}.")
        return total_loss.item() / self.steps_per_epoch

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(len(self.split.labels), generator=self.generator, device=self.device)
        for rows in order.split(self.batch_size)[: self.steps_per_epoch]:
            images, labels = self.split.select(rows)
            yield warp(images, self._augmentation().draw(len(labels), self.generator)), labels

    def _augmentation(self) -> Augmentation:
        recipe = self.recipe
        if self.steps_done >= (1 - recipe.settle) * self.total_steps:
            return Augmentation(flip=recipe.flip)
        return Augmentation(recipe.shift, recipe.rotate, recipe.zoom, recipe.flip)

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        self.steps_done += 1
        # Early on the running statistics are plain means, or a short run would evaluate with their initial values.
        for norm, momentum in self.norm_momenta.items():
            if (self.steps_done - 1) * momentum < 1:
                norm.momentum = max(momentum, 1 / self.steps_done)
        loss = self._loss(images, labels)
        loss.backward()
        self.optimisation.step()
        return loss.detach()

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Of `[batch, channels, H, W]` with values from 0 to 255."""
        model, recipe, inputs = self.model, self.recipe, self.preprocessing.normalise(images)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            scores, drawn = (model(inputs), None) if model.decoder is None else model.reconstruct(inputs, labels)
        progress = self.steps_done / self.total_steps
        loss = classification.loss(recipe.loss, model, scores, labels, recipe.label_smoothing, progress)
        return loss if drawn is None else loss + recipe.reconstruction * F.mse_loss(drawn.float(), images / 255)
