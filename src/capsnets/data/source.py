"""Opening a data set by name, by path or as Python objects."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from capsnets.data.box_folder import read_box_folder
from capsnets.data.cifar import read_cifar_folder
from capsnets.data.idx import read_idx_folder
from capsnets.data.image_folder import TABLE_SUFFIXES, read_image_folder
from capsnets.data.in_python import read_objects
from capsnets.data.mask_folder import read_mask_folder
from capsnets.data.named import NAMED_DATA, NamedData, fetch, find_named, recognise
from capsnets.data.parquet import read_parquet_folder
from capsnets.data.records import Records

IN_PYTHON = "<python>"
"""The location of data that was given as objects."""

# Each returns no splits for a folder that is not in its format.
_READERS: dict[str, Callable[[Path], dict[str, Records]]] = {"IDX": read_idx_folder, "CIFAR": read_cifar_folder}


class Source(NamedTuple):
    location: str
    """A name or an absolute path, which opens this source again from anywhere."""
    named: NamedData | None
    splits: dict[str, Records]
    notes: Sequence[str] = ()
    """What the user should know about files that are not used."""

    @property
    def name(self) -> str:
        return self.named.name if self.named else Path(self.location).stem.strip("<>")


def open_source(
    data: Any, label_column: str | None = None, task: str = "classification", ignore_label: int | None = None
) -> Source:
    """Find the images and labels of a named data set, a path or Python objects. An existing path wins over a name.

    Args:
        label_column: of a CSV or parquet file in which it is not obvious.
        ignore_label: the value in masks that does not count, or -1 for none. By default 255, where that is clear.
    """
    if task != "classification":
        return _open_annotated(data, task, ignore_label)
    named, notes = None, list[str]()
    if not isinstance(data, str | os.PathLike):
        location, splits = IN_PYTHON, read_objects(data)
    elif data == IN_PYTHON:
        raise ValueError("This run's data was given as Python objects, which it does not store. Give them again.")
    else:
        path = Path(data).expanduser()
        named = None if path.exists() else find_named(os.fspath(data))
        if not os.fspath(data) or not (named or path.exists()):
            raise FileNotFoundError(
                f"{os.fspath(data)!r} is neither an existing path nor a named data set. "
                f"The names are {', '.join(data.name for data in NAMED_DATA)}."
            )
        location = named.name if named else str(path.resolve())
        splits, notes = _read(fetch(named) if named else path, label_column)
    for split, records in splits.items():
        if not len(records.labels) or 0 in getattr(records.images, "shape", ()):
            raise ValueError(f"The {split} split of {location} has no images. Fill it or remove its files.")

    named = named or recognise(splits.get("train") or next(iter(splits.values())))
    if named and named.classes:
        splits = {
            split: records if records.names_file else records._replace(names=named.classes)
            for split, records in splits.items()
        }
    return Source(location, named, splits, notes)


def _open_annotated(data: Any, task: str, ignore_label: int | None) -> Source:
    if not isinstance(data, str | os.PathLike) or not os.fspath(data) or not Path(data).expanduser().exists():
        given = repr(os.fspath(data)) if isinstance(data, str | os.PathLike) else f"a {type(data).__name__}"
        wanted = "masks" if task == "segmentation" else "boxes"
        raise FileNotFoundError(f"The data for {task} must be an existing folder of images and {wanted}, not {given}.")
    path = Path(data).expanduser().resolve()
    splits, notes = read_mask_folder(path, ignore_label) if task == "segmentation" else read_box_folder(path)
    return Source(str(path), None, splits, notes)


def _read(path: Path, label_column: str | None) -> tuple[dict[str, Records], list[str]]:
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        if path.suffix.lower() != ".parquet":
            raise ValueError(f"{path} is not a parquet file or a CSV file. Give a folder, unpacking any archive.")
        return read_parquet_folder(path, label_column), []
    readers = _READERS | {"parquet": partial(read_parquet_folder, label_column=label_column)}
    found = {name: splits for name, read in readers.items() if path.is_dir() and (splits := read(path))}
    if len(found) > 1:
        raise ValueError(f"{path} holds both {' and '.join(found)} files. Give the folder of one data set.")
    splits, notes = (next(iter(found.values())), []) if found else read_image_folder(path, label_column)
    if not splits:
        raise FileNotFoundError(
            f"{path} holds no data set. It needs a folder of images per class, images and a CSV file of labels, "
            "parquet files, IDX files (train-images-idx3-ubyte.gz and so on), or an unpacked CIFAR archive."
        )
    return splits, notes
