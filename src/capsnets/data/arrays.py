"""Images that are already in Python: arrays, tensors and Pillow images."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from capsnets.data.decoding import on_white

_USUAL_CHANNELS = (1, 3)


def as_image(image: Any, origin: str) -> np.ndarray:
    """`[H, W, channels]`, in its own dtype. Arrays have their channels last, and tensors first."""
    if isinstance(image, Image.Image):
        is_plain = image.mode.startswith(("I", "F")) or (
            image.mode in ("1", "L", "RGB") and not image.has_transparency_data
        )
        image = np.asarray(ImageOps.exif_transpose(image)) if is_plain else on_white(image)
    if not isinstance(image, np.ndarray | Tensor):
        raise ValueError(f"{origin} must be an array, a tensor or a Pillow image, but is a {type(image).__name__}.")
    if image.ndim not in (2, 3) or 0 in image.shape:
        raise ValueError(
            f"{origin} must have a height, a width and perhaps channels, but has the shape {list(image.shape)}."
        )
    is_tensor = isinstance(image, Tensor)
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if image.dtype.kind not in "bfiu":
        raise ValueError(f"{origin} must hold numbers, but holds {image.dtype}.")
    if image.ndim == 3:
        _check_axes(image.shape, is_tensor, origin)
    values = image[..., None] if image.ndim == 2 else np.moveaxis(image, 0, 2) if is_tensor else image
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def _check_axes(shape: tuple[int, ...], is_tensor: bool, origin: str) -> None:
    """A square picture in the other order would pass for a strip of as many channels as it is long."""
    short, *sides = shape[::-1] if is_tensor else shape
    if short in _USUAL_CHANNELS and sides[0] == sides[1] > 4:
        kind, place, other = ("a tensor", "first", "an array") if is_tensor else ("an array", "last", "a tensor")
        raise ValueError(
            f"{origin} is {kind} of the shape {list(shape)}, whose channels come {place}, so it would have {sides[0]}. "
            f"Move its axes, or give it as {other}."
        )
