"""Parquet tables of encoded images and labels, as the Hugging Face Hub stores them."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from capsnets.data.class_names import read_class_names
from capsnets.data.files import find_files, require_one_data_set, split_of
from capsnets.data.images import EncodedImages
from capsnets.data.records import Records

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "fine_label", "labels", "class")


def read_parquet_folder(source: Path) -> dict[str, Records]:
    """The splits among a folder's `.parquet` files, or the one split that a single file is."""
    paths = [source] if source.is_file() else find_files(source, lambda name: name.endswith(".parquet"))
    require_one_data_set(paths)
    shards: dict[str, list[Path]] = {}
    unnamed = [path for path in paths if split_of(path) is None]
    if unnamed and len(unnamed) < len(paths):
        raise ValueError(
            f"The split of {unnamed[0]} is unclear. Put train, validation or test in its name, or move it."
        )
    for path in paths:
        shards.setdefault(split_of(path) or "train", []).append(path)
    return {split: _read_split(files) for split, files in shards.items()}


def _read_split(paths: list[Path]) -> Records:
    contents, labels, names = zip(*map(_read_table, paths), strict=True)
    if len({(shard.dtype.kind, own) for shard, own in zip(labels, names, strict=True)}) > 1:
        raise ValueError(f"{', '.join(map(str, paths))} do not label their classes in the same way. Keep one data set.")
    origins = [f"row {row} of {path}" for path, shard in zip(paths, contents, strict=True) for row in range(len(shard))]
    images = EncodedImages([content for shard in contents for content in shard], origins)
    listing = next((path for path in paths[0].parent.iterdir() if path.name.lower() == "classes.txt"), None)
    if names[0] is None and listing:
        return Records(images, np.concatenate(labels), read_class_names(listing), listing)
    return Records(images, np.concatenate(labels), names[0])


def _read_table(path: Path) -> tuple[list[bytes], np.ndarray, tuple[str, ...] | None]:
    try:
        table = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a whole parquet file ({error}) Download or write it again.") from error
    image_column, label_column = (_find_column(table, path, names) for names in (_IMAGE_COLUMNS, _LABEL_COLUMNS))

    images = table[image_column]
    if pa.types.is_struct(images.type) and images.type.get_field_index("bytes") >= 0:
        images = pc.struct_field(images, "bytes")
    if not (pa.types.is_binary(images.type) or pa.types.is_large_binary(images.type)):
        raise ValueError(
            f"Column {image_column!r} of {path} holds {images.type}, but must hold encoded images as bytes."
        )
    contents, values = images.to_pylist(), table[label_column].to_pylist()
    for column, cells in ((image_column, contents), (label_column, values)):
        for row, cell in enumerate(cells):
            if cell is None or (isinstance(cell, str) and not cell.strip()):
                raise ValueError(f"Row {row} of {path} has no {column}. Fill it in or remove the row.")
    if values and not isinstance(values[0], int | str):
        raise ValueError(
            f"Column {label_column!r} of {path} holds {table[label_column].type}, but must hold integers or names."
        )
    labels = np.array([value.strip() if isinstance(value, str) else int(value) for value in values])
    return contents, labels, _names_in_metadata(table, label_column)


def _find_column(table: pa.Table, path: Path, names: tuple[str, ...]) -> str:
    columns = {column.strip().lower(): column for column in table.column_names}
    for name in names:
        if name in columns:
            return columns[name]
    raise ValueError(
        f"{path} has the columns {', '.join(table.column_names)}, but needs one named {' or '.join(names)}."
    )


def _names_in_metadata(table: pa.Table, label_column: str) -> tuple[str, ...] | None:
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return tuple(metadata.get("info", {}).get("features", {}).get(label_column, {}).get("names", ())) or None
