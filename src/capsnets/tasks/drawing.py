"""Masks and boxes over their images, as Pillow images."""

import colorsys
import re
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.tasks.detection.task import Detected

_GOLDEN = 0.618034  # steps of hue that never come close to one another
_OPACITY = 96


def class_colour(place: int) -> tuple[int, ...]:
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(place * _GOLDEN % 1, 0.85, 0.95))


_PALETTE = [0, 0, 0, *(level for place in range(1, IGNORE) for level in class_colour(place)), 160, 160, 160]


def as_picture(image: np.ndarray) -> Image.Image:
    """RGB, from `[H, W, channels]` from 0 to 255. Of other channels than RGB it shows the first."""
    pixels = image if image.dtype == np.uint8 else np.rint(image).astype(np.uint8)
    return Image.fromarray(pixels) if pixels.shape[2] == 3 else Image.fromarray(pixels[..., 0]).convert("RGB")


def mask_picture(mask: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """As the training masks were: classes that are called by a value or a colour get that again.

    Otherwise two classes are 0 and 255, and more are their places, with a palette.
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
    opacity[1:][mask[1:] != mask[:-1]] = opacity[:, 1:][mask[:, 1:] != mask[:, :-1]] = 255
    return Image.composite(_with_palette(mask).convert("RGB"), picture, Image.fromarray(opacity))


def draw_boxes(picture: Image.Image, boxes: Iterable[Detected], classes: Sequence[str]) -> Image.Image:
    """The first of `boxes` lies on top. A score of 1 is not written."""
    picture, line = picture.copy(), max(1, round(max(picture.size) / 300))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(10, 6 * line))
    for label, score, box in reversed(list(boxes)):
        colour, text = class_colour(classes.index(label)), " ".join(label.split()) + f" {score:.2f}" * (score < 1)
        pen.rectangle(box, outline=colour, width=line)
        corner = (box[0] + line, box[1])
        pen.rectangle(pen.textbbox(corner, text, font, stroke_width=line), fill=colour)
        pen.text(corner, text, "black" if np.dot(colour, (0.3, 0.6, 0.1)) > 110 else "white", font)
    return picture


def _with_palette(mask: np.ndarray) -> Image.Image:
    picture = Image.fromarray(mask)
    picture.putpalette(_PALETTE)
    return picture
