"""From what the readers of boxes found to numbered classes and splits."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.annotations import unknown_class
from capsnets.data.files.names import name_key
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.pairing import by_split
from capsnets.data.limits import MAX_BOXES
from capsnets.data.readers.detection.boxes import AnnotatedImage, Boxes, Objects
from capsnets.data.records import Records
from capsnets.utils.text import some_of

_MOST_AS_FRACTION = 1.5  # a fractional centre plus a fractional width


class AnnotatedImages(NamedTuple):
    images: dict[str, AnnotatedImage]
    splits: dict[str, str]
    classes: list[str] | None = None
    """Where the files list them."""


def collect_boxes(folder: Path, found: AnnotatedImages, are_numbered: bool) -> tuple[dict[str, Records], list[str]]:
    """The splits, and notes."""
    files = by_split(found.splits)
    annotated = {split: [found.images[image] for image in images] for split, images in files.items()}
    boxes, notes = number_boxes(folder, annotated, found.classes, are_numbered)
    return {split: own.as_records(ImageFiles(folder, files[split])) for split, own in boxes.items()}, notes


def number_boxes(
    origin: object, splits: dict[str, list[AnnotatedImage]], classes: list[str] | None, are_numbered: bool
) -> tuple[dict[str, Boxes], list[str]]:
    """Each split's boxes, and notes. Unless `classes` lists them, each takes the commonest of its spellings."""
    every_box = [box for images in splits.values() for image in images for box in image.boxes]
    if every_box and max(max(box.corners) for box in every_box) <= _MOST_AS_FRACTION:
        raise ValueError(
            f"Every box of {origin} lies within the first pixel of its image, so they seem to be fractions of it. "
            "Give them in pixels."
        )
    used = Counter(box.name for box in every_box)
    in_order = sorted((name for name, _ in used.most_common()), key=int if are_numbered else name_key)
    spellings, key = dict[str, str](), str if classes else name_key
    for name in classes or in_order:
        spellings.setdefault(key(name), name)
    numbers = {own: number for number, own in enumerate(spellings)}
    if unknown := [name for name in used if key(name) not in numbers]:
        raise unknown_class(origin, unknown[0], tuple(spellings.values()))
    labels, flat = {name: numbers[key(name)] for name in used}, Counter[str]()

    def objects(own: AnnotatedImage) -> Objects:
        if len(own.boxes) > MAX_BOXES:
            raise ValueError(f"{own.file} in {origin} has {len(own.boxes):,} boxes, but the limit is {MAX_BOXES:,}.")
        rows = np.array([(*box.corners, labels[box.name], box.difficult, box.crowd) for box in own.boxes], float)
        rows = rows.reshape(-1, 7)
        kept = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
        flat.update([own.file] * (len(rows) - len(kept)))
        return Objects(own.size, kept[:, :4], kept[:, 4].astype(int), kept[:, 5] > 0, kept[:, 6] > 0)

    result = {}
    for split, images in splits.items():
        files = [image.file for image in images]
        result[split] = Boxes(files, list(map(objects, images)), tuple(spellings.values()), are_numbered)
        if not any(len(own.labels) for own in result[split].objects):
            raise ValueError(
                f"The {split} split of {origin} has no boxes at all. Add its annotations, or move it away."
            )
    return result, [f"Dropped {flat.total():,} boxes with no area, in {some_of(flat, 10)}."] if flat else []
