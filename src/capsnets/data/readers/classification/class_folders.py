"""One folder of images per class, with or without folders for the splits above or inside them."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.names import normalize_unicode
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.class_folders import check_no_empty_split, find_splits_and_classes
from capsnets.data.layouts.mask_pairs import masks_beside_images
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def read_class_folders(folder: Path, images: list[str], bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """Return the splits, and notes on what is not used. A class's images may lie at any depth in its folder."""
    notes = []
    if masks := masks_beside_images(images):
        notes.append(f"Masks, which a classifier does not use: {some_of(masks, 2)}.")
        images = sorted(set(images) - set(masks), key=normalize_unicode)
    files: dict[str, list[str]] = defaultdict(list)
    labels: dict[str, list[str]] = defaultdict(list)
    unlabeled: dict[str, list[str]] = defaultdict(list)
    for name, (split, label) in zip(images, find_splits_and_classes(folder, images), strict=True):
        if label:
            files[split].append(name)
            labels[split].append(label)
        else:
            unlabeled[split].append(name)
    if "test" in unlabeled and "train" in files and "test" not in files:  # Competitions give test images like this.
        notes.append(f"The {len(unlabeled.pop('test')):,} test images are in no class folders, and so are not used.")
    if strays := [name for names in unlabeled.values() for name in names]:
        error = ValueError(
            f"{folder} has images that are in no class folder: {some_of(strays)}. Put each in its class's folder, "
            "move them away, or add a CSV file with a file and a label column."
        )
        bad.report(error, *strays)
    check_no_empty_split(folder, images)
    return {split: Records(ImageFiles(folder, files[split]), np.array(labels[split])) for split in files}, notes
