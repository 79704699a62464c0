"""CSV files that name an image and its label in each row."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files import split_named, split_of, splits_mentioned
from capsnets.data.listing import composed, folded, some_of
from capsnets.data.records import Records
from capsnets.data.sheet import LABEL_COLUMNS, ImageFinder, Sheet, read_sheet
from capsnets.data.stores import ImageFiles

_MISSING = {"", "#n/a", "n/a", "na", "nan", "null"}
_IS_VALID = {"true": "validation", "1": "validation", "false": "train", "0": "train"}  # as fastai writes it
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,15})([.,]0{1,2})?")


class _Entry(NamedTuple):
    label: str
    split: str | None
    place: str


def read_label_tables(
    paths: list[Path], finder: ImageFinder, label_column: str | None, required: bool
) -> tuple[dict[str, Records], list[str]]:
    """The splits that the tables give, and which columns did. Unless `required`, other tables are passed over."""
    sheets = [sheet for path in paths if (sheet := read_sheet(path, finder, required))]
    if len(sheets) > 1 and not all(split_of(Path(sheet.path.name)) for sheet in sheets):
        raise ValueError(
            f"{some_of(str(sheet.path) for sheet in sheets)} all name images. "
            "Give one of them as the data, or put train, validation or test in each one's name."
        )
    entries: dict[str, _Entry] = {}
    notes = []
    for sheet in sheets:
        split_column = _find_split_column(sheet, label_column)
        column = _find_label_column(sheet, split_column, label_column)
        notes.append(f"The labels are column {sheet.header[column] or column + 1} of {sheet.path.name}.")
        for name, entry in _read_entries(sheet, finder, column, split_column, len(sheets) > 1):
            first = entries.setdefault(name, entry)
            if first[:2] != entry[:2]:
                raise ValueError(f"{first.place} and {entry.place} give {name} different labels or splits. Keep one.")

    names = sorted(entries, key=composed)  # so that the order of the rows does not matter
    labels, splits = _as_labels([entries[name].label for name in names]), np.array(_find_splits(names, entries))
    rows = {str(split): np.flatnonzero(splits == split) for split in np.unique(splits)}
    files = {split: ImageFiles(finder.folder, [names[row] for row in own]) for split, own in rows.items()}
    return {split: Records(files[split], labels[own]) for split, own in rows.items()}, notes


def _read_entries(
    sheet: Sheet, finder: ImageFinder, label_column: int, split_column: int | None, names_split: bool
) -> Iterator[tuple[str, _Entry]]:
    mentioned = splits_mentioned(sheet.path.name)
    own_split = mentioned.pop() if len(mentioned) == 1 else None
    for line, cells in sheet.rows:
        place, cell, label = f"Line {line} of {sheet.path}", cells[sheet.file_column], cells[label_column]
        split = own_split if names_split else None
        if split_column is not None and not (split := _split_in(sheet.keys[split_column], cells[split_column])):
            raise ValueError(f"{place} has the split {cells[split_column]!r}. Use train, validation or test.")
        files = finder.find(cell)
        if len(files) > 1 and (hint := split or own_split):
            files = [name for name in files if hint in splits_mentioned(name.rpartition("/")[0])] or files
        if not files:
            raise FileNotFoundError(f"{place} names {cell!r}, but there is no such image in {finder.folder}.")
        if len(files) > 1:
            raise ValueError(f"{place} names {cell!r}, which could be {some_of(files)}. Write its path from the table.")
        if folded(label) in _MISSING:
            problem = f"only {label!r} as its label, which marks a missing value" if label else "no label"
            raise ValueError(f"{place} has {problem}. Fill it in or remove the row.")
        if "\n" in label:
            raise ValueError(f"{place} ends a label of several lines. Look for an unclosed quote above it.")
        yield files[0], _Entry(composed(label), split, place)


def _split_in(key: str, cell: str) -> str | None:
    return _IS_VALID.get(cell.lower()) if key == "isvalid" else split_named(cell)


def _find_split_column(sheet: Sheet, label_column: str | None) -> int | None:
    """One that is named so, or that has both "train" and other splits in it."""
    for column, key in enumerate(sheet.keys):
        splits = {_split_in(key, cell) for cell in {cells[column] for _, cells in sheet.rows}} - {None}
        is_label = key in LABEL_COLUMNS or (label_column and folded(sheet.header[column]) == folded(label_column))
        if not is_label and (key == "split" or ("train" in splits and len(splits) > 1)):
            return column
    return None


def _find_label_column(sheet: Sheet, split_column: int | None, wanted: str | None) -> int:
    filled = [column for column in range(len(sheet.header)) if any(cells[column] for _, cells in sheet.rows)]
    others = [column for column in filled if column not in (sheet.file_column, split_column)]
    if wanted is not None:
        found = [column for column in others if folded(sheet.header[column]) == folded(wanted)]
    else:
        found = [column for column in others if sheet.keys[column] in LABEL_COLUMNS]
        found = found or [column for column in others if sheet.header[column]] or others
    if len(found) == 1:
        return found[0]
    if not others:
        raise ValueError(f"{sheet.path} names images but has no labels. Add a label column, or move the file away.")
    columns = some_of((repr(sheet.header[column]) for column in found or others), 20)
    problem = "It is unclear which column holds the labels" if wanted is None else f"There is no one column {wanted!r}"
    raise ValueError(f"{problem} in {sheet.path}. Give one of {columns} as --label-column.")


def _as_labels(cells: list[str]) -> np.ndarray:
    """Whole numbers, which a spreadsheet may have written as 1.0, or else names."""
    numbers = [number for cell in cells if (number := _WHOLE_NUMBER.fullmatch(cell))]
    return np.array([int(number[1]) for number in numbers] if len(numbers) == len(cells) else cells)


def _find_splits(names: list[str], entries: dict[str, _Entry]) -> list[str]:
    """Those that the rows give, or else those of the folders that the images lie in."""
    splits = {}
    for name in names:
        folders = [folder for folder in name.split("/")[:-1] if folded(folder) != folded(entries[name].label)]
        splits[name] = entries[name].split or next(filter(None, map(split_named, folders)), None)
    if any(splits.values()) and (unclear := [name for name, split in splits.items() if not split]):
        raise ValueError(f"Some images lie in a split's folder, but not {some_of(unclear)}. Add a split column.")
    return [split or "train" for split in splits.values()]
