"""Predicting in one call."""

import os
from collections.abc import Iterable

from capsnets.data.inputs import ImageInput
from capsnets.deploy.weights import load
from capsnets.tasks.classification import Prediction


def predict(
    run: str | os.PathLike[str], images: ImageInput | Iterable[ImageInput], device: str = "auto"
) -> list[Prediction]:
    """`load(run).predict(images)`. To predict more than once, keep what `load` returns."""
    return load(run, device).predict(images)
