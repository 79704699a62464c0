"""Predicting in one call."""

import os
from collections.abc import Iterable
from typing import Any

from capsnets.data.images.inputs import ImageInput
from capsnets.deploy.weights import load


def predict(
    run: str | os.PathLike[str], images: ImageInput | Iterable[ImageInput], device: str = "auto", **options: Any
) -> list[Any]:
    """`load(run).predict(images, **options)`. To predict more than once, keep what `load` returns."""
    return load(run, device).predict(images, **options)
