"""A trained model, with all that it needs to read images and name its answers."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnets.data.holdout import Holdout
from capsnets.data.images import stack_images
from capsnets.data.inputs import ImageInput, expand_inputs, read_input
from capsnets.data.preprocessing import Preprocessing
from capsnets.data.stream import in_order
from capsnets.deploy.inference import Inference
from capsnets.deploy.pictures import PictureFolder
from capsnets.deploy.tiling import segment_in_tiles
from capsnets.models import Network
from capsnets.tasks import Task, task_of
from capsnets.tasks.drawing import as_picture
from capsnets.tasks.segmentation import Segmented
from capsnets.tasks.task import Reading, Seen

MIN_SCORE, _MIN_TILE = 0.25, 16
_CPU_PIXELS, _ACCELERATOR_PIXELS, _MAX_BATCH = 64 * 32 * 32, 1024 * 32 * 32, 256


@dataclass(frozen=True)
class Predictor:
    model: Network
    options: dict[str, Any]
    """All of the options that `create_model` was given."""
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    holdout: Holdout
    _inference: Inference = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_inference", Inference(self.model))

    @property
    def task(self) -> Task:
        return task_of(self.model.problem.model_name)

    def predict(self, images: ImageInput | Iterable[ImageInput], **options: Any) -> list[Any]:
        """A `Prediction`, `Segmented` or `Detections` for each image. The options are those of `stream`.

        Images are files, folders of files, arrays, tensors or Pillow images. An array is `[H, W]` or `[H, W, channels]`
        and a tensor `[channels, H, W]`, or either is a batch with four axes; uint8, or floats from 0 to 1. Each image
        is resized and converted as the training images were.
        """
        return list(self.stream(images, **options))

    def stream(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        out: str | os.PathLike[str] | None = None,
        min_score: float | None = None,
        tile: int | None = None,
    ) -> Iterator[Any]:
        """As `predict`, but yielding results as they come.

        Args:
            out: a new or empty folder for the masks, and for pictures of the masks or boxes over their images.
            min_score: of the boxes that a detector gives; 0.25 unless set.
            tile: segment in overlapping tiles whose longer side is this many of the image's pixels, not as a whole.
        """
        self._check_options(out, min_score, tile)
        inputs = expand_inputs(images, self.preprocessing.channels)
        folder = None if out is None else PictureFolder(Path(out).expanduser(), inputs, self.classes)
        results = (self._in_tiles(one, tile) for one in inputs) if tile else self._whole(inputs, min_score)
        for index, (one, result) in enumerate(zip(inputs, results, strict=True)):
            if folder:
                picture = as_picture(read_input(one, self.preprocessing.channels), self.preprocessing.white)
                result = result._replace(files=folder.write(index, picture, result))
            yield result

    def scores(self, images: Tensor) -> Tensor:
        """uint8 `[count, channels, H, W]` -> the model's outputs, with logits for scores, on the same device."""
        return torch.cat(list(self.score_batches(images.split(self.batch_size))))

    def score_batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """`scores` of each batch, from the model as it then is, in evaluation mode."""
        return map(self._score, batches)

    def _score(self, images: Tensor) -> Tensor:
        outputs = self._inference(self.preprocessing.normalise(images.to(self._device)))
        return self.model.to_logits(outputs).to(images.device)

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def batch_size(self) -> int:
        """On the CPU, few enough images for their maps to stay in the cache."""
        height, width = self.preprocessing.size
        pixels = _CPU_PIXELS if self._device.type == "cpu" else _ACCELERATOR_PIXELS
        return min(_MAX_BATCH, max(1, pixels // (height * width)))

    def _check_options(self, out: object, min_score: float | None, tile: int | None) -> None:
        task = self.task.name
        if out is not None and task == "classification":
            raise ValueError("A classifier has no masks or boxes to write, so it takes no out.")
        if min_score is not None and (task != "detection" or not 0 <= min_score <= 1):
            raise ValueError(
                f"min_score is for detectors, and lies from 0 to 1, but this {task} model got {min_score}."
            )
        if tile is not None and (task != "segmentation" or tile < _MIN_TILE):
            raise ValueError(f"tile is for segmenters, and is at least {_MIN_TILE}, but this {task} model got {tile}.")

    def _whole(self, inputs: list[Any], min_score: float | None) -> Iterator[Any]:
        reading = Reading(self.classes, self.preprocessing.size, MIN_SCORE if min_score is None else min_score)
        batches = [inputs[start : start + self.batch_size] for start in range(0, len(inputs), self.batch_size)]
        for pixels, seen in in_order(self._read, batches) if len(batches) > 1 else map(self._read, batches):
            yield from self.task.read(self._score(pixels), seen, reading)

    def _in_tiles(self, one: Any, tile: int) -> Segmented:
        height, width = (max(1, round(tile * side / max(self.preprocessing.size))) for side in self.preprocessing.size)
        image = read_input(one, self.preprocessing.channels)
        mask = segment_in_tiles(image, (height, width), lambda tiles: self._score(self._stack(tiles)), self.batch_size)
        return Segmented.of(_path_of(one), mask, self.classes)

    def _read(self, inputs: list[Any]) -> tuple[Tensor, list[Seen]]:
        seen = []

        def read(one: Any) -> np.ndarray:  # only one image at a time is held at its own size
            image = read_input(one, self.preprocessing.channels)
            seen.append(Seen(_path_of(one), image.shape[:2]))
            return image

        return self._stack(map(read, inputs)), seen

    def _stack(self, images: Iterable[np.ndarray]) -> Tensor:
        own = self.preprocessing
        return stack_images(images, own.size, own.channels, own.white, own.letterbox)


def _path_of(one: Any) -> str | None:
    return str(one) if isinstance(one, Path) else None
