"""Telling which columns of a table give its images' tags."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from capsnets.data.files.names import name_key, plain_number
from capsnets.data.files.tables import MISSING_CELLS
from capsnets.data.layouts.column_names import (
    choose_label_column,
    is_group_column,
    is_label_column,
    is_split_flag,
    is_tag_column,
)
from capsnets.data.layouts.sheet import Sheet
from capsnets.data.layouts.table_columns import filled_columns, find_split_column, is_group_id, parse_one_hot_cell
from capsnets.utils.text import some_of

_MIN_MARK_SHARE = 0.75  # It is below 1 so that a stray cell gets an error of its own.
_MORE_MARKS = dict.fromkeys(("yes", "y", "x", "\N{CHECK MARK}", "wahr", "vrai"), True)
_MORE_MARKS |= dict.fromkeys(("no", "n", "falsch", "faux"), False)
_ANSWERS = dict.fromkeys(("present", "positive", "pos", "+", "t", "ja", "oui"), True)
_ANSWERS |= dict.fromkeys(("absent", "negative", "neg", "-", "f", "nein", "non"), False)
_NUMBERED_COLUMN = re.compile(r"(tag|label|class|category|finding|diagnosis|dx)\d+")


class TagColumns(NamedTuple):
    """Indices of a table's columns."""

    labels: list[int]
    split: int | None
    are_marks: bool
    """Whether each of `labels` is one tag's column of yes and no. Otherwise their cells name tags."""
    others: list[int]
    """The named columns that have no use."""


def find_tag_columns(sheet: Sheet, label_column: str | None, group_column: str | None) -> TagColumns:
    """Find the columns of the tags and of the split. `label_column` may list several names, with commas between."""
    header = sheet.header
    split = find_split_column(sheet, label_column)
    candidates = [column for column in filled_columns(sheet) if column != split and not _flags_split(sheet, column)]
    if label_column is not None:
        is_one_name = name_key(label_column) in map(name_key, header)
        names = [label_column] if is_one_name else label_column.split(",")
        columns = sorted({choose_label_column(sheet.path, header, list(range(len(header))), name) for name in names})
        are_marks = len(columns) > 1 and any(_is_mark_column(sheet, column) for column in columns)
        return TagColumns(columns, split, are_marks, [])

    candidates = [
        column
        for column in candidates
        if not is_group_id(sheet, column) and not (group_column and is_group_column(header[column], group_column))
    ]
    candidates = [column for column in candidates if header[column]] or candidates
    if not candidates:
        raise ValueError(f"{sheet.path} names images but has no tags. Add a column of tags, or move the file away.")
    marks = [column for column in candidates if header[column] and _is_mark_column(sheet, column)]
    marks = marks if len(marks) > 1 else []
    named = [
        column
        for column in candidates
        if column not in marks and (is_label_column(header[column]) or is_tag_column(header[column]))
    ]
    numbered = [column for column in candidates if _NUMBERED_COLUMN.fullmatch(sheet.keys[column])]
    columns = named or marks or numbered or candidates
    if len(columns) > 1 and (named or not (marks or numbered)):
        titles = some_of((repr(header[column] or column + 1) for column in columns), 20)
        raise ValueError(
            f"It is unclear which columns hold the tags in {sheet.path}. "
            f"Give one or more of {titles} as --label-column, with commas between them."
        )
    return TagColumns(columns, split, columns == marks, [column for column in candidates if column not in columns])


def find_ignored_meaning(sheet: Sheet, labels: list[int], split: int | None) -> str | None:
    """Return an error's message if reading `labels` as tags would misread a column that marks a split or an absence."""
    for column in filled_columns(sheet):
        title = repr(sheet.header[column] or column + 1)
        if column != split and _flags_split(sheet, column):
            varies = len({_parse_mark(row[column]) for _, row in sheet.rows}) > 1
            if column in labels or (varies and split is None):
                return (
                    f"The column {title} of {sheet.path} seems to mark a split, so even --task multilabel does not "
                    "take it for a tag. Replace it with a column `split` that holds train, validation or test. If it "
                    "marks no split, rename it."
                )
        elif column != split and column not in labels and (image := _image_with_yes_and_no(sheet, column, split)):
            return (
                f"The column {title} of {sheet.path} says both yes and no in the rows of {image}, but --task "
                "multilabel would give an image the tags of all its rows. Keep only the rows of tags that are present, "
                "with an empty cell for an image that has none. If the column means something else, remove it."
            )
    return None


def read_marks(sheet: Sheet, columns: list[int]) -> dict[str, bool | None]:
    """Return what each distinct cell of these columns says, or `None` if that is neither yes nor no.

    -1 is no if nothing else is, as in CelebA. Beside 0 or empty cells it means uncertain, as in CheXpert.
    """
    cells = {row[column] for _, row in sheet.rows for column in columns}
    marks = {cell: _parse_mark(cell) for cell in cells}
    if False not in marks.values():
        marks |= dict.fromkeys(filter(_is_minus_one, cells), False)
    return marks


@lru_cache(maxsize=64)
def _parse_mark(cell: str) -> bool | None:
    return _MORE_MARKS.get(cell.lower(), parse_one_hot_cell(cell))


def _is_minus_one(cell: str) -> bool:
    return cell.startswith("-") and plain_number(cell[1:]) == "1"


def _flags_split(sheet: Sheet, column: int) -> bool:
    return is_split_flag(sheet.header[column]) and _is_mark_column(sheet, column)


def _image_with_yes_and_no(sheet: Sheet, column: int, split: int | None) -> str | None:
    """Return an image whose rows differ in this column, if that is one of yes and no."""
    first_answers: dict[tuple[str, str], bool | None] = {}
    for _, row in sheet.rows:
        image = row[sheet.file_column], "" if split is None else row[split]
        answer = _parse_answer(row[column])
        if first_answers.setdefault(image, answer) != answer:
            return image[0] if _is_mark_column(sheet, column, _parse_answer) else None
    return None


def _parse_answer(cell: str) -> bool | None:
    """Take more words than `_parse_mark`, which must not mistake a column of classes for a tag's."""
    return _ANSWERS.get(cell.lower(), _parse_mark(cell))


def _is_mark_column(sheet: Sheet, column: int, parse: Callable[[str], bool | None] = _parse_mark) -> bool:
    counts = Counter(row[column] for _, row in sheet.rows if row[column].lower() not in MISSING_CELLS)
    marks = sum(count for cell, count in counts.items() if parse(cell) is not None or _is_minus_one(cell))
    return marks > _MIN_MARK_SHARE * counts.total()
