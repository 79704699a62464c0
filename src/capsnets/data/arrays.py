"""Images that are already in Python: arrays, tensors and Pillow images."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from capsnets.data.images import on_white

_USUAL_CHANNELS = (1, 3)


def as_image(image: Any, origin: str) -> np.ndarray:
    """`[H, W, channels]` of 8 or 16 bits. Arrays have their channels last and tensors first, unless that cannot be."""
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
    channels_first = isinstance(image, Tensor)
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if image.ndim == 2:
        return _as_levels(image[..., None], origin)
    expected, other = (image.shape[0], image.shape[2]) if channels_first else (image.shape[2], image.shape[0])
    if expected > 4 and other in _USUAL_CHANNELS:
        channels_first = not channels_first
    return _as_levels(np.moveaxis(image, 0, 2) if channels_first else image, origin)


def _as_levels(values: np.ndarray, origin: str) -> np.ndarray:
    """The dtype gives the range. One guessed from the values would scale dark images differently."""
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    white = 1 if values.dtype.kind in "bf" else 255
    if values.dtype.kind not in "bfiu":
        raise ValueError(f"{origin} must hold numbers, but holds {values.dtype}.")
    scaled = np.rint(values * np.float32(255 / white))
    if not 0 <= scaled.min() <= scaled.max() <= 255:
        raise ValueError(
            f"{origin} is {values.dtype}, which must lie from 0 to {white}, but it runs from {values.min():g} to "
            f"{values.max():g}. Give uint8, or floats from 0 to 1 that are not normalised: capsnets does that."
        )
    return np.ascontiguousarray(scaled, np.uint8)
