"""YOLO's text file for one image."""

import re
from pathlib import Path

from capsnets.data.files.text import read_text
from capsnets.data.images.decoding import read_header
from capsnets.data.layouts.yolo_config import YoloConfig
from capsnets.data.readers.detection.boxes import AnnotatedImage, Box, as_number, checked_corners


def read_yolo_file(folder: Path, name: str | None, image: str, setup: YoloConfig) -> AnnotatedImage:
    """A line is a class's number, then a box's centre and size or a polygon's corners, as fractions of the image."""
    size, boxes = read_header(folder / image).size, []
    for number, line in enumerate(read_text(folder / name).splitlines() if name else (), 1):
        line = line.partition("#")[0].strip(" \t,;\N{NO-BREAK SPACE}")
        cells = re.split(r"[,;]?\s+|;", line)  # a comma on its own may be a decimal one
        try:
            cells = cells if len(cells) > 1 else line.split(",")
            boxes += [_read_box(cells[:5] if setup.has_keypoints else cells, size, setup)] if line else []
        except ValueError as error:
            raise ValueError(f"Line {number} of {folder / str(name)} has {error}.") from None
    return AnnotatedImage(name or image, size, boxes)


def _read_box(cells: list[str], size: tuple[int, int], setup: YoloConfig) -> Box:
    if len(cells) < 5 or not len(cells) % 2:
        raise ValueError(f"{len(cells)} values, but it takes a class, x, y, width and height")
    label, *numbers = map(as_number, cells)
    if not label.is_integer() or not 0 <= label < (setup.class_count or 2**31):
        raise ValueError(
            f"the class {label:g}, but classes count from 0"
            + (f" to {setup.class_count - 1}" if setup.class_count else "")
        )
    if max(numbers) > 2:
        raise ValueError(f"the value {max(numbers):g}, but positions and sizes are fractions of the image's")
    xs, ys = numbers[::2], numbers[1::2]
    if len(numbers) == 4:
        xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
    corners = (min(xs) * size[1], min(ys) * size[0], max(xs) * size[1], max(ys) * size[0])
    return Box(setup.classes[int(label)] if setup.classes else str(int(label)), checked_corners(corners, size))
