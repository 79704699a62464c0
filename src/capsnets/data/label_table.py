"""CSV files that name an image and its label in each row."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files import split_named, split_of
from capsnets.data.listing import composed, folded, some_of
from capsnets.data.records import Records
from capsnets.data.sheet import LABEL_COLUMNS, ImageFinder, Sheet, read_sheet
from capsnets.data.stores import ImageFiles

_SPLIT_COLUMNS = ("split", "subset", "set", "partition")
_MISSING = {"", "#n/a", "nan", "null"}
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,15})([.,]0{1,2})?")


class _Entry(NamedTuple):
    label: str
    split: str | None
    place: str


def read_label_tables(
    paths: list[Path], images: list[str], label_column: str | None, required: bool
) -> dict[str, Records]:
    """The splits that the tables of one folder give its `images`. Unless `required`, other tables are passed over."""
    if not paths:
        return {}
    finder = ImageFinder(paths[0].parent, images)
    sheets = [sheet for path in paths if (sheet := read_sheet(path, finder, required))]
    if len(sheets) > 1 and not all(split_of(Path(sheet.path.name)) for sheet in sheets):
        raise ValueError(
            f"{some_of(str(sheet.path) for sheet in sheets)} all name images. "
            "Give one of them as the data, or put train, validation or test in each one's name."
        )
    entries: dict[str, _Entry] = {}
    for sheet in sheets:
        for name, entry in _read_entries(sheet, finder, label_column, len(sheets) > 1):
            first = entries.setdefault(name, entry)
            if first[:2] != entry[:2]:
                raise ValueError(f"{first.place} and {entry.place} give {name} different labels or splits. Keep one.")

    names = sorted(entries, key=composed)  # so that the order of the rows does not matter
    labels, splits = _as_labels([entries[name].label for name in names]), np.array(_find_splits(names, entries))
    rows = {str(split): np.flatnonzero(splits == split) for split in np.unique(splits)}
    return {
        split: Records(ImageFiles(finder.folder, [names[row] for row in own]), labels[own])
        for split, own in rows.items()
    }


def _read_entries(sheet: Sheet, finder: ImageFinder, wanted: str | None, names_split: bool) -> list[tuple[str, _Entry]]:
    split_column = _find_split_column(sheet)
    label_column, entries = _find_label_column(sheet, split_column, wanted), []
    own_split = split_of(Path(sheet.path.name)) if names_split else None
    for line, cells in sheet.rows:
        place, cell, label, split = (
            f"Line {line} of {sheet.path}",
            cells[sheet.file_column],
            cells[label_column],
            own_split,
        )
        if split_column is not None and not (split := split_named(cells[split_column])):
            raise ValueError(f"{place} has the split {cells[split_column]!r}. Use train, validation or test.")
        files = finder.find(cell)
        if len(files) > 1 and split:
            files = [name for name in files if split in map(split_named, name.split("/"))] or files
        if not files:
            raise FileNotFoundError(f"{place} names {cell!r}, but there is no such image in {finder.folder}.")
        if len(files) > 1:
            raise ValueError(f"{place} names {cell!r}, which could be {some_of(files)}. Write its path from the table.")
        if folded(label) in _MISSING:
            raise ValueError(
                f"{place} has no label{f', only {label!r}' if label else ''}. Fill it in or remove the row."
            )
        entries.append((files[0], _Entry(composed(label), split, place)))
    return entries


def _find_split_column(sheet: Sheet) -> int | None:
    for column, name in enumerate(sheet.keys):
        if name == "split" or (name in _SPLIT_COLUMNS and any(split_named(cells[column]) for _, cells in sheet.rows)):
            return column
    return None


def _find_label_column(sheet: Sheet, split_column: int | None, wanted: str | None) -> int:
    filled = [column for column in range(len(sheet.header)) if any(cells[column] for _, cells in sheet.rows)]
    others = [column for column in filled if column not in (sheet.file_column, split_column)]
    if wanted is not None:
        found = [column for column in others if folded(sheet.header[column]) == folded(wanted)]
    else:
        found = [column for column in others if sheet.keys[column] in LABEL_COLUMNS] or others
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
