"""Tables that name an image and its label in each row."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.names import clean_name, normalize_unicode, plain_number
from capsnets.data.files.tables import MISSING_CELLS, Row
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.label_tables import split_of_labeled_image
from capsnets.data.layouts.sheet import Sheet, read_sheet
from capsnets.data.layouts.split_names import split_of
from capsnets.data.layouts.table_columns import (
    Columns,
    find_columns,
    parse_one_hot_cell,
    parse_split_cell,
    sheets_without_labels,
)
from capsnets.data.records import Records
from capsnets.utils.text import some_of

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,15})([.,]0{1,2})?")
_TAGS_ADVICE = "If an image may have any number of tags, give --task multilabel."


class Entry(NamedTuple):
    """What a row says about its image."""

    label: str
    split: str | None
    origin: str
    """The line and the table, for messages."""


def read_label_tables(
    paths: list[Path],
    finder: ImageFinder,
    label_column: str | None,
    group_column: str | None,
    required: bool,
    bad: BadFiles,
) -> tuple[dict[str, Records], list[str]]:
    """Return the splits that the tables give, and notes that say which columns hold the labels.

    Args:
        required: the user gave these tables. Otherwise those that label no images are ignored.
    """
    sheets, notes = read_label_sheets(
        paths, finder, label_column, group_column, required, lambda sheet: find_columns(sheet, label_column).labels
    )
    entries: dict[str, Entry] = {}
    disputed: set[str] = set()
    for sheet in sheets:
        columns = find_columns(sheet, label_column)
        titles = some_of((str(sheet.header[column] or column + 1) for column in columns.labels), 12)
        notes.append(f"The labels are column{'s' if len(columns.labels) > 1 else ''} {titles} of {sheet.path.name}.")
        for line, cells in sheet.rows:
            with bad.guard(cells[sheet.file_column] or f"line {line} of {sheet.path.name}"):
                name, entry = _read_entry(sheet, (line, cells), finder, columns, use_table_split=len(sheets) > 1)
                first = entries.setdefault(name, entry)
                if (first.label, first.split) != (entry.label, entry.split):
                    disputed.add(name)
                    advice = f" {_TAGS_ADVICE}" if first.split == entry.split else ""
                    raise ValueError(
                        f"{first.origin} and {entry.origin} give {name} different labels or splits.{advice}"
                    )

    names = sorted(entries.keys() - disputed, key=normalize_unicode)  # Sorting makes the order of the rows irrelevant.
    labels = as_labels([entries[name].label for name in names])
    row_splits = np.array(find_splits(names, entries))
    splits = {}
    for split in np.unique(row_splits):
        rows = np.flatnonzero(row_splits == split)
        splits[str(split)] = Records(ImageFiles(finder.folder, [names[row] for row in rows]), labels[rows])
    return splits, notes


def read_label_sheets(
    paths: list[Path],
    finder: ImageFinder,
    label_column: str | None,
    group_column: str | None,
    required: bool,
    find_labels: Callable[[Sheet], list[int]],
) -> tuple[list[Sheet], list[str]]:
    """Return the tables that label images, and notes on those that do not. `find_labels` gives their columns."""
    sheets = [sheet for path in paths if (sheet := read_sheet(path, finder, required))]
    notes: list[str] = []
    if not required and (unlabeled := sheets_without_labels(sheets, label_column, group_column, find_labels)):
        notes.append(f"Tables with no labels: {some_of(sheet.path.name for sheet in unlabeled)}.")
        sheets = [sheet for sheet in sheets if sheet not in unlabeled]
    if len(sheets) > 1 and not all(split_of(Path(sheet.path.name)) for sheet in sheets):
        raise ValueError(
            f"{some_of(str(sheet.path) for sheet in sheets)} all name images. "
            "Give one of them as the data, or put train, validation or test in each one's name."
        )
    return sheets, notes


def locate_row(
    sheet: Sheet, row: Row, finder: ImageFinder, split_column: int | None, use_table_split: bool
) -> tuple[str, str | None, str]:
    """Return the image that a row names, its split if the table gives one, and the row's name for messages."""
    line, cells = row
    origin = f"Line {line} of {sheet.path}"
    cell = cells[sheet.file_column]
    split = sheet.split if use_table_split else None
    if split_column is not None and not (split := parse_split_cell(sheet.keys[split_column], cells[split_column])):
        raise ValueError(f"{origin} has the split {cells[split_column]!r}. Use train, validation or test.")
    files = finder.find_in(cell, split or sheet.split)
    if not files:
        raise FileNotFoundError(f"{origin} names {cell!r}, but there is no such image in {finder.folder}.")
    if len(files) > 1:
        raise ValueError(f"{origin} names {cell!r}, which could be {some_of(files)}. Write its path from the table.")
    return files[0], split, origin


def _read_entry(
    sheet: Sheet, row: Row, finder: ImageFinder, columns: Columns, use_table_split: bool
) -> tuple[str, Entry]:
    """Return the image that a row names, and what the row says about it."""
    name, split, origin = locate_row(sheet, row, finder, columns.split, use_table_split)
    _, cells = row
    if len(columns.labels) == 1:
        return name, Entry(checked_label(cells[columns.labels[0]], origin), split, origin)
    if strays := [cells[column] for column in columns.labels if parse_one_hot_cell(cells[column]) is None]:
        raise ValueError(f"{origin} has {strays[0]!r} where the columns of the classes have 0 or 1.")
    marked = [sheet.header[column] for column in columns.labels if parse_one_hot_cell(cells[column])]
    if len(marked) != 1:
        raise ValueError(
            f"{origin} marks {len(marked)} classes, but an image takes one. To learn one column, give --label-column. "
            + _TAGS_ADVICE
        )
    return name, Entry(clean_name(marked[0]), split, origin)


def checked_label(cell: str, origin: str) -> str:
    """Return the label in a cell, or raise an error that starts with `origin` if it holds none."""
    if "\n" in cell:
        raise ValueError(f"{origin} ends a label of several lines. Look for an unclosed quote above it.")
    if (label := clean_name(cell)).casefold() in MISSING_CELLS:
        problem = f"only {label!r} as its label, which marks a missing value" if label else "no label"
        raise ValueError(f"{origin} has {problem}. Fill it in or remove the row.")
    return label


def as_labels(cells: list[str]) -> np.ndarray:
    """Return `[count]` integers if all cells are whole numbers, even written as 1.0, and otherwise the text."""
    plain = (plain_number(cell) if "+" in cell else cell for cell in cells)  # 01 stays a name, but 1.0e+00 does not
    numbers = [number for cell in plain if (number := _WHOLE_NUMBER.fullmatch(cell))]
    return np.array([int(number[1]) for number in numbers] if len(numbers) == len(cells) else cells)


def find_splits(names: list[str], entries: dict[str, Entry]) -> list[str]:
    """Return each image's split, as its row gives it or else as its folders do."""
    splits = {name: entries[name].split or split_of_labeled_image(name, entries[name].label) for name in names}
    if any(splits.values()) and (unclear := [name for name, split in splits.items() if not split]):
        raise ValueError(f"Some images lie in a split's folder, but not {some_of(unclear)}. Add a split column.")
    return [split or "train" for split in splits.values()]
