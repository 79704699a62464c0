"""A trained model, with all that it needs to read images and name its answers."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.images.inputs import ImageInput, expand_inputs, name_of, read_input
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.images.stream import in_order
from capsnets.data.splitting.format_1 import Holdout
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy.inference import Inference
from capsnets.deploy.pictures import PictureFolder
from capsnets.models import Network
from capsnets.tasks import Task, task_of
from capsnets.tasks.base import Reading, Seen
from capsnets.tasks.drawing import as_picture
from capsnets.tasks.segmentation.task import Segmented
from capsnets.tasks.segmentation.tiling import segment_in_tiles

MIN_SCORE, _MIN_TILE = 0.25, 16
_CPU_PIXELS, _ACCELERATOR_PIXELS, _MAX_BATCH = 64 * 32 * 32, 1024 * 32 * 32, 256


@dataclass(frozen=True)
class Predictor:
    model: Network
    options: dict[str, Any]
    """All of the options that `create_model` was given."""
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    record: TrainingRecord | Holdout = field(default_factory=TrainingRecord, repr=False, compare=False)
    """What the model has seen or, in weights of format 1, what it takes to draw its splits again."""
    _inference: Inference = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_inference", Inference(self.model))

    @property
    def task(self) -> Task:
        return task_of(self.model.problem.model_name)

    def predict(self, images: ImageInput | Iterable[ImageInput], **options: Any) -> list[Any]:
        """A `Prediction`, `Segmented` or `Detections` for each image. The options are those of `stream`.

        Images are files, folders of files, arrays, tensors or Pillow images. An array is `[H, W]` or `[H, W, channels]`
        and a tensor `[channels, H, W]`, or either is a batch with four axes; on the scale of the training
        images. Each is resized and converted as those were.
        """
        return list(self.stream(images, **options))

    def stream(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        out: str | os.PathLike[str] | None = None,
        min_score: float | None = None,
        tile: int | None = None,
        on_error: Callable[[Exception], object] | None = None,
    ) -> Iterator[Any]:
        """As `predict`, but yielding results as they come.

        Args:
            out: a new or empty folder for the masks, and for pictures of the masks or boxes over their images.
            min_score: of the boxes that a detector gives; 0.25 unless set.
            tile: segment in overlapping tiles whose longer side is this many of the image's pixels, not as a whole.
            on_error: is given the error of each image that cannot be read, which is then passed over and not raised.
        """
        self._check_options(out, min_score, tile)
        inputs = expand_inputs(images, self.preprocessing.channels)
        folder = None if out is None else PictureFolder(Path(out).expanduser(), inputs, self.classes)
        results = self._in_tiles(inputs, tile) if tile else self._whole(inputs, min_score)
        for index, (one, result) in enumerate(zip(inputs, results, strict=True)):
            if isinstance(result, Exception):
                if on_error is None:
                    raise result
                on_error(result)
            elif folder:
                levels = self.preprocessing.image_format.to_levels(read_input(one, self.preprocessing.channels), one)
                yield result._replace(files=folder.write(index, as_picture(levels), result))
            else:
                yield result

    def scores(self, images: Tensor) -> Tensor:
        """The outputs, with logits for scores, for `[count, channels, H, W]` from 0 to 255, on the same device."""
        return torch.cat(list(self.score_batches(images.split(self.batch_size))))

    def score_batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """`scores` of each batch, from the model as it then is, in evaluation mode."""
        return map(self._score, batches)

    def _score(self, images: Tensor) -> Tensor:
        outputs = self._inference(self.preprocessing.normalize(images.to(self._device)))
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
        """A result or an error for each input."""
        reading = Reading(self.classes, self.preprocessing.size, MIN_SCORE if min_score is None else min_score)
        size = self.batch_size
        batches = [inputs[start : start + size] for start in range(0, len(inputs), size)]
        for pixels, outcomes in in_order(self._read, batches) if len(batches) > 1 else map(self._read, batches):
            seen = [outcome for outcome in outcomes if isinstance(outcome, Seen)]
            results = iter(() if pixels is None else self.task.read(self._score(pixels), seen, reading))
            yield from (next(results) if isinstance(outcome, Seen) else outcome for outcome in outcomes)

    def _read(self, inputs: list[Any]) -> tuple[Tensor | None, list[Seen | Exception]]:
        image_format, prepared, outcomes = self.preprocessing.image_format, [], list[Seen | Exception]()
        for one in inputs:  # only one image at a time is held at its own size
            try:
                image = read_input(one, self.preprocessing.channels)
                prepared.append(image_format.prepare(image, name_of(one)))
                outcomes.append(Seen(_path_of(one), image.shape[:2]))
            except (BrokenImageError, OSError) as error:
                outcomes.append(error)
        return image_format.stack(prepared) if prepared else None, outcomes

    def _in_tiles(self, inputs: list[Any], tile: int) -> Iterator[Segmented | Exception]:
        image_format = self.preprocessing.image_format
        height, width = (max(1, round(tile * side / max(image_format.size))) for side in image_format.size)

        def score(origin: str, tiles: list[np.ndarray]) -> Tensor:
            return self._score(image_format.stack(image_format.prepare(own, origin) for own in tiles))

        for one in inputs:
            try:
                image = read_input(one, self.preprocessing.channels)
                mask = segment_in_tiles(image, (height, width), partial(score, name_of(one)), self.batch_size)
            except (BrokenImageError, OSError) as error:
                yield error
            else:
                yield Segmented.of(_path_of(one), mask, self.classes)


def _path_of(one: Any) -> str | None:
    return str(one) if isinstance(one, Path) else None
