"""YOLO's text file for one image."""

import re
from pathlib import Path

from capsnets.data.files.text import read_text
from capsnets.data.images.decoding import read_header
from capsnets.data.layouts.yolo_config import YoloConfig
from capsnets.data.readers.detection.boxes import AnnotatedImage, Box, as_number, checked_corners


def read_yolo_file(folder: Path, name: str | None, image: str, config: YoloConfig) -> AnnotatedImage:
    """A line is a class's number, then a box's centre and size or a polygon's corners, as fractions of the image."""
    size = read_header(folder / image).size
    boxes = []
    if name is None:
        return AnnotatedImage(image, size, [])
    for number, line in enumerate(read_text(folder / name).splitlines(), 1):
        line = line.partition("#")[0].strip(" \t,;\N{NO-BREAK SPACE}")
        if not line:
            continue
        cells = re.split(r"[,;]?\s+|;", line)  # A comma with no space after it may be a decimal comma.
        if len(cells) == 1:
            cells = line.split(",")
        try:
            boxes.append(_read_box(cells[:5] if config.has_keypoints else cells, size, config))
        except ValueError as error:
            raise ValueError(f"Line {number} of {folder / name} has {error}.") from None
    return AnnotatedImage(name, size, boxes)


def _read_box(cells: list[str], size: tuple[int, int], config: YoloConfig) -> Box:
    if len(cells) < 5 or not len(cells) % 2:
        raise ValueError(f"{len(cells)} values, but it takes a class, x, y, width and height")
    label, *numbers = map(as_number, cells)
    if not label.is_integer() or not 0 <= label < (config.class_count or 2**31):
        raise ValueError(
            f"the class {label:g}, but classes count from 0"
            + (f" to {config.class_count - 1}" if config.class_count else "")
        )
    if max(numbers) > 2:
        raise ValueError(f"the value {max(numbers):g}, but positions and sizes are fractions of the image's")
    xs, ys = numbers[::2], numbers[1::2]
    if len(numbers) == 4:
        xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
    corners = (min(xs) * size[1], min(ys) * size[0], max(xs) * size[1], max(ys) * size[0])
    return Box(config.classes[int(label)] if config.classes else str(int(label)), checked_corners(corners, size))
