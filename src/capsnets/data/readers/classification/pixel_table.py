"""Tables with a grey image in each row, one column to a pixel, as Kaggle's MNIST is."""

import math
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
    """The splits, by a column `split` or by the tables' names, and notes. A test table without labels is not used."""
    splits, notes = dict[str, Records](), []
    for path in paths:
        found = _read(path, label_column, group_column)
        if found is None and len(paths) == 1:
            raise ValueError(f"{path} has pixels but no labels. Add a label column.")
        if found is None:
            notes.append(f"{path.name} has no labels, and is not used.")
        elif twice := sorted(splits.keys() & found):
            raise ValueError(f"{path} is a second table of {twice[0]} images. Give one of them as the data.")
        else:
            splits |= found
    return splits, notes


def _read(path: Path, label_column: str | None, group_column: str | None) -> dict[str, Records] | None:
    rows = next(
        rows for rows in row_readers(path).values() if any(is_pixel_header(row[1]) for row in rows(HEADER_ROWS))
    )(None)
    header = next(cells for _, cells in rows if is_pixel_header(cells))
    columns = pixel_columns(header)
    others, side = sorted({*range(len(header))} - {*columns}), math.isqrt(len(columns))
    if side**2 != len(columns):
        raise ValueError(
            f"{path} has {len(columns):,} pixel columns, which make no square grey image, so their order is unclear. "
            "Reshape them, and give the arrays from Python or as a .npz file."
        )
    groups = [column for column in others if is_group_column(header[column], group_column)]
    candidates = [
        column for column in others if column_key(header[column]) not in ("", "id", "split") and column not in groups
    ]
    if not candidates:
        return None
    label = choose_label_column(path, header, candidates, label_column)
    split_column = next((column for column in others if column_key(header[column]) == "split"), None)
    images, labels, names, splits = [], [], [], []
    for line, cells in (row for row in rows if row[1] != header):
        cells += [""] * (len(header) - len(cells))
        images.append(_pixels(path, (line, cells), columns, len(header)))
        labels.append(checked_label(cells[label], f"Line {line} of {path}"))
        names.append([cells[column] for column in groups])
        splits.append("train" if split_column is None else split_named(cells[split_column]))
        if splits[-1] is None:
            raise ValueError(f"Line {line} of {path} has no split. Use train, validation or test.")
    by_column = {
        header[column]: as_group_names(own) for column, own in zip(groups, zip(*names, strict=True), strict=False)
    }
    pixels = np.stack(images) if images else np.empty(0, np.uint8)
    pixels, all_labels = pixels.reshape(-1, side, side, 1), as_labels(labels)
    if split_column is None or not images:
        return {split_of(Path(path.name)) or "train": Records(pixels, all_labels, groups=by_column)}
    chosen = {str(split): np.array(splits) == split for split in dict.fromkeys(splits)}
    return {
        split: Records(pixels[own], all_labels[own], groups={name: cells[own] for name, cells in by_column.items()})
        for split, own in chosen.items()
    }


def _pixels(path: Path, row: Row, columns: list[int], width: int) -> np.ndarray:
    """As bytes where they are such, which takes a quarter of the memory."""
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
