"""Choosing among the ways in which images can be labelled."""

from pathlib import Path
from typing import Any

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.tables import is_table_name
from capsnets.data.layouts.label_tables import find_pixel_tables, is_pixel_table
from capsnets.data.named import NAMED_DATA, NamedData, find_named, recognize
from capsnets.data.readers.classification.image_folder import read_image_folder
from capsnets.data.readers.classification.npz import find_archive, read_npz
from capsnets.data.readers.classification.pixel_table import read_pixel_tables
from capsnets.data.readers.objects import read_objects
from capsnets.data.readers.reader import Contents, Reader
from capsnets.data.records import Records
from capsnets.settings import DataSettings


class ClassificationReader(Reader):
    """Reads images with one label each: class folders, tables, `.npz` files, or Python objects."""

    task = "classification"
    targets = "labels"

    def read_files(self, path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
        columns = settings.label_column, settings.group_column
        if path.is_file():
            if path.suffix.lower() == ".npz":
                return Contents(read_npz(path), [])
            if not is_table_name(path.name):
                raise ValueError(
                    f"{path} is no table, parquet file or .npz file. Give a folder, unpacking any archive."
                )
            if is_pixel_table(path):
                return Contents(*read_pixel_tables([path], *columns))
            return Contents(*read_image_folder(path, *columns, bad))

        contents = Contents(*read_image_folder(path, *columns, bad))
        if contents.splits:
            return contents
        if tables := find_pixel_tables(path):
            return Contents(*read_pixel_tables(tables, *columns))
        if archive := find_archive(path):
            return Contents(read_npz(archive), [])
        raise FileNotFoundError(
            f"{path} holds no data set. It needs a folder of images per class, images and a table of labels, a table "
            "of pixels, one .npz file, parquet files, IDX files (train-images-idx3-ubyte.gz and so on), or a CIFAR "
            "archive."
        )

    def read_objects(self, data: Any, settings: DataSettings) -> Contents:
        return Contents(read_objects(data), [])

    def find_named(self, name: str) -> NamedData:
        named = find_named(name)
        if named is None:
            raise FileNotFoundError(
                f"{name!r} is neither an existing path nor a named data set. "
                f"The names are {', '.join(data.name for data in NAMED_DATA)}."
            )
        return named

    def recognize(self, splits: dict[str, Records]) -> NamedData | None:
        return recognize(splits.get("train") or next(iter(splits.values())))
