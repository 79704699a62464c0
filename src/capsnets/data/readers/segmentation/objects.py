"""Masks that are given as Python objects."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from capsnets.data.readers.objects import Items, class_names_of, read_items, to_numpy
from capsnets.data.readers.segmentation.mask_files import as_mask, read_mask
from capsnets.data.readers.segmentation.mask_values import MaskSurvey, infer_encoding
from capsnets.data.readers.segmentation.masks import Masks, MaskSummary
from capsnets.data.records import Records


def read_mask_objects(data: Any, ignore_label: int | None) -> tuple[dict[str, Records], list[str]]:
    """`data` is as `readers.objects.read_objects` takes it, with masks `[H, W]` in place of the labels."""
    splits = read_items(data)
    summaries: dict[str, MaskSummary] = {}
    locations: dict[str, tuple[Items, int]] = {}
    for items in splits.values():
        for row in range(len(items.images)):
            values = _mask_values(items, row)
            origin = f"item {row} of {items.name}"
            if values.shape != (size := items.images[row].shape[:2]):
                raise ValueError(f"The mask of {origin} is {list(values.shape)}, but its image is {list(size)}.")
            summaries[origin] = MaskSummary.of(values)
            locations[origin] = (items, row)
    counts = {origin: summary.counts for origin, summary in summaries.items()}
    survey = MaskSurvey(counts, lambda origin: _mask_values(*locations[origin]))
    encoding = infer_encoding("the data", survey, class_names_of(splits), ignore_label)

    def records(items: Items) -> Records:
        origins = [origin for origin, (owner, _) in locations.items() if owner is items]
        split_summaries = [summaries[origin] for origin in origins]
        return Records.annotated(
            items.images, Masks(origins, lambda row: _mask_values(items, row), split_summaries, encoding)
        )

    return {split: records(items) for split, items in splits.items()}, [encoding.note]


def _mask_values(items: Items, row: int) -> np.ndarray:
    mask = items.target(row)
    origin = f"The mask of item {row} of {items.name}"
    if isinstance(mask, str | Path | Image.Image):
        decoded = as_mask(mask, origin) if isinstance(mask, Image.Image) else read_mask(Path(mask))
        if decoded.is_color:
            raise ValueError(f"{origin} is in colour. Give class numbers, or give the files' folders as the data.")
        return decoded.values
    values = to_numpy(mask)
    if values.ndim == 3 and values.shape[0 if isinstance(mask, Tensor) else 2] == 1:
        values = values[0] if isinstance(mask, Tensor) else values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "bfiu" or (values != np.rint(values)).any():
        raise ValueError(f"{origin} must be whole numbers [H, W], but is {values.dtype} {list(values.shape)}.")
    return np.ascontiguousarray(values, np.uint8 if 0 <= values.min() <= values.max() <= 255 else np.int64)
