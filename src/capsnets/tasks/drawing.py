"""What the tasks share in drawing their results."""

import colorsys

import numpy as np
from PIL import Image

_GOLDEN_RATIO = 0.618034  # steps of hue that never come close to one another


def class_color(index: int) -> tuple[int, ...]:
    """R, G and B for the class at `index`."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.85, 0.95))


def as_picture(image: np.ndarray) -> Image.Image:
    """RGB, from `[H, W, channels]` from 0 to 255. Of other channels than RGB it shows the first."""
    pixels = image if image.dtype == np.uint8 else np.rint(image).astype(np.uint8)
    return Image.fromarray(pixels) if pixels.shape[2] == 3 else Image.fromarray(pixels[..., 0]).convert("RGB")
