"""A trained model, with all that it needs to read images and name its answers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from capsnets.data.holdout import Holdout
from capsnets.data.images import stack_images
from capsnets.data.inputs import ImageInput, expand_inputs, read_input
from capsnets.data.preprocessing import Preprocessing
from capsnets.data.stream import in_order
from capsnets.deploy.folding import fold
from capsnets.models import Classifier
from capsnets.tasks import classification
from capsnets.tasks.classification import Prediction

_CPU_PIXELS, _ACCELERATOR_PIXELS, _MAX_BATCH = 64 * 32 * 32, 1024 * 32 * 32, 256
_optimiser_steps = 0


@register_optimizer_step_post_hook
def _count_step(*_: Any) -> None:
    """Fused optimisers change weights without raising their version."""
    global _optimiser_steps
    _optimiser_steps += 1


@dataclass(frozen=True)
class Predictor:
    model: Classifier
    options: dict[str, Any]
    """All of the options that `create_model` was given."""
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    holdout: Holdout
    _folded: dict[tuple[int, ...], nn.Module] = field(default_factory=dict, init=False, repr=False, compare=False)

    def predict(self, images: ImageInput | Iterable[ImageInput]) -> list[Prediction]:
        """Classify image files, the image files under folders, arrays, tensors or Pillow images.

        An array is `[H, W]` or `[H, W, channels]` and a tensor `[channels, H, W]`, or either is a batch with four
        axes; uint8, or floats from 0 to 1. Each image is resized and converted as the training images were.
        """
        return list(self.stream(images))

    def stream(self, images: ImageInput | Iterable[ImageInput]) -> Iterator[Prediction]:
        """As `predict`, but yielding each batch's results as they come."""
        inputs, step = expand_inputs(images, self.preprocessing.channels), self.batch_size
        batches = [inputs[start : start + step] for start in range(0, len(inputs), step)]
        pixels = in_order(self._read, batches) if len(batches) > 1 else map(self._read, batches)
        for batch, logits in zip(batches, self.score_batches(pixels), strict=True):
            yield from classification.decode(
                logits, self.classes, [str(one) if isinstance(one, Path) else None for one in batch]
            )

    def scores(self, images: Tensor) -> Tensor:
        """uint8 `[count, channels, H, W]` -> logits `[count, classes]` on the same device."""
        return torch.cat(list(self.score_batches(images.split(self.batch_size))))

    def score_batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """`scores` of each batch, from a copy of the model in evaluation mode with its norms folded."""
        weights = _tensors(self.model)
        versions = (weight._version for weight in weights if not weight.is_inference())
        state = (_optimiser_steps, *map(Tensor.data_ptr, weights), *versions)
        if (folded := self._folded.get(state)) is None:  # the first call, or the model has been trained or moved
            self._folded.clear()
            folded = self._folded[state] = fold(self.model)
        for images in batches:
            with torch.no_grad():
                logits = self.model.to_logits(folded(self.preprocessing.normalise(images.to(weights[0].device))))
            yield logits.to(images.device)

    @property
    def batch_size(self) -> int:
        """On the CPU, few enough images for their maps to stay in the cache."""
        height, width = self.preprocessing.size
        pixels = _CPU_PIXELS if next(self.model.parameters()).is_cpu else _ACCELERATOR_PIXELS
        return min(_MAX_BATCH, max(1, pixels // (height * width)))

    def _read(self, inputs: list[Any]) -> Tensor:
        size, channels, white = self.preprocessing.size, self.preprocessing.channels, self.preprocessing.white
        return stack_images((read_input(image, channels) for image in inputs), size, channels, white)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_folded": {}}


def _tensors(model: nn.Module) -> list[Tensor]:
    """Its parameters and buffers; several times quicker than asking torch, which matters for one image."""
    tensors: list[Tensor | None] = []
    modules = [model]
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
        tensors += (*module._parameters.values(), *module._buffers.values())
    return [tensor for tensor in tensors if tensor is not None]
