"""Choosing among the ways in which images can have masks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import list_files
from capsnets.data.layouts.mask_pairs import (
    has_files_named_as_masks,
    pair_in_folder,
    pair_two_folders,
)
from capsnets.data.readers.detection.box_folder import find_coco
from capsnets.data.readers.exif import describe_rotated_images
from capsnets.data.readers.reader import Contents, Reader
from capsnets.data.readers.segmentation.coco import draw_coco_masks
from capsnets.data.readers.segmentation.mask_folder import read_masks
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.readers.segmentation.objects import read_mask_objects
from capsnets.data.records import Records
from capsnets.settings import DataSettings


class SegmentationReader(Reader):
    """Reads images with masks: mask files, COCO's outlines, or Python objects."""

    task = "segmentation"
    targets = "masks"

    def read_files(self, path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
        splits, notes = _read_masks(path.resolve(), settings, bad)
        return Contents(splits, notes + describe_rotated_images(splits))

    def read_objects(self, data: Any, settings: DataSettings) -> Contents:
        return Contents(*read_mask_objects(data, settings.ignore_label))

    def apply_settings(self, contents: Contents, settings: DataSettings) -> Contents:
        """Say whether the first class is a background, where the user has said so, and otherwise note the guess."""
        splits = {}
        for split, records in contents.splits.items():
            masks = records.annotations
            assert isinstance(masks, Masks)
            encoding = masks.encoding
            if settings.background is not None:
                encoding = encoding._replace(has_background=settings.background)
            splits[split] = records._replace(annotations=replace(masks, encoding=encoding))
        first = encoding.classes[0]
        if settings.background is not None or first == "background":
            return Contents(splits, contents.notes)
        if encoding.has_background:
            note = (
                f"The class {first} is taken for the background, which Dice leaves out; else give --background false."
            )
        else:
            note = f"No class is taken for the background. If {first} is, give --background true."
        return Contents(splits, [*contents.notes, note])


def _read_masks(path: Path, settings: DataSettings, bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    if settings.masks is not None:
        pairs = pair_two_folders(path, Path(settings.masks).expanduser().resolve(), bad)
        return read_masks(pairs, settings.ignore_label, bad)
    listing = list_files(path) if path.is_dir() else None
    if listing is None or not has_files_named_as_masks(listing.images):
        if coco := find_coco(path, bad):
            return draw_coco_masks(*coco, bad)
        if listing is None:
            raise ValueError(f"{path} is a file, but segmentation takes a folder of images and masks, or a COCO file.")
    return read_masks(pair_in_folder(path, listing, bad), settings.ignore_label, bad)
