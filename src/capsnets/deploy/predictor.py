"""A trained model, with all that it needs to read images and name its answers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsnets.data.holdout import Holdout
from capsnets.data.images import stack_images
from capsnets.data.inputs import ImageInput, expand_inputs, read_input
from capsnets.data.preprocessing import Preprocessing
from capsnets.models import Classifier
from capsnets.tasks import classification
from capsnets.tasks.classification import Prediction

_PIXELS_PER_BATCH = 128 * 32 * 32


@dataclass(frozen=True)
class Predictor:
    model: Classifier
    options: dict[str, Any]
    """All of the options that `create_model` was given."""
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    holdout: Holdout

    def predict(self, images: ImageInput | Iterable[ImageInput]) -> list[Prediction]:
        """Classify image files, the image files under folders, or uint8 arrays.

        An array is one image: `[H, W]`, `[H, W, 1]` or RGB `[H, W, 3]`. Each is resized and
        converted as the training images were.
        """
        return list(self.stream(images))

    def stream(self, images: ImageInput | Iterable[ImageInput]) -> Iterator[Prediction]:
        """As `predict`, but yielding each batch's results as they come."""
        inputs, size, channels = iter(expand_inputs(images)), self.preprocessing.size, self.preprocessing.channels
        while batch := list(islice(inputs, self._batch_size)):
            scores = self.scores(stack_images(map(read_input, batch), size, channels))
            paths = [str(image) if isinstance(image, Path) else None for image in batch]
            yield from classification.decode(scores, self.classes, paths)

    @torch.no_grad()
    def scores(self, images: Tensor) -> Tensor:
        """uint8 `[count, channels, H, W]` -> logits `[count, classes]` on the same device, in evaluation mode."""
        device = next(self.model.eval().parameters()).device
        batches = (self.preprocessing.normalise(batch.to(device)) for batch in images.split(self._batch_size))
        return torch.cat([self.model.to_logits(self.model(batch)) for batch in batches]).to(images.device)

    @property
    def _batch_size(self) -> int:
        height, width = self.preprocessing.size
        return min(128, max(1, _PIXELS_PER_BATCH // (height * width)))
