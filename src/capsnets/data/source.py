"""Opening a data set by name, by path or as Python objects."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import find_files, list_files
from capsnets.data.files.sheet import column_key, is_table_name
from capsnets.data.images.decoding import read_header
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.mask_pairs import pair_in_folder, pair_two_folders, tell_masks_from_images, voc_masks
from capsnets.data.named import NAMED_DATA, NamedData, fetch, find_named, recognize
from capsnets.data.readers.classification.cifar import read_cifar_folder
from capsnets.data.readers.classification.idx import read_idx_folder
from capsnets.data.readers.classification.image_folder import read_image_folder
from capsnets.data.readers.classification.npz import read_npz
from capsnets.data.readers.classification.parquet import read_parquet_folder
from capsnets.data.readers.classification.pixel_table import is_pixel_table, read_pixel_tables
from capsnets.data.readers.detection.box_folder import find_coco, read_box_folder
from capsnets.data.readers.detection.objects import read_box_objects
from capsnets.data.readers.objects import read_objects
from capsnets.data.readers.segmentation.coco import draw_coco_masks
from capsnets.data.readers.segmentation.mask_folder import read_masks
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.readers.segmentation.objects import read_mask_objects
from capsnets.data.records import Records
from capsnets.data.splitting.groups import (
    is_group_column,
    with_given_groups,
    with_groups_of_files,
    without_class_columns,
)
from capsnets.utils.text import some_of

IN_PYTHON = "<python>"
"""The location of data that was given as objects."""

# Each returns no splits for a folder that is not in its format.
_READERS: dict[str, Callable[[Path], dict[str, Records]]] = {"IDX": read_idx_folder, "CIFAR": read_cifar_folder}
_Found = tuple[dict[str, Records], list[str]]
"""The splits, and notes."""


class Source(NamedTuple):
    location: str
    """A name or an absolute path, which opens this source again from anywhere."""
    named: NamedData | None
    splits: dict[str, Records]
    notes: Sequence[str] = ()
    """What the user should know about how the files were read, and about those that are not used."""
    bad: BadFiles = BadFiles()

    @property
    def name(self) -> str:
        return self.named.name if self.named else Path(self.location).stem.strip("<>")

    @property
    def has_background(self) -> bool:
        """Whether the first class of its masks, if it has any, is the background."""
        annotations = next(iter(self.splits.values())).annotations
        return not isinstance(annotations, Masks) or annotations.encoding.has_background


def open_source(
    data: Any,
    label_column: str | None = None,
    task: str = "classification",
    ignore_label: int | None = None,
    *,
    masks: str | None = None,
    background: bool | None = None,
    group_column: str | None = None,
    groups: Any = None,
    skip_bad: bool = False,
) -> Source:
    """Find the images and targets of a named data set, a path or Python objects. An existing path wins over a name.

    The options are those of `train`.
    """
    bad, named = BadFiles(skip_bad), None
    if isinstance(data, str | os.PathLike):
        path, named = _locate(data, task)
        location = named.name if named else str(path.resolve())
        if task == "classification":
            splits, notes = _read_labelled(path, label_column, group_column, bad)
        else:
            path = path.resolve()
            splits, notes = (
                _read_masks(path, masks, ignore_label, bad) if task == "segmentation" else read_box_folder(path, bad)
            )
            notes += _turned_images(splits)
        if groups is None:
            splits, about_groups = with_groups_of_files(splits, path, group_column)
            splits, notes = splits if group_column else without_class_columns(splits), notes + about_groups
    else:
        location, (splits, notes) = IN_PYTHON, _read_objects(data, task, ignore_label)
    for split, records in splits.items():
        if not len(records.labels) or 0 in getattr(records.images, "shape", ()):
            raise ValueError(f"The {split} split of {location} has no images. Fill it or remove its files.")
    if groups is not None:
        splits = with_given_groups(splits, groups)
    notes += _describe_groups(location, splits, group_column)
    if task == "segmentation":
        splits, notes = _with_background(splits, notes, background)
    elif task == "classification":
        named = named or recognize(splits.get("train") or next(iter(splits.values())))
    if named and named.classes:
        splits = {split: own if own.names_file else own._replace(names=named.classes) for split, own in splits.items()}
    return Source(location, named, splits, notes, bad)


def _locate(data: str | os.PathLike[str], task: str) -> tuple[Path, NamedData | None]:
    text = os.fspath(data)
    if text == IN_PYTHON:
        raise ValueError("This run's data was given as Python objects, which it does not store. Give them again.")
    if text and (path := Path(text).expanduser()).exists():
        return path, None
    if task != "classification":
        wanted = "masks" if task == "segmentation" else "boxes"
        raise FileNotFoundError(f"The data for {task} must be an existing folder of images and {wanted}, not {text!r}.")
    if (named := find_named(text)) is None:
        raise FileNotFoundError(
            f"{text!r} is neither an existing path nor a named data set. "
            f"The names are {', '.join(data.name for data in NAMED_DATA)}."
        )
    return fetch(named), named


def _read_objects(data: Any, task: str, ignore_label: int | None) -> _Found:
    if task == "classification":
        return read_objects(data), []
    return read_mask_objects(data, ignore_label) if task == "segmentation" else read_box_objects(data)


def _read_labelled(path: Path, label_column: str | None, group_column: str | None, bad: BadFiles) -> _Found:
    read_parquet = partial(read_parquet_folder, label_column=label_column, group_column=group_column)
    read_images = partial(read_image_folder, path, label_column, group_column, bad)
    if path.is_file():
        if path.suffix.lower() in (".parquet", ".npz"):
            return read_npz(path) if path.suffix.lower() == ".npz" else read_parquet(path), []
        if not is_table_name(path.name):
            raise ValueError(f"{path} is no table, parquet file or .npz file. Give a folder, unpacking any archive.")
        if is_pixel_table(path):
            return read_pixel_tables([path], label_column, group_column)
        return read_images()

    found = {name: splits for name, read in (_READERS | {"parquet": read_parquet}).items() if (splits := read(path))}
    if len(found) > 1:
        raise ValueError(f"{path} holds both {' and '.join(found)} files. Give the folder of one data set.")
    splits, notes = (next(iter(found.values())), []) if found else read_images()
    if splits:
        return splits, notes
    if tables := list(filter(is_pixel_table, find_files(path, is_table_name))):
        return read_pixel_tables(tables, label_column, group_column)
    if len(archives := find_files(path, lambda name: name.endswith(".npz"))) == 1:
        return read_npz(archives[0]), []
    raise FileNotFoundError(
        f"{path} holds no data set. It needs a folder of images per class, images and a table of labels, a table of "
        "pixels, one .npz file, parquet files, IDX files (train-images-idx3-ubyte.gz and so on), or a CIFAR archive."
    )


def _read_masks(path: Path, masks: str | None, ignore_label: int | None, bad: BadFiles) -> _Found:
    if masks is not None:
        return read_masks(pair_two_folders(path, Path(masks).expanduser().resolve(), bad), ignore_label, bad)
    listing = list_files(path) if path.is_dir() else None
    if listing is None or not (voc_masks(listing.images) or all(tell_masks_from_images(listing.images))):
        if coco := find_coco(path, bad):
            return draw_coco_masks(*coco, bad)
        if listing is None:
            raise ValueError(f"{path} is a file, but segmentation takes a folder of images and masks, or a COCO file.")
    return read_masks(pair_in_folder(path, listing, bad), ignore_label, bad)


def _turned_images(splits: dict[str, Records]) -> list[str]:
    """Tools differ on whether they turn a photo before it is annotated, and its size does not always tell."""
    files = [own.images for own in splits.values() if isinstance(own.images, ImageFiles)]
    if not (turned := [name for own in files for name in own.names if read_header(own.folder / name).is_turned]):
        return []
    return [
        f"{len(turned):,} images are turned upright by their EXIF data, such as {some_of(turned[:2])}. Their masks or "
        "boxes must have been drawn on them upright, as a viewer shows them; otherwise remove that data."
    ]


def _describe_groups(location: str, splits: dict[str, Records], wanted: str | None) -> list[str]:
    columns = list(dict.fromkeys(column for own in splits.values() for column in own.groups))
    if wanted and column_key(wanted) != "none" and not any(is_group_column(column, wanted) for column in columns):
        raise ValueError(f"No table of {location} has a column {wanted!r} of groups beside its images and labels.")
    if not columns:
        return []
    return [f"Images with the same {' or '.join(columns)} stay in one split; --group-column none lets them part."]


def _with_background(splits: dict[str, Records], notes: list[str], wanted: bool | None) -> _Found:
    result = {}
    for split, records in splits.items():
        masks = records.annotations
        assert isinstance(masks, Masks)
        encoding = masks.encoding if wanted is None else masks.encoding._replace(has_background=wanted)
        result[split] = records._replace(annotations=replace(masks, encoding=encoding))
    first = encoding.classes[0]
    if wanted is not None or first == "background":
        return result, notes
    if encoding.has_background:
        note = f"The class {first} is taken for the background, which Dice leaves out; else give --background false."
    else:
        note = f"No class is taken for the background. If {first} is, give --background true."
    return result, [*notes, note]
