"""Images with masks as files."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.images.decoding import read_header
from capsnets.data.images.stores import ImageFiles
from capsnets.data.images.stream import threaded_map
from capsnets.data.layouts.class_lists import find_class_names
from capsnets.data.layouts.mask_pairs import MaskPairs, are_pascal_voc_masks
from capsnets.data.layouts.pairing import by_split
from capsnets.data.readers.segmentation.mask_files import read_mask
from capsnets.data.readers.segmentation.mask_values import MaskSurvey, infer_encoding
from capsnets.data.readers.segmentation.masks import Masks, MaskSummary
from capsnets.data.records import Records

_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


class _Scan(NamedTuple):
    summary: MaskSummary
    colors: dict[int, int]
    """The color of each value, if the mask has a palette."""
    is_color: bool


def read_masks(pairs: MaskPairs, ignore_label: int | None, bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """Return the splits, and notes on how the masks were read. Every mask is checked against its image."""
    folder = pairs.folder
    scanned = threaded_map(partial(_scan, pairs.folder, bad), pairs.masks.items())
    scans = {name: scan for name, scan in zip(pairs.masks.values(), scanned, strict=True) if scan}
    if not scans:
        raise ValueError(f"{folder} has no image with a mask that can be read.")
    is_color = any(scan.is_color for scan in scans.values())

    def read(name: str) -> np.ndarray:
        mask = read_mask(folder / name)
        return mask.colors() if is_color else mask.values

    if is_color:
        summaries = dict(zip(scans, threaded_map(lambda name: MaskSummary.of(read(name)), scans), strict=True))
    else:
        _check_same_palette(folder, scans)
        summaries = {name: scan.summary for name, scan in scans.items()}
    counts = {name: summary.counts for name, summary in summaries.items()}
    survey = MaskSurvey(counts, read, is_color, any(scan.colors for scan in scans.values()))
    encoding = infer_encoding(folder, survey, find_class_names(folder, pairs.others), ignore_label)
    if are_pascal_voc_masks(list(scans)) and encoding.numbers == tuple(range(len(_VOC_CLASSES))):
        encoding = infer_encoding(folder, survey, _VOC_CLASSES, ignore_label)

    def records(images: list[str]) -> Records:
        names = [pairs.masks[image] for image in images]
        origins = [str(folder / name) for name in names]
        split_summaries = [summaries[name] for name in names]
        return Records.annotated(
            ImageFiles(folder, images), Masks(origins, lambda row: read(names[row]), split_summaries, encoding)
        )

    splits = by_split({image: split for image, split in pairs.splits.items() if pairs.masks[image] in scans})
    return {split: records(images) for split, images in splits.items()}, [*pairs.notes, encoding.note]


def _scan(folder: Path, bad: BadFiles, pair: tuple[str, str]) -> _Scan | None:
    image, name = pair
    with bad.guard(image):
        mask = read_mask(folder / name)
        size = read_header(folder / image).size
        if mask.values.shape != size:
            (height, width) = size
            (mask_height, mask_width) = mask.values.shape
            advice = " once it is upright. Turn the mask alike." if size[::-1] == mask.values.shape else ". Resize one."
            raise ValueError(
                f"The mask {folder / name} is {mask_width} wide and {mask_height} high, "
                f"but {image} is {width} by {height}{advice}"
            )
        summary = MaskSummary({}, 0) if mask.is_color else MaskSummary.of(mask.values)
        colors = {} if mask.palette is None else {index: int(mask.palette[index]) for index in summary.counts}
        return _Scan(summary, colors, mask.is_color)
    return None


def _check_same_palette(folder: Path, scans: dict[str, _Scan]) -> None:
    """Refuse palettes that differ. Editors renumber each file's colors, so indices then mean nothing."""
    seen: dict[int, tuple[int, str]] = {}
    for name, scan in scans.items():
        for index, color in scan.colors.items():
            first_color, first_name = seen.setdefault(index, (color, name))
            if first_color != color:
                raise ValueError(
                    f"The masks {first_name} and {name} in {folder} give the index {index} different colours, so "
                    "either may mean the class. Save all masks with one palette, or all as RGB."
                )
