"""Predicting in one call."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from capsnets.data.images.inputs import ImageInput
from capsnets.deploy.weights import load
from capsnets.models import ModelSource


def predict(
    run: str | os.PathLike[str],
    images: ImageInput | Iterable[ImageInput],
    device: str = "auto",
    *,
    model: ModelSource | None = None,
    out: str | os.PathLike[str] | None = None,
    min_score: float | None = None,
    nms_iou: float | None = None,
    tile: int | None = None,
    embeddings: bool = False,
    probability_maps: bool = False,
    on_error: Callable[[Exception], object] | None = None,
) -> list[Any]:
    """`load` and then `Predictor.predict`, which describe the arguments. To predict again, keep what `load` returns."""
    return load(run, device, model=model).predict(
        images,
        out=out,
        min_score=min_score,
        nms_iou=nms_iou,
        tile=tile,
        embeddings=embeddings,
        probability_maps=probability_maps,
        on_error=on_error,
    )
