"""Images with masks as files."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.text import find_class_names
from capsnets.data.images.decoding import read_header
from capsnets.data.images.stores import ImageFiles
from capsnets.data.images.stream import in_order
from capsnets.data.layouts.mask_pairs import MaskPairs, are_pascal_voc_masks
from capsnets.data.layouts.pairing import by_split
from capsnets.data.readers.segmentation.mask_files import read_mask
from capsnets.data.readers.segmentation.mask_values import MaskSurvey, interpret
from capsnets.data.readers.segmentation.masks import Masks, MaskSummary
from capsnets.data.records import Records

_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


class _Scan(NamedTuple):
    summary: MaskSummary
    colours: dict[int, int]
    """Of each value, where it is a palette's index."""
    is_coloured: bool


def read_masks(pairs: MaskPairs, ignore_label: int | None, bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """The splits, and notes on how the masks were read. Every mask is checked against its image."""
    folder, scanned = pairs.folder, in_order(partial(_scan, pairs.folder, bad), pairs.masks.items())
    scans = {name: scan for name, scan in zip(pairs.masks.values(), scanned, strict=True) if scan}
    if not scans:
        raise ValueError(f"{folder} has no image with a mask that can be read.")
    is_coloured = any(scan.is_coloured for scan in scans.values())

    def read(name: str) -> np.ndarray:
        mask = read_mask(folder / name)
        return mask.colours() if is_coloured else mask.values

    if is_coloured:
        summaries = dict(zip(scans, in_order(lambda name: MaskSummary.of(read(name)), scans), strict=True))
    else:
        _check_palettes(folder, scans)
        summaries = {name: scan.summary for name, scan in scans.items()}
    found = {name: summary.counts for name, summary in summaries.items()}
    survey = MaskSurvey(found, read, is_coloured, any(scan.colours for scan in scans.values()))
    encoding = interpret(folder, survey, find_class_names(folder, pairs.others), ignore_label)
    if are_pascal_voc_masks(list(scans)) and encoding.numbers == tuple(range(len(_VOC_CLASSES))):
        encoding = interpret(folder, survey, _VOC_CLASSES, ignore_label)

    def records(images: list[str]) -> Records:
        names = [pairs.masks[image] for image in images]
        origins, own = [str(folder / name) for name in names], [summaries[name] for name in names]
        return Records.annotated(
            ImageFiles(folder, images), Masks(origins, lambda row: read(names[row]), own, encoding)
        )

    splits = by_split({image: split for image, split in pairs.splits.items() if pairs.masks[image] in scans})
    return {split: records(images) for split, images in splits.items()}, [*pairs.notes, encoding.note]


def _scan(folder: Path, bad: BadFiles, pair: tuple[str, str]) -> _Scan | None:
    image, name = pair
    with bad.guard(image):
        mask, size = read_mask(folder / name), read_header(folder / image).size
        if mask.values.shape != size:
            (height, width), (mask_height, mask_width) = size, mask.values.shape
            advice = " once it is upright. Turn the mask alike." if size[::-1] == mask.values.shape else ". Resize one."
            raise ValueError(
                f"The mask {folder / name} is {mask_width} wide and {mask_height} high, "
                f"but {image} is {width} by {height}{advice}"
            )
        summary = MaskSummary({}, 0) if mask.is_coloured else MaskSummary.of(mask.values)
        colours = {} if mask.palette is None else {index: int(mask.palette[index]) for index in summary.counts}
        return _Scan(summary, colours, mask.is_coloured)
    return None


def _check_palettes(folder: Path, scans: dict[str, _Scan]) -> None:
    """Editors number each file's colours anew, and the indices then mean nothing."""
    seen: dict[int, tuple[int, str]] = {}
    for name, scan in scans.items():
        for index, colour in scan.colours.items():
            if (first := seen.setdefault(index, (colour, name)))[0] != colour:
                raise ValueError(
                    f"The masks {first[1]} and {name} in {folder} give the index {index} different colours, so either "
                    "may mean the class. Save all masks with one palette, or all as RGB."
                )
