"""Parquet tables of encoded images and labels, as the Hugging Face Hub stores them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from capsnets.data.files.listing import find_files
from capsnets.data.files.text import read_class_names
from capsnets.data.images.stores import SpooledImages
from capsnets.data.layouts.split_names import require_one_data_set, split_of
from capsnets.data.readers.reader import register_format
from capsnets.data.records import Records
from capsnets.data.splitting.groups import as_group_names, is_group_column
from capsnets.settings import DataSettings

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "fine_label", "labels", "class")
_ROWS_AT_ONCE = 256


@register_format("classification", "parquet")
def read_parquet_folder(source: Path, settings: DataSettings) -> dict[str, Records]:
    """The splits among a folder's `.parquet` files, or the one split that a single file is."""
    is_one_file = source.is_file() and source.suffix.lower() == ".parquet"
    paths = [source] if is_one_file else find_files(source, lambda name: name.endswith(".parquet"))
    label_column = settings.label_column
    require_one_data_set(paths)
    shards: dict[str, list[Path]] = {}
    unnamed = [path for path in paths if split_of(path) is None]
    if unnamed and len(unnamed) < len(paths):
        raise ValueError(
            f"The split of {unnamed[0]} is unclear. Put train, validation or test in its name, or move it."
        )
    for path in paths:
        shards.setdefault(split_of(path) or "train", []).append(path)
    return {
        split: _read_split(files, (label_column.strip().lower(),) if label_column else _LABEL_COLUMNS)._replace(
            groups=_read_groups(files, settings.group_column)
        )
        for split, files in shards.items()
    }


def _read_groups(paths: list[Path], wanted: str | None) -> dict[str, np.ndarray]:
    shared = set.intersection(*({*pq.read_schema(path).names} for path in paths))
    return {
        column: as_group_names(
            [cell for path in paths for cell in pq.read_table(path, columns=[column])[0].to_pylist()]
        )
        for column in sorted(shared)
        if is_group_column(column, wanted)
    }


def _read_split(paths: list[Path], label_columns: tuple[str, ...]) -> Records:
    images = SpooledImages()
    labels, names = zip(*(_read_table(path, images, label_columns) for path in paths), strict=True)
    if len({(shard.dtype.kind, own) for shard, own in zip(labels, names, strict=True)}) > 1:
        raise ValueError(f"{', '.join(map(str, paths))} do not label their classes in the same way. Keep one data set.")
    listing = next((path for path in paths[0].parent.iterdir() if path.name.lower() == "classes.txt"), None)
    if names[0] is None and listing:
        return Records(images, np.concatenate(labels), read_class_names(listing), listing)
    return Records(images, np.concatenate(labels), names[0])


def _read_table(
    path: Path, images: SpooledImages, label_columns: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Adds the images to `images`, and returns their labels and the names of those."""
    images.start_part(str(path))
    labels: list[int | str] = []
    try:
        file = pq.ParquetFile(path, buffer_size=2**20)  # or a whole row group would be read at once
        columns = [_find_column(file.schema_arrow, path, names) for names in (_IMAGE_COLUMNS, label_columns)]
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns):
            for content, cell in zip(*_read_cells(batch, path, *columns), strict=True):
                label = cell.strip() if isinstance(cell, str) else cell
                if content is None or label in (None, ""):
                    column = columns[content is not None]
                    raise ValueError(f"Row {len(labels)} of {path} has no {column}. Fill it in or remove the row.")
                images.append(content)
                labels.append(label if isinstance(label, str) else int(label))
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a whole parquet file ({error}) Download or write it again.") from error
    except OSError as error:
        raise OSError(f"Could not read {path} ({error}).") from error
    return np.array(labels), _names_in_metadata(file.schema_arrow, columns[1])


def _read_cells(batch: pa.RecordBatch, path: Path, image_column: str, label_column: str) -> tuple[list[Any], list[Any]]:
    images, labels = batch[image_column], batch[label_column].to_pylist()
    if pa.types.is_struct(images.type) and images.type.get_field_index("bytes") >= 0:
        images = pc.struct_field(images, "bytes")
    if not (pa.types.is_binary(images.type) or pa.types.is_large_binary(images.type)):
        raise ValueError(
            f"Column {image_column!r} of {path} holds {images.type}, but must hold encoded images as bytes."
        )
    if not all(isinstance(label, int | str | None) for label in labels):
        raise ValueError(
            f"Column {label_column!r} of {path} holds {batch[label_column].type}, but must hold integers or names."
        )
    return images.to_pylist(), labels


def _find_column(schema: pa.Schema, path: Path, names: tuple[str, ...]) -> str:
    columns = {column.strip().lower(): column for column in schema.names}
    for name in names:
        if name in columns:
            return columns[name]
    raise ValueError(f"{path} has the columns {', '.join(schema.names)}, but needs one named {' or '.join(names)}.")


def _names_in_metadata(schema: pa.Schema, label_column: str) -> tuple[str, ...] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return tuple(metadata.get("info", {}).get("features", {}).get(label_column, {}).get("names", ())) or None
