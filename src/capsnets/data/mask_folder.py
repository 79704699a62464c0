"""A folder of images and their masks, which are paired by name."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from capsnets.data.images import upright_size
from capsnets.data.listing import Listing, folded, list_files, some_of
from capsnets.data.mask_values import Survey, count_values, interpret, read_mask
from capsnets.data.masks import Masks
from capsnets.data.pairing import (
    by_split,
    find_lists,
    pair_files,
    shared_folders,
    splits_by_folder,
    splits_by_list,
    stem_of,
)
from capsnets.data.records import Records
from capsnets.data.stores import ImageFiles
from capsnets.data.stream import in_order
from capsnets.data.text import find_class_names

_MASK_WORDS = r"masks?|labels?|gt|ground[-_ ]?truths?|annotations?"
_MASK_FOLDER = re.compile(rf"(?<![a-z])({_MASK_WORDS})(?![a-z])|annot$|^(segmentations?|segs?|trimaps?)$")
_MASK_SUFFIX = re.compile(rf"[-_. ]({_MASK_WORDS}|segmentation|seg|l)$")
_VOC_NAME = re.compile(r"(20\d\d_)?\d{6}")
_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


class _Scan(NamedTuple):
    counts: dict[int, int]
    colours: dict[int, int]
    """Of each value, where it is a palette's index."""
    is_coloured: bool


def read_mask_folder(folder: Path, ignore_label: int | None) -> tuple[dict[str, Records], list[str]]:
    """The splits, and notes on how the masks were read. Every mask is checked against its image."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is a file, but segmentation takes a folder of images and masks.")
    listing = list_files(folder)
    voc_masks = [name for name in listing.images if _lies_in(name, "segmentationclass")]
    pairs, splits, notes = _pair_voc(folder, listing, voc_masks) if voc_masks else _pair(folder, listing)
    pairs = {image: pairs[image] for image in splits}

    scans = dict(zip(pairs.values(), in_order(partial(_scan, folder), pairs.items()), strict=True))
    is_coloured = any(scan.is_coloured for scan in scans.values())
    if is_coloured:
        found = dict(
            zip(scans, in_order(lambda name: count_values(read_mask(folder / name).colours()), scans), strict=True)
        )
    else:
        _check_palettes(folder, scans)
        found = {name: scan.counts for name, scan in scans.items()}
    survey = Survey(found, is_coloured, any(scan.colours for scan in scans.values()))
    encoding = interpret(folder, survey, find_class_names(folder, listing.others), ignore_label)
    is_voc = voc_masks and all(_VOC_NAME.fullmatch(stem_of(name)) for name in voc_masks)
    if is_voc and encoding.numbers == tuple(range(len(_VOC_CLASSES))):
        encoding = interpret(folder, survey, _VOC_CLASSES, ignore_label)

    records = {}
    for split, images in by_split(splits).items():
        names = [pairs[image] for image in images]
        masks = Masks(folder, names, [found[name] for name in names], is_coloured, encoding)
        records[split] = Records.annotated(ImageFiles(folder, images), masks)
    return records, [*notes, encoding.note]


def _pair(folder: Path, listing: Listing) -> tuple[dict[str, str], dict[str, str], list[str]]:
    files, start = listing.images, shared_folders(listing.images)
    in_mask_folder = {name for name in files if any(map(_MASK_FOLDER.search, folded(name[start:]).split("/")[:-1]))}
    if len(in_mask_folder) in (0, len(files)):
        in_mask_folder = {name for name in files if _MASK_SUFFIX.search(stem_of(name))}
    images, masks = ([name for name in files if (name in in_mask_folder) == wanted] for wanted in (False, True))
    if not images or not masks:
        raise FileNotFoundError(
            f"{folder} holds no {'masks' if images else 'images with masks'}. It needs folders such as images/ and "
            "masks/ whose files have the same names, masks named like X_mask.png, or Pascal VOC's layout."
        )
    stems = set(map(stem_of, images))
    pairs, spare = pair_files(
        folder, images, masks, lambda name: own if (own := stem_of(name)) in stems else _MASK_SUFFIX.sub("", own)
    )
    _require_partners(folder, [image for image in images if image not in pairs], spare)
    return _with_splits(folder, listing, images, pairs)


def _pair_voc(folder: Path, listing: Listing, masks: list[str]) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Most of VOC's images have boxes alone."""
    images = [name for name in listing.images if _lies_in(name, "jpegimages")]
    pairs, spare = pair_files(folder, images, masks)
    _require_partners(folder, [], spare)
    return _with_splits(folder, listing, images, pairs)


def _with_splits(
    folder: Path, listing: Listing, images: list[str], pairs: dict[str, str]
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    splits = splits_by_list(folder, find_lists(listing.others, "segmentation"), images) or splits_by_folder(
        folder, pairs
    )
    _require_partners(folder, [image for image in splits if image not in pairs], [])
    unused = [image for image in images if image not in splits]
    notes = [f"Images with no mask or in no list, which are not used: {some_of(unused, 2)}."] * bool(unused)
    return pairs, splits, notes


def _lies_in(name: str, folders: str) -> bool:
    return f"/{folded(name)}".rpartition("/")[0].endswith(f"/{folders}")


def _require_partners(folder: Path, images: list[str], masks: list[str]) -> None:
    problems = [f"no {kind} for {some_of(names)}" for kind, names in (("mask", images), ("image", masks)) if names]
    if problems:
        raise FileNotFoundError(
            f"{folder} has {', and '.join(problems)}. Give each pair one name. "
            "Keep only the images and one folder of their masks, called masks."
        )


def _scan(folder: Path, pair: tuple[str, str]) -> _Scan:
    image, name = pair
    mask, size = read_mask(folder / name), upright_size(folder / image)
    if mask.values.shape != size:
        (height, width), (mask_height, mask_width) = size, mask.values.shape
        raise ValueError(
            f"The mask {folder / name} is {mask_width} wide and {mask_height} high, but {image} is {width} by {height}"
            + (" once it is upright. Turn the mask alike." if size[::-1] == mask.values.shape else ". Resize one.")
        )
    counts = {} if mask.is_coloured else count_values(mask.values)
    return _Scan(counts, {} if mask.palette is None else {n: int(mask.palette[n]) for n in counts}, mask.is_coloured)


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
