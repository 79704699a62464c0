"""YOLO's text file for one image, and the files that name its classes."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from capsnets.data.boxes import Annotated, Box, as_number, checked_corners
from capsnets.data.images import upright_size
from capsnets.data.text import find_class_names, read_text

YAML_SUFFIXES = (".yaml", ".yml")


class Setup(NamedTuple):
    classes: tuple[str, ...] | None
    places: dict[str, str]
    """The split of each folder or list of images."""
    has_keypoints: bool = False


def read_yolo_file(folder: Path, name: str | None, image: str, setup: Setup) -> Annotated:
    """A line is a class's number, then a box's centre and size or a polygon's corners, as fractions of the image."""
    size, boxes = upright_size(folder / image), []
    for number, line in enumerate(read_text(folder / name).splitlines() if name else (), 1):
        line = line.partition("#")[0].strip(" \t,;\N{NO-BREAK SPACE}")
        cells = re.split(r"[,;]?\s+|;", line)  # a comma on its own may be a decimal one
        try:
            cells = cells if len(cells) > 1 else line.split(",")
            boxes += [_read_box(cells[:5] if setup.has_keypoints else cells, size, setup.classes)] if line else []
        except ValueError as error:
            raise ValueError(f"Line {number} of {folder / str(name)} has {error}.") from None
    return Annotated(name or image, size, boxes)


def _read_box(cells: list[str], size: tuple[int, int], classes: tuple[str, ...] | None) -> Box:
    if len(cells) < 5 or not len(cells) % 2:
        raise ValueError(f"{len(cells)} values, but it takes a class, x, y, width and height")
    label, *numbers = map(as_number, cells)
    if not label.is_integer() or not 0 <= label < (len(classes) if classes else 2**31):
        raise ValueError(
            f"the class {label:g}, but classes count from 0" + (f" to {len(classes) - 1}" if classes else "")
        )
    if max(numbers) > 2:
        raise ValueError(f"the value {max(numbers):g}, but positions and sizes are fractions of the image's")
    xs, ys = numbers[::2], numbers[1::2]
    if len(numbers) == 4:
        xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
    corners = (min(xs) * size[1], min(ys) * size[0], max(xs) * size[1], max(ys) * size[0])
    return Box(classes[int(label)] if classes else str(int(label)), checked_corners(corners, size))


def read_yolo_setup(folder: Path, files: list[str]) -> Setup:
    """From a YAML file with `names` at the top, or else from a list of the classes."""
    for path in (folder / name for name in files if name.lower().endswith(YAML_SUFFIXES) and name.count("/") < 2):
        try:
            content = yaml.load(read_text(path), yaml.BaseLoader)  # a class called "no" stays text
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        if isinstance(content, dict) and (names := content.get("names")):
            if isinstance(names, dict):
                names = [names.get(str(index)) for index in range(len(names))]
            if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
                raise ValueError(f"The names in {path} must be a list, or have a line `N: name` for each N from 0.")
            places: dict[str, str] = {}
            for key, split in (("train", "train"), ("val", "validation"), ("test", "test")):
                for place in own if isinstance(own := content.get(key, []), list) else [own]:
                    places.setdefault(str(place).replace("\\", "/").strip("./"), split)  # val may repeat train
            return Setup(tuple(names), {place: own for place, own in places.items() if place}, "kpt_shape" in content)
    return Setup(find_class_names(folder, files), {})
