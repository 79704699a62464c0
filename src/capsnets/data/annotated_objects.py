"""Masks and boxes that are given as Python objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from capsnets.data.box_records import number_boxes
from capsnets.data.boxes import Annotated, Box, checked_corners
from capsnets.data.in_python import Items, read_items
from capsnets.data.mask_files import as_mask, read_mask
from capsnets.data.mask_values import MaskSurvey, interpret
from capsnets.data.masks import Masks, MaskSummary
from capsnets.data.records import Records


def read_mask_objects(data: Any, ignore_label: int | None) -> tuple[dict[str, Records], list[str]]:
    """`data` is as `in_python.read_objects` takes it, with masks `[H, W]` in place of the labels."""
    splits, summaries, places = read_items(data), dict[str, MaskSummary](), dict[str, tuple[Items, int]]()
    for items in splits.values():
        for row in range(len(items.images)):
            values, origin = _mask_values(items, row), f"item {row} of {items.name}"
            if values.shape != (size := items.images[row].shape[:2]):
                raise ValueError(f"The mask of {origin} is {list(values.shape)}, but its image is {list(size)}.")
            summaries[origin], places[origin] = MaskSummary.of(values), (items, row)
    found = {origin: summary.counts for origin, summary in summaries.items()}
    survey = MaskSurvey(found, lambda origin: _mask_values(*places[origin]))
    encoding = interpret("the data", survey, _class_names(splits), ignore_label)

    def records(items: Items) -> Records:
        origins = [origin for origin, (own, _) in places.items() if own is items]
        own = [summaries[origin] for origin in origins]
        return Records.annotated(items.images, Masks(origins, lambda row: _mask_values(items, row), own, encoding))

    return {split: records(items) for split, items in splits.items()}, [encoding.note]


def read_box_objects(data: Any) -> tuple[dict[str, Records], list[str]]:
    """`data` is as `in_python.read_objects` takes it. Each target is a dict of `boxes` and `labels`."""
    splits = read_items(data)
    names = _class_names(splits)
    annotated = {
        split: [_boxes(items, row, names) for row in range(len(items.images))] for split, items in splits.items()
    }
    are_numbered = not names and all(
        box.name.isdecimal() for images in annotated.values() for image in images for box in image.boxes
    )
    boxes, notes = number_boxes("the data", annotated, list(names) if names else None, are_numbered)
    return {split: own.as_records(splits[split].images) for split, own in boxes.items()}, notes


def _class_names(splits: dict[str, Items]) -> tuple[str, ...] | None:
    return next((items.classes for items in splits.values() if items.classes), None)


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def _mask_values(items: Items, row: int) -> np.ndarray:
    mask, origin = items.target(row), f"The mask of item {row} of {items.name}"
    if isinstance(mask, str | Path | Image.Image):
        decoded = as_mask(mask, origin) if isinstance(mask, Image.Image) else read_mask(Path(mask))
        if decoded.is_coloured:
            raise ValueError(f"{origin} is in colour. Give class numbers, or give the files' folders as the data.")
        return decoded.values
    values = _as_array(mask)
    if values.ndim == 3 and values.shape[0 if isinstance(mask, Tensor) else 2] == 1:
        values = values[0] if isinstance(mask, Tensor) else values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "bfiu" or (values != np.rint(values)).any():
        raise ValueError(f"{origin} must be whole numbers [H, W], but is {values.dtype} {list(values.shape)}.")
    return np.ascontiguousarray(values, np.uint8 if 0 <= values.min() <= values.max() <= 255 else np.int64)


def _boxes(items: Items, row: int, names: Sequence[str] | None) -> Annotated:
    target, origin, size = items.target(row), f"item {row} of {items.name}", items.images[row].shape[:2]
    if not isinstance(target, Mapping) or not {"boxes", "labels"} <= target.keys():
        raise ValueError(f"The target of {origin} must be a dict of `boxes` [count, 4] and `labels` [count].")
    corners, labels = _as_array(target["boxes"]).astype(float), _as_array(target["labels"]).tolist()
    if (corners.size or labels) and corners.shape != (len(labels), 4):
        raise ValueError(
            f"The target of {origin} has {len(labels)} labels, but boxes of the shape {list(corners.shape)}."
        )
    try:
        if corners.size and (corners[:, 2:] < corners[:, :2]).any():
            raise ValueError("a box that is not left, top, right and bottom, but perhaps has a width and a height")
        pairs = zip(labels, corners.tolist(), strict=True)
        return Annotated(origin, size, [Box(_name(label, names), checked_corners(own, size)) for label, own in pairs])
    except ValueError as error:
        raise ValueError(f"The target of {origin} has {error}.") from None


def _name(label: Any, names: Sequence[str] | None) -> str:
    if isinstance(label, str):
        return label
    if label != int(label) or not 0 <= label < (len(names) if names else 2**31):
        raise ValueError(f"the label {label}, which is no class's number")
    return names[int(label)] if names else str(int(label))
