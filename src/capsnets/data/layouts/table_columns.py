"""Telling from their names and cells which columns of a table give the labels and the splits."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from capsnets.data.files.names import name_key, plain_number
from capsnets.data.layouts.column_names import choose_label_column, is_group_column, is_label_column, may_be_label
from capsnets.data.layouts.sheet import Sheet
from capsnets.data.layouts.split_names import split_named

_MIN_ONE_HOT_SHARE = 0.75  # It is below 1 so that a stray cell in a one-hot column gets an error of its own.
_ONE_HOT_CELLS = {"1": True, "true": True, "0": False, "false": False, "": False}
_FASTAI_IS_VALID_CELLS = {"true": "validation", "1": "validation", "false": "train", "0": "train"}


class Columns(NamedTuple):
    """Indices of a table's columns."""

    labels: list[int]
    """The one column with the labels, or a column for each class if the table is one-hot."""
    split: int | None


def find_columns(sheet: Sheet, label_column: str | None) -> Columns:
    """Find the columns of the labels and of the split. `label_column` is the name that the user gave, if any."""
    split = find_split_column(sheet, label_column)
    candidates = [column for column in filled_columns(sheet) if column != split]
    if not candidates or (label_column is None and all(is_group_id(sheet, column) for column in candidates)):
        raise ValueError(f"{sheet.path} names images but has no labels. Add a label column, or move the file away.")
    if label_column is None and not any(is_label_column(sheet.header[column]) for column in candidates):
        if one_hot := _one_hot_columns(sheet, candidates):
            return Columns(one_hot, split)
        candidates = [column for column in candidates if not is_group_id(sheet, column)]
    return Columns([choose_label_column(sheet.path, sheet.header, candidates, label_column)], split)


def sheets_without_labels(
    sheets: list[Sheet], label_column: str | None, group_column: str | None, find_labels: Callable[[Sheet], list[int]]
) -> list[Sheet]:
    """Return the tables that only give groups, and a competition's test table, which lacks the label column.

    `find_labels` gives a table's label columns.
    """
    unlabeled = []
    if label_column is None:
        unlabeled = [sheet for sheet in sheets if _has_only_groups(sheet, group_column)]
    train = next((sheet for sheet in sheets if sheet.split == "train"), None)
    test = next((sheet for sheet in sheets if sheet.split == "test" and sheet not in unlabeled), None)
    if train and test and any(train.keys):
        test_keys = {test.keys[column] for column in filled_columns(test)}
        train_keys = {train.keys[column] for column in filled_columns(train)}
        if test_keys < train_keys:
            label_keys = {train.keys[column] for column in find_labels(train)}
            if test_keys.isdisjoint(label_keys):
                unlabeled.append(test)
    return unlabeled


@lru_cache(maxsize=64)
def parse_one_hot_cell(cell: str) -> bool | None:
    """Return what a cell of a one-hot table says, or `None` for other text."""
    return _ONE_HOT_CELLS.get(plain_number(cell.lower()))


def parse_split_cell(key: str, cell: str) -> str | None:
    """Return the split that a cell means. `key` is the `column_key` of its column."""
    return _FASTAI_IS_VALID_CELLS.get(cell.lower()) if key == "isvalid" else split_named(cell)


def find_split_column(sheet: Sheet, label_column: str | None) -> int | None:
    """Find a column that is called `split`, or that holds both "train" and other splits."""
    for column, key in enumerate(sheet.keys):
        splits = {parse_split_cell(key, cell) for cell in {cells[column] for _, cells in sheet.rows}} - {None}
        title = sheet.header[column]
        is_label = is_label_column(title) or (label_column and name_key(title) == name_key(label_column))
        if not is_label and (key == "split" or ("train" in splits and len(splits) > 1)):
            return column
    return None


def filled_columns(sheet: Sheet) -> list[int]:
    """Return the columns that are not empty, except the one that names the images."""
    filled = (column for column in range(len(sheet.header)) if any(cells[column] for _, cells in sheet.rows))
    return [column for column in filled if column != sheet.file_column]


def is_group_id(sheet: Sheet, column: int) -> bool:
    """Whether a column's name shows that it gives groups, and no labels."""
    return is_group_column(sheet.header[column], None) and not may_be_label(sheet.header[column])


def _has_only_groups(sheet: Sheet, group_column: str | None) -> bool:
    columns = filled_columns(sheet)
    return bool(columns) and all(
        is_group_id(sheet, column) or (group_column and is_group_column(sheet.header[column], group_column))
        for column in columns
    )


def _one_hot_columns(sheet: Sheet, candidates: list[int]) -> list[int]:
    """Return the columns of 0 and 1 that mark one class in each row, or none if the table is not one-hot."""
    rows = [cells for _, cells in sheet.rows]
    binary = []
    for column in candidates:
        if sum(parse_one_hot_cell(cells[column]) is not None for cells in rows) > _MIN_ONE_HOT_SHARE * len(rows):
            binary.append(column)
    if len(binary) < 2 or not all(sheet.header[column] for column in binary):
        return []
    marks_per_row = [sum(bool(parse_one_hot_cell(cells[column])) for column in binary) for cells in rows]
    one_hot_rows = marks_per_row.count(1)
    # Beside other columns, a few of yes and no are more likely facts about the image than its classes.
    is_one_hot = one_hot_rows == len(rows) or (binary == candidates and 2 * one_hot_rows > len(rows))
    return binary if is_one_hot else []
