"""Boxes that are given as Python objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from capsnets.data.readers.detection.box_records import number_boxes
from capsnets.data.readers.detection.boxes import AnnotatedImage, Box, checked_corners
from capsnets.data.readers.objects import Items, class_names_of, read_items, to_numpy
from capsnets.data.records import Records


def read_box_objects(data: Any) -> tuple[dict[str, Records], list[str]]:
    """`data` is as `readers.objects.read_objects` takes it. Each target is a dict of `boxes` and `labels`."""
    splits = read_items(data)
    names = class_names_of(splits)
    annotated = {
        split: [_boxes(items, row, names) for row in range(len(items.images))] for split, items in splits.items()
    }
    are_numbered = not names and all(
        box.name.isdecimal() for images in annotated.values() for image in images for box in image.boxes
    )
    boxes, notes = number_boxes("the data", annotated, list(names) if names else None, are_numbered)
    return {split: split_boxes.as_records(splits[split].images) for split, split_boxes in boxes.items()}, notes


def _boxes(items: Items, row: int, names: Sequence[str] | None) -> AnnotatedImage:
    target = items.target(row)
    origin = f"item {row} of {items.name}"
    size = items.images[row].shape[:2]
    if not isinstance(target, Mapping) or not {"boxes", "labels"} <= target.keys():
        raise ValueError(f"The target of {origin} must be a dict of `boxes` [count, 4] and `labels` [count].")
    corners = to_numpy(target["boxes"]).astype(float)
    labels = to_numpy(target["labels"]).tolist()
    if (corners.size or labels) and corners.shape != (len(labels), 4):
        raise ValueError(
            f"The target of {origin} has {len(labels)} labels, but boxes of the shape {list(corners.shape)}."
        )
    try:
        if corners.size and (corners[:, 2:] < corners[:, :2]).any():
            raise ValueError("a box that is not left, top, right and bottom, but perhaps has a width and a height")
        pairs = zip(labels, corners.tolist(), strict=True)
        return AnnotatedImage(
            origin, size, [Box(_name(label, names), checked_corners(box, size)) for label, box in pairs]
        )
    except ValueError as error:
        raise ValueError(f"The target of {origin} has {error}.") from None


def _name(label: Any, names: Sequence[str] | None) -> str:
    if isinstance(label, str):
        return label
    if label != int(label) or not 0 <= label < (len(names) if names else 2**31):
        raise ValueError(f"the label {label}, which is no class's number")
    return names[int(label)] if names else str(int(label))
