"""Which task a data set is for, where no model says."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from capsnets.data.files.listing import Listing, list_files
from capsnets.data.layouts.mask_pairs import stem_of_its_image, tell_masks_from_images, voc_masks
from capsnets.data.layouts.pairing import shared_folders, stem_of
from capsnets.data.readers.classification.image_folder import has_label_table
from capsnets.data.readers.detection.yolo_setup import YAML_SUFFIXES
from capsnets.data.readers.objects import first_target
from capsnets.data.source import IN_PYTHON

_YOLO_LINE = re.compile(rb"^\W*\d+([\s,;]+[-+\d.e]+){4}", re.MULTILINE)
_IMAGE_FOLDER = re.compile(r"(^|/)((train|val|test)[a-z]*[-_ ]?)?(images?|imgs?|inputs?)/", re.IGNORECASE)
_COCO_KEYS = re.compile(rb'"(file_name|category_id)"')
_SAMPLED_FILES, _SAMPLED_BYTES = 50, 2**20


def find_task(data: Any, masks: str | None = None) -> str:
    """Masks are for segmentation and boxes for detection, unless a table gives each image a label too."""
    if masks:
        return "segmentation"
    if not isinstance(data, str | os.PathLike):
        target = first_target(data)
        if isinstance(target, Mapping):
            return "detection"
        is_mask = isinstance(target, Image.Image) or sum(side > 1 for side in getattr(target, "shape", ())) >= 2
        return "segmentation" if is_mask else "classification"
    path = Path(data).expanduser()
    if path.is_file():
        return "detection" if path.suffix.lower() in (".json", *YAML_SUFFIXES) else "classification"
    if data == IN_PYTHON or not os.fspath(data) or not path.is_dir():
        return "classification"
    listing = list_files(path)
    has_masks, has_boxes = _has_masks(listing.images), _has_boxes(path, listing)
    if not (has_masks or has_boxes) or has_label_table(path, listing):
        return "classification"
    if has_masks and has_boxes:
        raise ValueError(
            f"{path} has both masks and boxes. Give --model pt_unet for the one, or pt_yolo for the other."
        )
    return "segmentation" if has_masks else "detection"


def _has_masks(files: list[str]) -> bool:
    """A class may be called "mask", but then no class is called "images", and most files have no partner."""
    images, masks = tell_masks_from_images(files)
    if not masks:
        return bool(voc_masks(files))
    start = shared_folders(files)
    if images and all(_IMAGE_FOLDER.search(image[start:]) for image in images):
        return True
    paired = set(map(stem_of_its_image(images), masks))
    return bool(voc_masks(files)) or 2 * sum(stem_of(image) in paired for image in images) > min(
        len(images), len(masks)
    )


def _has_boxes(folder: Path, listing: Listing) -> bool:
    """By the files' content, since other files may be named as the images too, such as captions."""
    patterns = {".xml": re.compile(b"<bndbox", re.IGNORECASE), ".txt": _YOLO_LINE, ".json": _COCO_KEYS}
    stems = set(map(stem_of, listing.images)) if listing.others else set()
    for suffix, pattern in patterns.items():
        named = [name for name in listing.others if name.lower().endswith(suffix)]
        candidates = [name for name in named if (stem_of(name) in stems) != (suffix == ".json")]
        for name in candidates[:: 1 + len(candidates) // _SAMPLED_FILES]:
            with (folder / name).open("rb") as file:
                start = file.read(_SAMPLED_BYTES)
            if pattern.search(start) and (suffix != ".json" or b'"images"' in start or b'"annotations"' in start):
                return True
    return False
