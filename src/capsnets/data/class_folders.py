"""One folder of images per class, with or without a folder per split above them."""

from pathlib import Path

import numpy as np

from capsnets.data.files import split_named
from capsnets.data.listing import Listing, composed, some_of
from capsnets.data.records import Records
from capsnets.data.stores import ImageFiles

_ALSO_CLASS_NAMES = ("train", "valid", "dev")  # beside "bus", "invalid" and "prod"


def read_class_folders(folder: Path, listing: Listing) -> dict[str, Records]:
    """A class's images may lie at any depth in its folder."""
    paths = [name.split("/") for name in listing.images]
    has_splits = _has_split_folders(folder, paths)
    if loose := [name for name, parts in zip(listing.images, paths, strict=True) if len(parts) < 2 + has_splits]:
        raise ValueError(
            f"{folder} has images that are in no class folder: {some_of(loose)}. Put each in its class's folder, "
            "move them away, or add a CSV file with a file and a label column."
        )
    found: dict[str, tuple[list[str], list[str]]] = {}
    for name, parts in zip(listing.images, paths, strict=True):
        names, labels = found.setdefault((has_splits and split_named(parts[0])) or "train", ([], []))
        names.append(name)
        labels.append(composed(parts[has_splits]).strip())
    return {split: Records(ImageFiles(folder, names), np.array(labels)) for split, (names, labels) in found.items()}


def _has_split_folders(folder: Path, paths: list[list[str]]) -> bool:
    tops = {parts[0] for parts in paths if len(parts) > 1}
    splits = {top for top in tops if split_named(top)}
    if splits == tops:
        return bool(tops)
    is_a_class = len(splits) == 1 and all(
        len(parts) == 2 and parts[0].lower() in _ALSO_CLASS_NAMES for parts in paths if parts[0] in splits
    )
    if splits and not is_a_class:
        raise ValueError(
            f"{folder} has {some_of(sorted(splits))} beside {some_of(sorted(tops - splits))}, so it is unclear which "
            "folders are splits and which are classes. Keep only split folders there, or rename the class."
        )
    return False
