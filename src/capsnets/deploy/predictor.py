"""A trained model, with all that it needs to read images and name its answers."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.images.inputs import ImageInput, describe_input, expand_inputs, read_input
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.images.stream import threaded_map
from capsnets.data.images.tiles import TileScorer
from capsnets.data.splitting.format_1 import Format1Record
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.deploy.fused_inference import Inference
from capsnets.deploy.pictures import PictureFolder
from capsnets.deploy.pixel_model import PixelModel
from capsnets.models import Network
from capsnets.tasks import ImageInfo, PostprocessOptions, Task
from capsnets.tasks.drawing import as_picture
from capsnets.utils.modules import device_of, evaluating

_MIN_TILE = 16
_CPU_BATCH_PIXELS = 64 * 32 * 32
_ACCELERATOR_BATCH_PIXELS = 1024 * 32 * 32
_MAX_BATCH = 256


@dataclass(frozen=True)
class Predictor:
    model: Network
    task: Task
    options: dict[str, Any]
    """All of the options that the model was built with."""
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    record: TrainingRecord | Format1Record = field(default_factory=TrainingRecord, repr=False, compare=False)
    """What the model has seen or, in weights of format 1, what it takes to draw its splits again."""
    seed: int | None = None
    """That with which the model was built. It decides any random tensors that the `state_dict` leaves out."""
    _inference: Inference = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_inference", Inference(self.model))

    def predict(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        out: str | os.PathLike[str] | None = None,
        min_score: float | None = None,
        nms_iou: float | None = None,
        tile: int | None = None,
        embeddings: bool = False,
        probability_maps: bool = False,
        on_error: Callable[[Exception], object] | None = None,
    ) -> list[Any]:
        """A result for each image: a `Prediction`, a `Segmented` or a `Detections`, by the task.

        Args:
            images: files, folders of files, arrays, tensors or Pillow images. An array is `[H, W]` or
                `[H, W, channels]` and a tensor `[channels, H, W]`, or either is a batch with four axes; on the scale
                of the training images. Each is converted, and resized or cut into tiles, as those were.
            out: a new or empty folder for the masks, and for pictures of the masks or boxes over their images.
            min_score: of the boxes that a detector gives; by default the threshold that its validation chose.
            nms_iou: a detector drops each box whose IoU with a better one of its class is above this; 0.6 unless set.
            tile: segment or detect in overlapping tiles whose longer side is this many of the image's pixels. A model
                that was trained on patches always works in tiles, by default of their size, and resizes none.
            embeddings: also give each image's class capsules, or a CNN's last features.
            probability_maps: also give a segmenter's probabilities for each pixel.
            on_error: is given the error of each image that cannot be read, which is then passed over and not raised.
        """
        return list(
            self.stream(
                images,
                out=out,
                min_score=min_score,
                nms_iou=nms_iou,
                tile=tile,
                embeddings=embeddings,
                probability_maps=probability_maps,
                on_error=on_error,
            )
        )

    def stream(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        out: str | os.PathLike[str] | None = None,
        min_score: float | None = None,
        nms_iou: float | None = None,
        tile: int | None = None,
        embeddings: bool = False,
        probability_maps: bool = False,
        on_error: Callable[[Exception], object] | None = None,
    ) -> Iterator[Any]:
        """As `predict`, but yielding results as they come."""
        flags = {"embeddings": embeddings or None, "probability_maps": probability_maps or None}
        self._check_options({"out": out, **flags}, tile, min_score=min_score, nms_iou=nms_iou)
        channels, image_format = self.preprocessing.channels, self.preprocessing.image_format
        inputs = expand_inputs(images, channels)
        folder = None if out is None else PictureFolder(Path(out).expanduser(), inputs)
        options = PostprocessOptions(self.classes, self.preprocessing.size, min_score, nms_iou, probability_maps)
        if tile or self.preprocessing.tiled:
            results = self._predict_in_tiles(inputs, tile, options)
        else:
            results = self._predict_whole(inputs, options, embeddings)
        for index, (image, result) in enumerate(zip(inputs, results, strict=True)):
            if isinstance(result, Exception):
                if on_error is None:
                    raise result
                on_error(result)
            elif folder:
                picture = as_picture(image_format.to_levels(read_input(image, channels), image))
                yield result._replace(files=folder.write(index, self.task.draw(result, picture, self.classes)))
            else:
                yield result

    def scores(self, images: Tensor) -> Tensor:
        """The model's outputs for `[count, channels, H, W]` from 0 to 255. A classifier's are converted to logits."""
        return torch.cat(list(self.score_batches(images.split(self.batch_size))))

    def score_batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """`scores` of each batch, from the model as it then is, in evaluation mode."""
        return map(self._score, batches)

    def tile_scorer(self, origin: str, size: tuple[int, int] | None = None) -> TileScorer:
        """A function from tiles `[h, w, channels]` of one shape, as they were read, to their `scores`.

        Args:
            origin: names their image in errors.
            size: at which the model sees them, by default that of training.
        """
        image_format = replace(self.preprocessing.image_format, size=size or self.preprocessing.size)

        def score(tiles: list[np.ndarray]) -> Tensor:
            outputs = self._score(image_format.stack(image_format.prepare(pixels, origin) for pixels in tiles))
            height, width = tiles[0].shape[:2]
            return outputs[..., :height, :width] if image_format.tiled else outputs  # without what filled them up

        return score

    def to_module(self) -> PixelModel:
        """A differentiable module from pixels to logits, as for saliency maps or adversarial examples.

        It holds `model` itself, and puts it in evaluation mode.
        """
        return PixelModel(self.model, self.preprocessing).eval()

    @property
    def batch_size(self) -> int:
        """On the CPU, few enough images for their maps to stay in the cache."""
        return self._batch_size_at(self.preprocessing.size)

    def _batch_size_at(self, size: tuple[int, int]) -> int:
        height, width = size
        pixels = _CPU_BATCH_PIXELS if device_of(self.model).type == "cpu" else _ACCELERATOR_BATCH_PIXELS
        return min(_MAX_BATCH, max(1, pixels // (height * width)))

    def _score(self, images: Tensor) -> Tensor:
        outputs = self._inference(self.preprocessing.normalize(images.to(device_of(self.model))))
        return self.model.to_logits(outputs).to(images.device)

    @torch.no_grad()
    def _embed(self, images: Tensor) -> np.ndarray:
        with evaluating(self.model):
            inputs = self.preprocessing.normalize(images.to(device_of(self.model)))
            return self.task.embed(self.model, inputs).float().cpu().numpy()

    def _check_options(self, others: dict[str, Any], tile: int | None, **fractions: float | None) -> None:
        for name, value in {**others, "tile": tile, **fractions}.items():
            if value is not None and name not in self.task.predict_options:
                raise ValueError(f"This model is for {self.task.name}, whose predictions take no {name}.")
        for name, fraction in fractions.items():
            if fraction is not None and not 0 <= fraction <= 1:
                raise ValueError(f"{name} must lie from 0 to 1, but got {fraction}.")
        if tile is not None and tile < _MIN_TILE:
            raise ValueError(f"tile must be at least {_MIN_TILE}, but got {tile}.")

    def _predict_whole(self, inputs: list[Any], options: PostprocessOptions, embeddings: bool) -> Iterator[Any]:
        """A result or an error for each input."""
        size = self.batch_size
        batches = [inputs[start : start + size] for start in range(0, len(inputs), size)]
        map_batches = threaded_map if len(batches) > 1 else map  # threads pay only if there is a batch to read ahead
        for pixels, outcomes in map_batches(self._read, batches):
            readable = [outcome for outcome in outcomes if isinstance(outcome, ImageInfo)]
            if embeddings and pixels is not None:
                embedded = zip(readable, self._embed(pixels), strict=True)
                readable = [image._replace(embedding=embedding) for image, embedding in embedded]
            results = iter(() if pixels is None else self.task.postprocess(self._score(pixels), readable, options))
            yield from (next(results) if isinstance(outcome, ImageInfo) else outcome for outcome in outcomes)

    def _read(self, inputs: list[Any]) -> tuple[Tensor | None, list[ImageInfo | Exception]]:
        """The readable images as one batch, and for each input its description or its error."""
        image_format = self.preprocessing.image_format
        prepared = []
        outcomes: list[ImageInfo | Exception] = []
        for source in inputs:  # only one image at a time is held at its own size
            try:
                image = read_input(source, self.preprocessing.channels)
                prepared.append(image_format.prepare(image, describe_input(source)))
                outcomes.append(ImageInfo(_path_of(source), image.shape[:2]))
            except (BrokenImageError, OSError) as error:
                outcomes.append(error)
        return image_format.stack(prepared) if prepared else None, outcomes

    def _predict_in_tiles(self, inputs: list[Any], tile: int | None, options: PostprocessOptions) -> Iterator[Any]:
        """A result or an error for each input."""
        for source in inputs:
            try:
                image = read_input(source, self.preprocessing.channels)
                size = self._input_size(image, tile)
                side = tile if tile and not self.preprocessing.tiled else max(size)
                score = self.tile_scorer(describe_input(source), size)
                result = self.task.predict_in_tiles(
                    image, _path_of(source), side, score, self._batch_size_at(size), options._replace(input_size=size)
                )
            except (BrokenImageError, OSError) as error:
                result = error
            yield result

    def _input_size(self, image: np.ndarray, tile: int | None) -> tuple[int, int]:
        """The size at which the model sees a tile. One that was trained on patches takes it at its own resolution."""
        height, width = self.preprocessing.size
        if tile and self.preprocessing.tiled:  # a small image is filled up no further than in training
            return min(tile, max(height, image.shape[0])), min(tile, max(width, image.shape[1]))
        return height, width


def _path_of(source: Any) -> str | None:
    return str(source) if isinstance(source, Path) else None
