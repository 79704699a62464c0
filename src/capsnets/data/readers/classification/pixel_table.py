"""Tables with a grey image in each row, one column to a pixel, as Kaggle's MNIST is."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capsnets.data.files.tables import HEADER_ROWS, Row, row_readers
from capsnets.data.layouts.column_names import (
    choose_label_column,
    column_key,
    is_group_column,
    is_pixel_header,
    pixel_columns,
)
from capsnets.data.layouts.split_names import split_named, split_of
from capsnets.data.readers.classification.label_table import as_labels, checked_label
from capsnets.data.records import Records
from capsnets.data.splitting.groups import as_group_names


def read_pixel_tables(
    paths: list[Path], label_column: str | None, group_column: str | None
) -> tuple[dict[str, Records], list[str]]:
    """Return the splits, by a column `split` or by the tables' names, and notes.

    A test table without labels is not used.
    """
    splits: dict[str, Records] = {}
    notes = []
    for path in paths:
        table_splits = _read_table(path, label_column, group_column)
        if table_splits is None and len(paths) == 1:
            raise ValueError(f"{path} has pixels but no labels. Add a label column.")
        if table_splits is None:
            notes.append(f"{path.name} has no labels, and is not used.")
        elif repeated := sorted(splits.keys() & table_splits):
            raise ValueError(f"{path} is a second table of {repeated[0]} images. Give one of them as the data.")
        else:
            splits |= table_splits
    return splits, notes


def read_pixel_labels(path: Path, label_column: str | None, group_column: str | None) -> tuple[str, list[str]]:
    """Return the name and the cells of a table's label column. Both are empty if it has none."""
    header, rows = _header_and_rows(path)
    if (column := _find_label_column(path, header, label_column, group_column)) is None:
        return "", []
    return header[column], [cells[column] for _, cells in rows if column < len(cells)]


def _read_table(path: Path, label_column: str | None, group_column: str | None) -> dict[str, Records] | None:
    """Return the splits in one table, or `None` if it has no labels."""
    header, rows = _header_and_rows(path)
    columns = pixel_columns(header)
    side = math.isqrt(len(columns))
    if side**2 != len(columns):
        raise ValueError(
            f"{path} has {len(columns):,} pixel columns, which make no square grey image, so their order is unclear. "
            "Reshape them, and give the arrays from Python or as a .npz file."
        )
    group_columns = [column for column in _other_columns(header) if is_group_column(header[column], group_column)]
    if (label_index := _find_label_column(path, header, label_column, group_column)) is None:
        return None
    split_index = next((column for column, name in enumerate(header) if column_key(name) == "split"), None)

    images, label_cells, row_splits = [], [], []
    group_cells: dict[int, list[str]] = defaultdict(list)
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        images.append(_pixels(path, (line, cells), columns, len(header)))
        label_cells.append(checked_label(cells[label_index], f"Line {line} of {path}"))
        for column in group_columns:
            group_cells[column].append(cells[column])
        if split_index is not None:
            if (split := split_named(cells[split_index])) is None:
                raise ValueError(f"Line {line} of {path} has no split. Use train, validation or test.")
            row_splits.append(split)

    pixels = np.stack(images) if images else np.empty(0, np.uint8)
    pixels = pixels.reshape(-1, side, side, 1)
    labels = as_labels(label_cells)
    groups = {header[column]: as_group_names(cells) for column, cells in group_cells.items()}
    if not row_splits:
        return {split_of(Path(path.name)) or "train": Records(pixels, labels, groups=groups)}
    splits = {}
    for split in dict.fromkeys(row_splits):
        in_split = np.array(row_splits) == split
        split_groups = {title: names[in_split] for title, names in groups.items()}
        splits[split] = Records(pixels[in_split], labels[in_split], groups=split_groups)
    return splits


def _other_columns(header: list[str]) -> list[int]:
    return sorted(set(range(len(header))) - set(pixel_columns(header)))


def _find_label_column(path: Path, header: list[str], label_column: str | None, group_column: str | None) -> int | None:
    candidates = [
        column
        for column in _other_columns(header)
        if column_key(header[column]) not in ("", "id", "split") and not is_group_column(header[column], group_column)
    ]
    return choose_label_column(path, header, candidates, label_column) if candidates else None


def _header_and_rows(path: Path) -> tuple[list[str], Iterator[Row]]:
    """Return the header of pixel columns, and the rows below it without any repeats of the header."""
    for read_rows in row_readers(path).values():
        if any(is_pixel_header(cells) for _, cells in read_rows(HEADER_ROWS)):
            rows = read_rows(None)
            header = next(cells for _, cells in rows if is_pixel_header(cells))
            return header, ((line, cells) for line, cells in rows if cells != header)
    raise ValueError(f"{path} has no header of pixel columns.")


def _pixels(path: Path, row: Row, columns: list[int], width: int) -> np.ndarray:
    """Return a row's pixels as uint8 if they fit, which takes a quarter of the memory, and else as float32."""
    line, cells = row
    try:
        if len(cells) > width:
            raise ValueError(f"it has {len(cells):,} cells, not {width:,}")
        texts = [cells[column] for column in columns]
        if all(map(str.isdecimal, texts)) and max(numbers := list(map(int, texts))) <= 255:
            return np.array(numbers, np.uint8)
        values = np.array([text.replace(",", ".") for text in texts], np.float32)
        return values.astype(np.uint8) if (values == np.rint(values.clip(0, 255))).all() else values
    except ValueError as error:
        raise ValueError(f"Line {line} of {path} is no row of pixels: {error}.") from None
