"""From what the readers of boxes found to numbered classes and splits."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.boxes import Annotated, Boxes, Objects
from capsnets.data.limits import MAX_BOXES
from capsnets.data.listing import folded
from capsnets.data.pairing import by_split
from capsnets.data.records import Records
from capsnets.data.stores import ImageFiles


class FoundBoxes(NamedTuple):
    images: dict[str, Annotated]
    splits: dict[str, str]
    classes: list[str] | None = None
    """Where the files list them."""


def collect_boxes(folder: Path, found: FoundBoxes, are_numbered: bool) -> tuple[dict[str, Records], Counter[str]]:
    """The splits, and each file's count of boxes with no area.

    Unless the files list the classes, each takes the commonest of its spellings.
    """
    used = Counter(box.name for image in found.splits for box in found.images[image].boxes)
    in_order = sorted((name for name, _ in used.most_common()), key=int if are_numbered else folded)
    spellings, key = dict[str, str](), str if found.classes else folded
    for name in found.classes or in_order:
        spellings.setdefault(key(name), name)
    numbers = {own: number for number, own in enumerate(spellings)}
    labels, flat = {name: numbers[key(name)] for name in used}, Counter[str]()

    def objects(own: Annotated) -> Objects:
        if len(own.boxes) > MAX_BOXES:
            raise ValueError(
                f"{folder / own.file} has {len(own.boxes):,} boxes, but the limit is {MAX_BOXES:,} an image."
            )
        rows = np.array([(*box.corners, labels[box.name], *box[2:]) for box in own.boxes], float).reshape(-1, 7)
        kept = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
        flat.update([own.file] * (len(rows) - len(kept)))
        return Objects(own.size, kept[:, :4], kept[:, 4].astype(int), kept[:, 5] > 0, kept[:, 6] > 0)

    splits = {}
    for split, images in by_split(found.splits).items():
        annotated = [found.images[image] for image in images]
        files = [str(folder / own.file) for own in annotated]
        boxes = Boxes(files, list(map(objects, annotated)), tuple(spellings.values()), are_numbered)
        if not any(len(own.labels) for own in boxes.objects):
            raise ValueError(
                f"The {split} split of {folder} has no boxes at all. Add its annotations, or move it away."
            )
        splits[split] = Records.annotated(
            ImageFiles(folder, images), boxes, [len(own.labels) > 0 for own in boxes.objects]
        )
    return splits, flat
