"""Boxes over their images."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from capsnets.tasks.detection.results import Detected
from capsnets.tasks.drawing import class_color


def draw_boxes(picture: Image.Image, boxes: Iterable[Detected], classes: Sequence[str]) -> Image.Image:
    """The first of `boxes` lies on top. A score of 1 is not written."""
    picture, line = picture.copy(), max(1, round(max(picture.size) / 300))
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(max(10, 6 * line))
    for label, score, box in reversed(list(boxes)):
        color = class_color(classes.index(label))
        text = " ".join(label.split())
        if score < 1:
            text += f" {score:.2f}"
        pen.rectangle(box, outline=color, width=line)
        corner = (box[0] + line, box[1])
        pen.rectangle(pen.textbbox(corner, text, font, stroke_width=line), fill=color)
        pen.text(corner, text, "black" if np.dot(color, (0.3, 0.6, 0.1)) > 110 else "white", font)
    return picture
