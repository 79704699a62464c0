"""Parquet tables of encoded images and labels, as the Hugging Face Hub stores them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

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


class Shards(NamedTuple):
    """What the files of one split hold."""

    images: SpooledImages
    labels: list[Any]
    """Each row's cell: a number, a text or a list."""
    names: tuple[str, ...] | None
    names_file: Path | None


@register_format("classification", "parquet")
def read_parquet_folder(source: Path, settings: DataSettings) -> dict[str, Records]:
    """Return the splits among a folder's `.parquet` files, or the one split that a single file is."""
    splits = {}
    for split, paths in find_shards(source).items():
        images, cells, names, names_file = read_shards(paths, settings.label_column)
        labels = np.array([_as_label(cell, images.origin(row)) for row, cell in enumerate(cells)])
        splits[split] = Records(images, labels, names, names_file, groups=read_groups(paths, settings.group_column))
    return splits


def find_shards(source: Path) -> dict[str, list[Path]]:
    """Return the `.parquet` files of each split, in a folder or as the one file."""
    is_one_file = source.is_file() and source.suffix.lower() == ".parquet"
    paths = [source] if is_one_file else find_files(source, lambda name: name.endswith(".parquet"))
    require_one_data_set(paths)
    return shards_by_split(paths)


def read_groups(paths: list[Path], group_column: str | None) -> dict[str, np.ndarray]:
    shared_columns = set.intersection(*(set(pq.read_schema(path).names) for path in paths))
    groups = {}
    for column in sorted(shared_columns):
        if is_group_column(column, group_column):
            cells = [cell for path in paths for cell in pq.read_table(path, columns=[column])[0].to_pylist()]
            groups[column] = as_group_names(cells)
    return groups


def read_shards(paths: list[Path], label_column: str | None) -> Shards:
    images = SpooledImages()
    labels, names = zip(*(_read_table(path, images, label_column) for path in paths), strict=True)
    kinds = (any(isinstance(cell, str) for cell in shard) for shard in labels)
    if len(set(zip(kinds, names, strict=True))) > 1:
        raise ValueError(f"{', '.join(map(str, paths))} do not label their classes in the same way. Keep one data set.")
    cells = [cell for shard in labels for cell in shard]
    names_file = next((path for path in paths[0].parent.iterdir() if path.name.lower() == "classes.txt"), None)
    if names[0] is None and names_file:
        return Shards(images, cells, read_class_names(names_file), names_file)
    return Shards(images, cells, names[0], None)


def read_label_cells(path: Path, label_column: str | None) -> list[Any]:
    """Return the cells of a file's label column, without reading its images."""
    _, column = find_parquet_columns(path, pq.read_schema(path).names, label_column)
    return pq.read_table(path, columns=[column])[0].to_pylist()


def _as_label(cell: Any, origin: str) -> int | str:
    if isinstance(cell, list):
        raise ValueError(f"There is a list as the label in {origin}. If an image has tags, give --task multilabel.")
    if isinstance(cell, str) and not cell.strip():
        raise ValueError(f"{origin[0].upper()}{origin[1:]} has no label. Fill it in or remove the row.")
    return cell.strip() if isinstance(cell, str) else int(cell)


def _read_table(
    path: Path, images: SpooledImages, label_column: str | None
) -> tuple[list[Any], tuple[str, ...] | None]:
    """Add a file's images to `images`. Return their label cells, and the class names if the file has any."""
    images.start_part(str(path))
    labels: list[Any] = []
    try:
        file = pq.ParquetFile(path, buffer_size=2**20)  # Without a buffer, a whole row group is read at once.
        columns = list(find_parquet_columns(path, file.schema_arrow.names, label_column))
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns):
            for content, cell in zip(*_read_cells(batch, path, *columns), strict=True):
                if content is None or cell is None:
                    column = columns[0] if content is None else columns[1]
                    raise ValueError(f"Row {len(labels)} of {path} has no {column}. Fill it in or remove the row.")
                images.append(content)
                labels.append(cell)
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a whole parquet file ({error}) Download or write it again.") from error
    except OSError as error:
        raise OSError(f"Could not read {path} ({error}).") from error
    return labels, _names_in_metadata(file.schema_arrow, columns[1])


def _read_cells(batch: pa.RecordBatch, path: Path, image_column: str, label_column: str) -> tuple[list[Any], list[Any]]:
    images = batch[image_column]
    labels = batch[label_column].to_pylist()
    if pa.types.is_struct(images.type) and images.type.get_field_index("bytes") >= 0:
        images = pc.struct_field(images, "bytes")
    if not (pa.types.is_binary(images.type) or pa.types.is_large_binary(images.type)):
        raise ValueError(
            f"Column {image_column!r} of {path} holds {images.type}, but must hold encoded images as bytes."
        )
    if not all(isinstance(label, int | str | list | None) for label in labels):
        raise ValueError(
            f"Column {label_column!r} of {path} holds {batch[label_column].type}, but must hold integers or names."
        )
    return images.to_pylist(), labels


def _names_in_metadata(schema: pa.Schema, label_column: str) -> tuple[str, ...] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = metadata.get("info", {}).get("features", {}).get(label_column, {})
    # A list's entries are described by its "feature" or, in older files, by a list of one.
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return tuple(feature.get("names", ())) or None
