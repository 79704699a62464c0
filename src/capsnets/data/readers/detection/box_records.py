"""Turning the boxes that the readers return into records, with numbered classes."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.annotations import unknown_class
from capsnets.data.files.names import name_key
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.pairing import by_split
from capsnets.data.limits import MAX_BOXES
from capsnets.data.readers.detection.boxes import AnnotatedImage, Boxes, ImageBoxes
from capsnets.data.records import Records
from capsnets.utils.text import some_of

_MAX_FRACTIONAL_COORDINATE = 1.5  # A centre plus half a side, both as fractions of the image, is at most this.


class AnnotatedImages(NamedTuple):
    """What a data set's files say about each image, by the image's path."""

    images: dict[str, AnnotatedImage]
    splits: dict[str, str]
    classes: list[str] | None = None
    """The classes in order, if the files list them."""


def collect_boxes(folder: Path, annotated: AnnotatedImages, are_numbered: bool) -> tuple[dict[str, Records], list[str]]:
    """Return the records of each split, and notes. `are_numbered` is as for `number_boxes`."""
    files = by_split(annotated.splits)
    images_by_split = {split: [annotated.images[image] for image in images] for split, images in files.items()}
    boxes, notes = number_boxes(folder, images_by_split, annotated.classes, are_numbered)
    return {
        split: split_boxes.as_records(ImageFiles(folder, files[split])) for split, split_boxes in boxes.items()
    }, notes


def number_boxes(
    origin: object, splits: dict[str, list[AnnotatedImage]], classes: list[str] | None, are_numbered: bool
) -> tuple[dict[str, Boxes], list[str]]:
    """Give each box its class's index. Return each split's boxes, and notes on those that were dropped.

    Args:
        origin: where the boxes are from, for messages.
        classes: the classes in order. Without them, those of the boxes are sorted, each in its commonest spelling.
        are_numbered: the boxes' names are numbers, and no file names the classes.
    """
    every_box = [box for images in splits.values() for image in images for box in image.boxes]
    if every_box and max(max(box.corners) for box in every_box) <= _MAX_FRACTIONAL_COORDINATE:
        raise ValueError(
            f"Every box of {origin} lies within the first pixel of its image, so they seem to be fractions of it. "
            "Give them in pixels."
        )
    used = Counter(box.name for box in every_box)
    sorted_names = sorted((name for name, _ in used.most_common()), key=int if are_numbered else name_key)
    spellings: dict[str, str] = {}
    key = str if classes else name_key
    for name in classes or sorted_names:
        spellings.setdefault(key(name), name)
    numbers = {name: number for number, name in enumerate(spellings)}
    if unknown := [name for name in used if key(name) not in numbers]:
        raise unknown_class(origin, unknown[0], tuple(spellings.values()))
    labels = {name: numbers[key(name)] for name in used}
    dropped: Counter[str] = Counter()

    def to_objects(image: AnnotatedImage) -> ImageBoxes:
        if len(image.boxes) > MAX_BOXES:
            raise ValueError(
                f"{image.file} in {origin} has {len(image.boxes):,} boxes, but the limit is {MAX_BOXES:,}."
            )
        rows = np.array([(*box.corners, labels[box.name], box.difficult, box.crowd) for box in image.boxes], float)
        rows = rows.reshape(-1, 7)
        kept = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
        dropped.update([image.file] * (len(rows) - len(kept)))
        return ImageBoxes(image.size, kept[:, :4], kept[:, 4].astype(int), kept[:, 5] > 0, kept[:, 6] > 0)

    result = {}
    for split, images in splits.items():
        files = [image.file for image in images]
        result[split] = Boxes(files, list(map(to_objects, images)), tuple(spellings.values()), are_numbered)
        if not any(len(image.labels) for image in result[split].objects):
            raise ValueError(
                f"The {split} split of {origin} has no boxes at all. Add its annotations, or move it away."
            )
    return result, [f"Dropped {dropped.total():,} boxes with no area, in {some_of(dropped, 10)}."] if dropped else []
