"""Opening a data set by name or by path."""

import os
from pathlib import Path
from typing import NamedTuple

from capsnets.data.cifar import read_cifar_folder
from capsnets.data.idx import read_idx_folder
from capsnets.data.named import NAMED_DATA, NamedData, fetch, find_named, recognise
from capsnets.data.parquet import read_parquet_folder
from capsnets.data.records import Records

# Each returns no splits for a folder that is not in its format.
_READERS = {"IDX": read_idx_folder, "parquet": read_parquet_folder, "CIFAR": read_cifar_folder}


class Source(NamedTuple):
    location: str
    """A name or an absolute path, which opens this source again from anywhere."""
    named: NamedData | None
    splits: dict[str, Records]

    @property
    def name(self) -> str:
        return self.named.name if self.named else Path(self.location).stem


def open_source(data: str | os.PathLike[str]) -> Source:
    """Read the files of a named data set, a folder or a parquet file. An existing path wins over a name."""
    path = Path(data).expanduser()
    named = None if path.exists() else find_named(str(data))
    if not str(data) or not (named or path.exists()):
        raise FileNotFoundError(
            f"{str(data)!r} is neither an existing path nor a named data set. "
            f"The names are {', '.join(data.name for data in NAMED_DATA)}."
        )
    location = named.name if named else str(path.resolve())
    splits = _read(fetch(named) if named else path)
    for split, records in splits.items():
        if not len(records.labels) or 0 in records.images[0].shape:
            raise ValueError(f"The {split} split of {location} has no images. Fill it or remove its files.")

    named = named or recognise(splits.get("train") or next(iter(splits.values())))
    if named and named.classes:
        splits = {
            split: records if records.names_file else records._replace(names=named.classes)
            for split, records in splits.items()
        }
    return Source(location, named, splits)


def _read(path: Path) -> dict[str, Records]:
    if path.is_file():
        if path.suffix.lower() != ".parquet":
            raise ValueError(
                f"{path} is not a parquet file. For IDX or CIFAR files give their folder, unpacking any archive."
            )
        return read_parquet_folder(path)
    found = {name: splits for name, read in _READERS.items() if (splits := read(path))}
    if len(found) > 1:
        raise ValueError(f"{path} holds both {' and '.join(found)} files. Give the folder of one data set.")
    if not found:
        raise FileNotFoundError(
            f"{path} holds no data set. It needs IDX files (train-images-idx3-ubyte.gz and so on), "
            "parquet files with image and label columns, or an unpacked CIFAR archive."
        )
    return next(iter(found.values()))
