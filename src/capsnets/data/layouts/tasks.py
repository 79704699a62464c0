"""Guessing a data set's task, for a run that names none."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from capsnets.data.files.listing import list_files
from capsnets.data.layouts.box_formats import has_boxes
from capsnets.data.layouts.label_tables import has_label_table
from capsnets.data.layouts.mask_pairs import has_masks
from capsnets.data.layouts.python_objects import IN_PYTHON, first_target
from capsnets.data.layouts.yolo_config import YAML_SUFFIXES
from capsnets.data.readers.multilabel.guess import has_tags
from capsnets.settings import DataSettings


def refine_task(task: str, data: Any, settings: DataSettings) -> str:
    """Let the labels decide between "classification" and "multilabel". Any other `task` stays."""
    if task not in ("classification", "multilabel"):
        return task
    return "multilabel" if has_tags(data, settings) else "classification"


def find_task(data: Any, masks: str | None = None) -> str:
    """Return "classification", "segmentation" or "detection".

    Masks mean segmentation and boxes mean detection, unless a table gives each image a label too.

    Args:
        data: a path, the name of a public data set, or Python objects.
        masks: the folder of masks, if the user gave one.
    """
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
    with_masks = has_masks(listing.images)
    with_boxes = has_boxes(path, listing)
    if not (with_masks or with_boxes) or has_label_table(path, listing):
        return "classification"
    if with_masks and with_boxes:
        raise ValueError(
            f"{path} has both masks and boxes. Give --model pt_unet for the one, or pt_yolo for the other."
        )
    return "segmentation" if with_masks else "detection"
