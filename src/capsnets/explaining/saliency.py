"""Which pixels speak for a class."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsnets.data.images.inputs import ImageInput, describe_input, expand_inputs, read_input
from capsnets.data.images.tiles import Tile, find_tiles
from capsnets.deploy import weights
from capsnets.deploy.ensemble import Ensemble
from capsnets.deploy.predictor import Predictor
from capsnets.explaining.attribution import conductance, has_self_attention, occlusion
from capsnets.explaining.sheets import heat
from capsnets.models import ModelSource
from capsnets.ops.checks import check_choice
from capsnets.tasks.drawing import as_picture
from capsnets.utils.modules import device_of
from capsnets.utils.text import did_you_mean, some_of

_METHODS = {"conductance": conductance, "occlusion": occlusion}
_MEDIAN_SIDE = 256
_LEAST_SIDE, _MOST_SIDE = 224, 768  # of a picture


class Saliency(NamedTuple):
    path: str | None
    """`None` for an image that was not given as a file."""
    label: str
    """The class that is explained."""
    probability: float
    """The class's; for a segmenter, the highest in any pixel."""
    map: np.ndarray
    """float32 `[H, W]` at the image's own size: 1 where the evidence for the class is strongest, and 0 where there is
    none, or where it speaks against the class."""


def saliency(
    run: str | os.PathLike[str] | Predictor,
    images: ImageInput | Iterable[ImageInput],
    label: str | None = None,
    *,
    method: str = "auto",
    device: str = "auto",
    model: ModelSource | None = None,
) -> list[Saliency]:
    """For each image, a map of the pixels that speak for a class to a classifier or a segmenter.

    Args:
        run: a run folder, a weights file, the name of a shipped model, or what `load` returned.
        images: as `predict` takes them.
        label: the class's name. By default the likeliest; for a segmenter, the largest but the first.
        method: "conductance", "occlusion", or "auto", which takes occlusion for a transformer only.
        device: "auto", "cpu", "cuda" or "cuda:1".
        model: your own network, as `load` takes it.
    """
    predictor = run if isinstance(run, Predictor) else weights.load(run, device, model=model)
    explainer = Explainer(predictor, label, method)
    return list(map(explainer.explain, expand_inputs(images, predictor.preprocessing.channels)))


class Explainer:
    """Makes the maps of one model. The arguments are those of `saliency`."""

    def __init__(self, predictor: Predictor, label: str | None, method: str) -> None:
        check_choice("saliency", "method", method, ("auto", *_METHODS))
        if predictor.task.class_activation is None:
            raise ValueError(f"This model is for {predictor.task.name}, which has no saliency maps.")
        if isinstance(predictor, Ensemble):
            raise ValueError("Each fold's model has maps of its own. Give one fold's folder, such as RUN/fold-1.")
        classes = predictor.classes
        if label is not None and str(label) not in classes:
            advice = did_you_mean(str(label), classes) or f" Its classes are {some_of(classes, 10)}."
            raise ValueError(f"The model has no class {label!r}.{advice}")
        if method == "auto":
            method = "occlusion" if has_self_attention(predictor.model) else "conductance"
        self.predictor = predictor
        self.method = method
        self._label = None if label is None else classes.index(str(label))
        self._is_exclusive = predictor.task.class_activation == "softmax"

    def explain(self, source: Any) -> Saliency:
        """For an entry of `expand_inputs`. A model that was trained on patches is explained tile by tile."""
        image = read_input(source, self.predictor.preprocessing.channels)
        prepare = partial(self._prepare, origin=describe_input(source))
        label, probability = self._choose_class(
            self._probabilities(prepare(image[window]))[:, *core] for window, core in self._tiles(image)
        )
        color = _median_color(image)
        evidence = np.zeros(image.shape[:2], np.float32)
        for window, core in self._tiles(image):
            part, pixels = image[window], prepare(image[window])
            score = partial(self._score, label, core, self._probabilities(pixels)[label])
            values = _METHODS[self.method](self.predictor, pixels, prepare(np.full_like(part, color)), score)
            height, width = part.shape[:2]
            is_tile = self.predictor.preprocessing.tiled  # which may have been filled up, and was not resized
            evidence[window] += values[:height, :width] if is_tile else cv2.resize(values, (width, height))
        evidence.clip(min=0, out=evidence)
        evidence /= evidence.max() or 1
        path = str(source) if isinstance(source, Path) else None
        return Saliency(path, self.predictor.classes[label], probability, evidence)

    def draw(self, source: Any) -> tuple[str, float, Image.Image, Image.Image]:
        """The class and its probability, with pictures of the image and of the map over it."""
        _, label, probability, evidence = self.explain(source)
        preprocessing = self.predictor.preprocessing
        image = read_input(source, preprocessing.channels)
        picture = as_picture(preprocessing.image_format.to_levels(image, describe_input(source)))
        scale = min(max(*picture.size, _LEAST_SIDE), _MOST_SIDE) / max(picture.size)
        size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
        picture = picture.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BILINEAR)
        return label, probability, picture, heat(torch.from_numpy(evidence), picture)

    def _tiles(self, image: np.ndarray) -> list[Tile]:
        preprocessing, everything = self.predictor.preprocessing, (slice(None), slice(None))
        return find_tiles(image.shape, preprocessing.size) if preprocessing.tiled else [Tile(everything, everything)]

    def _prepare(self, image: np.ndarray, origin: str) -> Tensor:
        image_format = self.predictor.preprocessing.image_format
        pixels = image_format.stack([image_format.prepare(image, origin)])
        return pixels.to(device_of(self.predictor.model), torch.float32)

    def _probabilities(self, pixels: Tensor) -> Tensor:
        """`[classes, H, W]`, calibrated. A classifier has one position."""
        logits = _with_positions(self.predictor.task.export_outputs(self.predictor.scores(pixels))[0])[0]
        return logits.softmax(0) if self._is_exclusive else logits.sigmoid()

    def _choose_class(self, tiles: Iterator[Tensor]) -> tuple[int, float]:
        """The index of the class to explain, and its highest probability in these `tiles` `[classes, h, w]`."""
        areas = torch.zeros(len(self.predictor.classes), dtype=torch.float64)
        peaks = torch.zeros_like(areas)
        for probabilities in map(Tensor.cpu, tiles):
            areas += probabilities.max(0).indices.flatten().bincount(minlength=len(areas))
            peaks = peaks.maximum(probabilities.amax((1, 2)))
        first = int(areas.sum() > 1)  # where many pixels are labelled, the first class is the background
        label = first + int((areas + peaks)[first:].argmax()) if self._label is None else self._label
        return label, float(peaks[label])

    def _score(self, label: int, core: tuple[slice, slice], probabilities: Tensor, logits: Tensor) -> Tensor:
        """The class's log-odds `[batch]`, summed over the `core`, where each pixel counts by its `probabilities`.

        Unlike a logit, log-odds leave out what speaks for all classes alike. Unlike a probability, they never saturate.
        """
        logits = _with_positions(logits)[:, :, *core]
        log_odds = logits[:, label]
        if self._is_exclusive:
            log_odds = log_odds - torch.cat([logits[:, :label], logits[:, label + 1 :]], 1).logsumexp(1)
        return (log_odds * probabilities[core] if probabilities.numel() > 1 else log_odds).sum((1, 2))


def _with_positions(logits: Tensor) -> Tensor:
    """`[batch, classes, H, W]` in float32."""
    return (logits[..., None, None] if logits.ndim == 2 else logits).float()


def _median_color(image: np.ndarray) -> np.ndarray:
    """`[channels]`, in the type of `image` `[H, W, channels]`."""
    rows, columns = (math.ceil(side / _MEDIAN_SIDE) for side in image.shape[:2])
    pixels = image[::rows, ::columns].reshape(-1, image.shape[2])
    return np.sort(pixels, axis=0)[len(pixels) // 2]
