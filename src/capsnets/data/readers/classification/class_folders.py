"""One folder of images per class, with or without folders for the splits above or inside them."""

from pathlib import Path

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.names import normalize_unicode
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.mask_pairs import masks_beside_images
from capsnets.data.layouts.split_names import split_named, splits_mentioned
from capsnets.data.records import Records
from capsnets.utils.text import some_of

_ALSO_CLASS_NAMES = ("train", "valid", "dev")  # beside "bus", "invalid" and "prod"


def read_class_folders(folder: Path, images: list[str], bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """The splits, and notes on what is not used. A class's images may lie at any depth in its folder."""
    masks = masks_beside_images(images)
    notes = [f"Masks, which a classifier does not use: {some_of(masks, 2)}."] if masks else []
    images = sorted({*images} - {*masks}, key=normalize_unicode) if masks else images
    found: dict[str, tuple[list[str], list[str]]] = {}
    loose: dict[str, list[str]] = {}
    for name, (split, label) in zip(images, place_images(folder, images), strict=True):
        if label:
            names, labels = found.setdefault(split, ([], []))
            names.append(name)
            labels.append(label)
        else:
            loose.setdefault(split, []).append(name)
    if "test" in loose and found.keys() >= {"train"} and "test" not in found:  # as in a competition
        notes.append(f"The {len(loose.pop('test')):,} test images are in no class folders, and so are not used.")
    if unplaced := [name for names in loose.values() for name in names]:
        error = ValueError(
            f"{folder} has images that are in no class folder: {some_of(unplaced)}. Put each in its class's folder, "
            "move them away, or add a CSV file with a file and a label column."
        )
        bad.report(error, *unplaced)
    _check_no_empty_split(folder, images)
    return {split: Records(ImageFiles(folder, own), np.array(labels)) for split, (own, labels) in found.items()}, notes


def _check_no_empty_split(folder: Path, images: list[str]) -> None:
    """Its split would otherwise be held out from the training images, as if it had never been given."""
    filled = {name.partition("/")[0] for name in images}
    if any(map(split_named, filled)):
        for entry in folder.iterdir():
            if (entry.is_dir() or entry.is_symlink()) and entry.name not in filled and split_named(entry.name):
                raise FileNotFoundError(f"The split folder {entry} holds no images. Fill it or remove it.")


def place_images(folder: Path, images: list[str]) -> list[tuple[str, str]]:
    """Each image's split and class, as its folders say. The class is empty if it has no folder for that."""
    paths = [name.split("/")[:-1] for name in images]
    if tops := _split_folders(folder, paths):
        # An archive often unpacks to a folder of its own name.
        places = [(tops[parts[0]], parts[1 + (parts[1:2] == parts[:1]) :]) if parts else ("", []) for parts in paths]
    elif len({split_named(parts[1]) for parts in paths if len(parts) > 1} - {None}) > 1:
        places = [(split_named(parts[1]) or "" if len(parts) > 1 else "", parts) for parts in paths]
        if unclear := [name for name, (split, _) in zip(images, places, strict=True) if not split]:
            raise ValueError(f"The classes in {folder} have split folders, but {some_of(unclear)} lie in none.")
    else:
        places = [("train", parts) for parts in paths]
    return [(split, normalize_unicode(parts[0]).strip() if parts else "") for split, parts in places]


def _split_folders(folder: Path, paths: list[list[str]]) -> dict[str, str]:
    """The split of each top folder, or nothing if they are classes."""
    tops = {parts[0] for parts in paths if parts}
    splits = {top: split for top in tops if (split := split_named(top))}
    # "seg_train" beside "seg_test" are splits, but "steam_train" beside "bullet_train" are not.
    hinted = {top: words.pop() for top in tops if len(words := splits_mentioned(top)) == 1}
    if "train" in hinted.values() and len({*hinted.values()}) > 1:
        splits = hinted | splits
    if len(splits) == len(tops):
        return splits
    is_a_class = len(splits) == 1 and all(
        len(parts) == 1 and parts[0].lower() in _ALSO_CLASS_NAMES for parts in paths if parts and parts[0] in splits
    )
    if splits and not is_a_class:
        raise ValueError(
            f"{folder} has {some_of(sorted(splits))} beside {some_of(sorted(tops - {*splits}))}, so it is unclear "
            "which folders are splits and which are classes. Keep only split folders there, or rename the class."
        )
    return {}
