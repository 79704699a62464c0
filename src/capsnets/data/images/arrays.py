"""Images that are already in Python: arrays, tensors and Pillow images."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from capsnets.data.images.decoding import on_white

_FEW_CHANNELS = 4


def as_image(image: Any, origin: str) -> np.ndarray:
    """Return an array, a tensor or a Pillow image as `[H, W, channels]` in its own dtype.

    Arrays have their channels last, and tensors first. `origin` names the image in errors.
    """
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
    if image.ndim == 3 and has_channels_first(image.shape[::-1] if is_tensor else image.shape):
        kind, position, other = ("a tensor", "first", "an array") if is_tensor else ("an array", "last", "a tensor")
        raise ValueError(
            f"{origin} is {kind} of the shape {list(image.shape)}, whose channels come {position}, so it would have "
            f"{image.shape[0 if is_tensor else 2]}. Move its axes, or give it as {other}."
        )
    if image.ndim == 2:
        image = image[..., None]
    elif is_tensor:
        image = np.moveaxis(image, 0, 2)
    return np.ascontiguousarray(image, image.dtype.newbyteorder("="))


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether it is far likelier to be a picture `[channels, H, W]` than a strip of a few rows and many bands."""
    first, *sides = shape
    return first <= _FEW_CHANNELS < min(sides) and (first >= 3 or sides[0] == sides[1])


def as_exact_bytes(values: np.ndarray) -> np.ndarray | None:
    """Return the values as uint8 if that loses nothing, and otherwise `None`. Floats are scaled by 255."""
    if values.dtype == np.uint8:
        return values
    levels = values * np.float32(255) if values.dtype.kind in "bf" else values
    if not 0 <= levels.min() <= levels.max() <= 255:
        return None
    rounded = np.rint(levels).astype(np.uint8)
    is_faint = values.any() and not rounded.any()
    return rounded if np.abs(levels - rounded).max() < 1e-4 and not is_faint else None
