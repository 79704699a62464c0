"""Masks as pictures, alone and over their images."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.tasks.drawing import class_color

_OPACITY = 96
_PALETTE = [0, 0, 0, *(level for index in range(1, IGNORE) for level in class_color(index)), 160, 160, 160]


def mask_picture(mask: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """As the training masks were: classes that are called by a value or a colour get that again.

    Otherwise two classes are 0 and 255, and more are their indices, with a palette.
    """
    if all(re.fullmatch("#[0-9a-f]{6}", name) for name in classes):
        return Image.fromarray(np.array([list(bytes.fromhex(name[1:])) for name in classes], np.uint8)[mask])
    if all(name.isascii() and name.isdigit() and int(name) < 2**16 for name in classes):
        values = np.array(list(map(int, classes)), np.uint16)
        return Image.fromarray(values[mask]) if values.max() > IGNORE else _with_palette(values.astype(np.uint8)[mask])
    return Image.fromarray(mask * np.uint8(255)) if len(classes) == 2 else _with_palette(mask)


def draw_mask(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    """Tint all classes but the first, and outline them."""
    opacity = (mask > 0) * np.uint8(_OPACITY)
    # Outline the pixels where the class changes, downwards and to the right.
    opacity[1:][mask[1:] != mask[:-1]] = 255
    opacity[:, 1:][mask[:, 1:] != mask[:, :-1]] = 255
    return Image.composite(_with_palette(mask).convert("RGB"), picture, Image.fromarray(opacity))


def _with_palette(mask: np.ndarray) -> Image.Image:
    picture = Image.fromarray(mask)
    picture.putpalette(_PALETTE)
    return picture
