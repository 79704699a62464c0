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
from capsnets.data.layouts.column_names import find_parquet_columns, is_group_column
from capsnets.data.layouts.split_names import require_one_data_set, shards_by_split
from capsnets.data.readers.reader import register_format
from capsnets.data.records import Records
from capsnets.data.splitting.groups import as_group_names
from capsnets.settings import DataSettings

_ROWS_AT_ONCE = 256


@register_format("classification", "parquet")
def read_parquet_folder(source: Path, settings: DataSettings) -> dict[str, Records]:
    """Return the splits among a folder's `.parquet` files, or the one split that a single file is."""
    is_one_file = source.is_file() and source.suffix.lower() == ".parquet"
    paths = [source] if is_one_file else find_files(source, lambda name: name.endswith(".parquet"))
    require_one_data_set(paths)
    splits = {}
    for split, shards in shards_by_split(paths).items():
        records = _read_split(shards, settings.label_column)
        splits[split] = records._replace(groups=_read_groups(shards, settings.group_column))
    return splits


def _read_groups(paths: list[Path], group_column: str | None) -> dict[str, np.ndarray]:
    shared_columns = set.intersection(*(set(pq.read_schema(path).names) for path in paths))
    groups = {}
    for column in sorted(shared_columns):
        if is_group_column(column, group_column):
            cells = [cell for path in paths for cell in pq.read_table(path, columns=[column])[0].to_pylist()]
            groups[column] = as_group_names(cells)
    return groups


def _read_split(paths: list[Path], label_column: str | None) -> Records:
    images = SpooledImages()
    labels, names = zip(*(_read_table(path, images, label_column) for path in paths), strict=True)
    if len({(shard.dtype.kind, shard_names) for shard, shard_names in zip(labels, names, strict=True)}) > 1:
        raise ValueError(f"{', '.join(map(str, paths))} do not label their classes in the same way. Keep one data set.")
    names_file = next((path for path in paths[0].parent.iterdir() if path.name.lower() == "classes.txt"), None)
    if names[0] is None and names_file:
        return Records(images, np.concatenate(labels), read_class_names(names_file), names_file)
    return Records(images, np.concatenate(labels), names[0])


def _read_table(
    path: Path, images: SpooledImages, label_column: str | None
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Add a file's images to `images`. Return their labels, and the class names if the file has any."""
    images.start_part(str(path))
    labels: list[int | str] = []
    try:
        file = pq.ParquetFile(path, buffer_size=2**20)  # Without a buffer, a whole row group is read at once.
        columns = list(find_parquet_columns(path, file.schema_arrow.names, label_column))
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns):
            for content, cell in zip(*_read_cells(batch, path, *columns), strict=True):
                label = cell.strip() if isinstance(cell, str) else cell
                if content is None or label in (None, ""):
                    column = columns[0] if content is None else columns[1]
                    raise ValueError(f"Row {len(labels)} of {path} has no {column}. Fill it in or remove the row.")
                images.append(content)
                labels.append(label if isinstance(label, str) else int(label))
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a whole parquet file ({error}) Download or write it again.") from error
    except OSError as error:
        raise OSError(f"Could not read {path} ({error}).") from error
    return np.array(labels), _names_in_metadata(file.schema_arrow, columns[1])


def _read_cells(batch: pa.RecordBatch, path: Path, image_column: str, label_column: str) -> tuple[list[Any], list[Any]]:
    images = batch[image_column]
    labels = batch[label_column].to_pylist()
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


def _names_in_metadata(schema: pa.Schema, label_column: str) -> tuple[str, ...] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return tuple(metadata.get("info", {}).get("features", {}).get(label_column, {}).get("names", ())) or None
