"""Tables that name an image and its label in each row."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.names import clean_name, name_key, normalize_unicode, plain_number
from capsnets.data.files.sheet import LABEL_COLUMNS, MISSING, ImageFinder, Row, Sheet, column_key, read_sheet
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.split_names import split_named, split_of
from capsnets.data.records import Records
from capsnets.data.splitting.groups import is_group_column, may_be_label
from capsnets.utils.text import some_of

_IS_MARKED = {"1": True, "true": True, "0": False, "false": False, "": False}
_MOSTLY = 0.75  # of a column's cells, so that a stray one gets its own message
_IS_VALID = {"true": "validation", "1": "validation", "false": "train", "0": "train"}  # as fastai writes it
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,15})([.,]0{1,2})?")


class _Entry(NamedTuple):
    label: str
    split: str | None
    place: str


class _Columns(NamedTuple):
    labels: list[int]
    """The one with the labels, or those of a one-hot table."""
    split: int | None


def read_label_tables(
    paths: list[Path],
    finder: ImageFinder,
    label_column: str | None,
    group_column: str | None,
    required: bool,
    bad: BadFiles,
) -> tuple[dict[str, Records], list[str]]:
    """The splits that the tables give, and which columns did. Unless `required`, other tables are passed over."""
    sheets, notes = [sheet for path in paths if (sheet := read_sheet(path, finder, required))], list[str]()
    if unlabelled := [] if required else _without_labels(sheets, label_column, group_column):
        notes.append(f"Tables with no labels: {some_of(sheet.path.name for sheet in unlabelled)}.")
        sheets = [sheet for sheet in sheets if sheet not in unlabelled]
    if len(sheets) > 1 and not all(split_of(Path(sheet.path.name)) for sheet in sheets):
        raise ValueError(
            f"{some_of(str(sheet.path) for sheet in sheets)} all name images. "
            "Give one of them as the data, or put train, validation or test in each one's name."
        )
    entries, disputed = dict[str, _Entry](), set[str]()
    for sheet in sheets:
        columns = _find_columns(sheet, label_column)
        titles = some_of((str(sheet.header[column] or column + 1) for column in columns.labels), 12)
        notes.append(f"The labels are column{'s' if len(columns.labels) > 1 else ''} {titles} of {sheet.path.name}.")
        for row in sheet.rows:
            with bad.guard(row[1][sheet.file_column] or f"line {row[0]} of {sheet.path.name}"):
                name, entry = _read_entry(sheet, row, finder, columns, len(sheets) > 1)
                if (first := entries.setdefault(name, entry))[:2] != entry[:2]:
                    disputed.add(name)
                    raise ValueError(f"{first.place} and {entry.place} give {name} different labels or splits.")

    names = sorted(entries.keys() - disputed, key=normalize_unicode)  # so that the order of the rows does not matter
    labels, splits = as_labels([entries[name].label for name in names]), np.array(_find_splits(names, entries))
    rows = {str(split): np.flatnonzero(splits == split) for split in np.unique(splits)}
    files = {split: ImageFiles(finder.folder, [names[row] for row in own]) for split, own in rows.items()}
    return {split: Records(files[split], labels[own]) for split, own in rows.items()}, notes


def _is_group_id(sheet: Sheet, column: int) -> bool:
    return is_group_column(sheet.header[column], None) and not may_be_label(sheet.header[column])


def _without_labels(sheets: list[Sheet], label_column: str | None, group_column: str | None) -> list[Sheet]:
    """Those that only give groups; and a competition's test table, which lacks a column of the training table's."""
    unlabelled = [
        sheet
        for sheet in sheets
        if label_column is None
        and (others := _other_columns(sheet))
        and all(
            _is_group_id(sheet, own) or (group_column and is_group_column(sheet.header[own], group_column))
            for own in others
        )
    ]
    train = next((sheet for sheet in sheets if sheet.split == "train"), None)
    test = next((sheet for sheet in sheets if sheet.split == "test" and sheet not in unlabelled), None)
    if train and test and any(train.keys):
        filled, known = ({sheet.keys[column] for column in _other_columns(sheet)} for sheet in (test, train))
        if filled < known and filled.isdisjoint(train.keys[own] for own in _find_columns(train, label_column).labels):
            unlabelled.append(test)
    return unlabelled


def _read_entry(
    sheet: Sheet, row: Row, finder: ImageFinder, columns: _Columns, names_split: bool
) -> tuple[str, _Entry]:
    line, cells = row
    place, cell, split = f"Line {line} of {sheet.path}", cells[sheet.file_column], sheet.split if names_split else None
    if columns.split is not None and not (split := _split_in(sheet.keys[columns.split], cells[columns.split])):
        raise ValueError(f"{place} has the split {cells[columns.split]!r}. Use train, validation or test.")
    files = finder.find_in(cell, split or sheet.split)
    if not files:
        raise FileNotFoundError(f"{place} names {cell!r}, but there is no such image in {finder.folder}.")
    if len(files) > 1:
        raise ValueError(f"{place} names {cell!r}, which could be {some_of(files)}. Write its path from the table.")
    if len(columns.labels) == 1:
        return files[0], _Entry(checked_label(cells[columns.labels[0]], place), split, place)
    if strays := [cells[column] for column in columns.labels if _mark(cells[column]) is None]:
        raise ValueError(f"{place} has {strays[0]!r} where the columns of the classes have 0 or 1.")
    marked = [sheet.header[column] for column in columns.labels if _mark(cells[column])]
    if len(marked) != 1:
        raise ValueError(
            f"{place} marks {len(marked)} classes, but an image takes one. To learn one column, give --label-column."
        )
    return files[0], _Entry(clean_name(marked[0]), split, place)


@lru_cache(maxsize=64)
def _mark(cell: str) -> bool | None:
    """What a cell of a one-hot table says, or `None` for other text."""
    return _IS_MARKED.get(plain_number(cell.lower()))


def checked_label(cell: str, place: str) -> str:
    if "\n" in cell:
        raise ValueError(f"{place} ends a label of several lines. Look for an unclosed quote above it.")
    if (label := clean_name(cell)).casefold() in MISSING:
        problem = f"only {label!r} as its label, which marks a missing value" if label else "no label"
        raise ValueError(f"{place} has {problem}. Fill it in or remove the row.")
    return label


def _split_in(key: str, cell: str) -> str | None:
    return _IS_VALID.get(cell.lower()) if key == "isvalid" else split_named(cell)


def _find_split_column(sheet: Sheet, label_column: str | None) -> int | None:
    """One that is named so, or that has both "train" and other splits in it."""
    for column, key in enumerate(sheet.keys):
        splits = {_split_in(key, cell) for cell in {cells[column] for _, cells in sheet.rows}} - {None}
        is_label = key in LABEL_COLUMNS or (label_column and name_key(sheet.header[column]) == name_key(label_column))
        if not is_label and (key == "split" or ("train" in splits and len(splits) > 1)):
            return column
    return None


def _other_columns(sheet: Sheet) -> list[int]:
    """Those that are filled, but for the images'."""
    filled = (column for column in range(len(sheet.header)) if any(cells[column] for _, cells in sheet.rows))
    return [column for column in filled if column != sheet.file_column]


def _find_columns(sheet: Sheet, wanted: str | None) -> _Columns:
    split = _find_split_column(sheet, wanted)
    others = [column for column in _other_columns(sheet) if column != split]
    if not others or (wanted is None and all(_is_group_id(sheet, column) for column in others)):
        raise ValueError(f"{sheet.path} names images but has no labels. Add a label column, or move the file away.")
    if wanted is None and not any(sheet.keys[column] in LABEL_COLUMNS for column in others):
        least = _MOSTLY * len(sheet.rows)
        marks = [own for own in others if sum(_mark(cells[own]) is not None for _, cells in sheet.rows) > least]
        ones = sum(sum(bool(_mark(cells[own])) for own in marks) == 1 for _, cells in sheet.rows)
        is_named = all(sheet.header[column] for column in marks)
        # Among other columns, a few of yes and no are more likely facts about the image than its classes.
        if (
            len(marks) > 1
            and is_named
            and (ones == len(sheet.rows) or (marks == others and 2 * ones > len(sheet.rows)))
        ):
            return _Columns(marks, split)
        others = [column for column in others if not _is_group_id(sheet, column)]
    return _Columns([choose_label_column(sheet.path, sheet.header, others, wanted)], split)


def choose_label_column(path: Path, header: list[str], candidates: list[int], wanted: str | None) -> int:
    if wanted is not None:
        found = [column for column in candidates if name_key(header[column]) == name_key(wanted)]
    else:
        found = [column for column in candidates if column_key(header[column]) in LABEL_COLUMNS]
        found = found or [column for column in candidates if header[column]] or candidates
    if len(found) == 1:
        return found[0]
    columns = some_of((repr(header[column]) for column in found or candidates), 20)
    problem = "It is unclear which column holds the labels" if wanted is None else f"There is no one column {wanted!r}"
    raise ValueError(f"{problem} in {path}. Give one of {columns} as --label-column.")


def as_labels(cells: list[str]) -> np.ndarray:
    """Whole numbers, which a spreadsheet may have written as 1.0, or else names."""
    plain = (plain_number(cell) if "+" in cell else cell for cell in cells)  # 01 stays a name, but 1.0e+00 does not
    numbers = [number for cell in plain if (number := _WHOLE_NUMBER.fullmatch(cell))]
    return np.array([int(number[1]) for number in numbers] if len(numbers) == len(cells) else cells)


def _find_splits(names: list[str], entries: dict[str, _Entry]) -> list[str]:
    """Those that the rows give, or else those of the folders that the images lie in."""
    splits = {}
    for name in names:
        folders = [folder for folder in name.split("/")[:-1] if name_key(folder) != name_key(entries[name].label)]
        splits[name] = entries[name].split or next(filter(None, map(split_named, folders)), None)
    if any(splits.values()) and (unclear := [name for name, split in splits.items() if not split]):
        raise ValueError(f"Some images lie in a split's folder, but not {some_of(unclear)}. Add a split column.")
    return [split or "train" for split in splits.values()]
