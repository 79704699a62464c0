"""Small pictures, and sheets of them in rows."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from capsnets.tasks.drawing import as_picture

TILE_SIDE, _GAP, _FONT_SIZE, _HEAT_SHARE = 84, 4, 13, 0.7


def to_picture(image: Tensor) -> Image.Image:
    """`[channels, H, W]` from 0 to 1, with its longer side `TILE_SIDE`."""
    picture = as_picture(255 * image.detach().float().cpu().clamp(0, 1).movedim(0, 2).numpy())
    scale = TILE_SIDE / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)


def heat(values: Tensor, picture: Image.Image) -> Image.Image:
    """`[H, W]` from 0 (dark) to 1 (bright), stretched over `picture`."""
    levels = cv2.resize(values.float().cpu().contiguous().numpy(), picture.size).clip(0, 1)
    colours = cv2.applyColorMap((255 * levels).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return Image.blend(picture.convert("L").convert("RGB"), Image.fromarray(colours), _HEAT_SHARE)


def sheet(rows: Sequence[Sequence[Image.Image]], titles: Sequence[str] = (), header: Sequence[str] = ()) -> Image.Image:
    """Pictures of one size, with each row's title on its left and a header above."""
    font = ImageFont.load_default(_FONT_SIZE)
    (width, height) = (side + _GAP for side in rows[0][0].size)
    left = max((round(font.getlength(line)) + 2 * _GAP for title in titles for line in title.splitlines()), default=0)
    top = _FONT_SIZE + 2 * _GAP if header else 0
    canvas = Image.new("RGB", (left + width * max(map(len, rows)), top + height * len(rows)), "white")
    pen = ImageDraw.Draw(canvas)
    for column, text in enumerate(header):
        pen.text((left + width * (column + 0.5), _GAP), " ".join(text.split())[:12], "black", font, "ma")
    for index, row in enumerate(rows):
        pen.text((0, top + height * (index + 0.5)), titles[index] if titles else "", "black", font, "lm")
        for column, picture in enumerate(row):
            canvas.paste(picture, (left + width * column, top + height * index))
    return canvas
