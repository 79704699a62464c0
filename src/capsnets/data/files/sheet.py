"""Finding the separator, the header and the column of file names in a table as a spreadsheet saved it."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from capsnets.data.files.listing import is_image_name, without_suffix
from capsnets.data.files.names import name_key
from capsnets.data.files.text import read_text
from capsnets.data.layouts.split_names import splits_mentioned
from capsnets.utils.text import some_of

# Column names are compared without their spaces, hyphens and underscores.
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "diagnosis", "dx", "species", "breed")
_FILE_COLUMN = re.compile(r"(image|img|file|photo)(s|id|name|path|file)?|path")
_SEPARATORS = ",;\t|"
_TEXT_SUFFIXES, _EXCEL_SUFFIXES = (".csv", ".tsv"), (".xlsx", ".xlsm", ".xls", ".ods")
_SAMPLED_ROWS, HEADER_ROWS = 200, 30
MISSING = {"", "n/a", "na", "nan", "null", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
"""Cells, in lower case, that stand for no value."""

Row = tuple[int, list[str]]
"""A line number and its cells."""


class Sheet(NamedTuple):
    path: Path
    header: list[str]
    """As long as every row. Its names are empty if the file has none."""
    rows: list[Row]
    file_column: int
    keys: list[str]
    """The header, in the form that is compared."""
    split: str | None
    """The one that the file's name mentions."""


class ImageFinder:
    """Finds the images under `folder` that a cell may mean: by path, by file name, or by name without its suffix."""

    def __init__(self, folder: Path, images: list[str]) -> None:
        self.folder, self._paths = folder, set(images)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in images:
            name = name_key(path.rpartition("/")[2])
            for key in (name, without_suffix(name)):
                self._by_name[key].append(path)

    def __len__(self) -> int:
        return len(self._paths)

    def find(self, cell: str) -> list[str]:
        path = cell.replace("\\", "/").removeprefix("./")
        if path in self._paths:
            return [path]
        if is_image_name(path) and os.path.isfile(self.folder / path):  # noqa: PTH113 (Path's raises on long names)
            return [Path(os.path.relpath(self.folder / path, self.folder)).as_posix()]
        # One path must end with the other, so that one written on another machine is still found.
        *folders, name = name_key(path).split("/")
        return [
            found
            for found in self._by_name.get(name, ())
            if all(
                ours == theirs for ours, theirs in zip(name_key(found).split("/")[-2::-1], folders[::-1], strict=False)
            )
        ]

    def find_in(self, cell: str, split: str | None) -> list[str]:
        """Of several with that name, those in the folders of `split`."""
        found = self.find(cell)
        if len(found) > 1 and split:
            return [name for name in found if split in splits_mentioned(name.rpartition("/")[0])] or found
        return found


def is_table_name(name: str) -> bool:
    """Excel's lock files and Kaggle's examples of an answer are no tables of data."""
    name = name.rpartition("/")[2].lower()
    return name.endswith(_TEXT_SUFFIXES + _EXCEL_SUFFIXES) and not name.startswith("~$") and "submission" not in name


def ways_to_read(path: Path) -> dict[str, Callable[[int | None], Iterator[Row]]]:
    """For each separator, or each sheet of a workbook, a function that gives the first so many rows, or all."""
    if path.suffix.lower() in _EXCEL_SUFFIXES:
        return {name: partial(_first, partial(_tidy, rows)) for name, rows in _read_workbook(path).items()}
    text = read_text(path)
    return {separator: partial(_first, partial(_rows, path, text, separator)) for separator in _SEPARATORS}


def first_rows(path: Path) -> Iterator[list[str]]:
    """Those that may be a header, in each way to read them. A table that cannot be read has none."""
    with suppress(ValueError):
        for rows in ways_to_read(path).values():
            yield from (cells for _, cells in rows(HEADER_ROWS))


def read_sheet(path: Path, finder: ImageFinder, required: bool, may_label: bool = True) -> Sheet | None:
    """`None` for a table that is about something else, unless it is `required`.

    Args:
        may_label: a table with a column of labels that names no image is a mistake.
    """
    ways = ways_to_read(path)
    samples = {way: list(rows(_SAMPLED_ROWS)) for way, rows in ways.items()}

    def rank(way: str) -> tuple[int, int]:
        naming = [cells for _, cells in samples[way] if any(map(finder.find, cells))]
        return len(naming), sum(len(cells) > 1 for cells in naming)

    separator = max(ways, key=rank)
    if not rank(separator)[0] or (not required and _names_by_chance(samples[separator], finder)):
        seen = (cell for rows in samples.values() for _, cells in rows for cell in cells)
        if required or (may_label and any(column_key(cell) in LABEL_COLUMNS for cell in seen)):
            raise ValueError(
                f"No column of {path} names an image under {finder.folder}. "
                "Put the table beside its images or above them, or move it away if it does not label them."
            )
        return None
    if path.suffix.lower() in _EXCEL_SUFFIXES and len(naming := [way for way in ways if rank(way)[1]]) > 1:
        raise ValueError(f"The sheets {some_of(naming)} of {path} all name images. Keep the labels on one.")
    header, rows = _split_header(list(ways[separator](None)), finder)
    width = len(header) or len(rows[0][1])
    for line, cells in rows:
        if len(cells) > width:
            raise ValueError(
                f"Line {line} of {path} has {len(cells)} cells, not {width}. Quote any that holds {separator!r}."
            )
        cells += [""] * (width - len(cells))
    header = header or [""] * width
    file_column, mentioned = _find_file_column(path, header, rows[:_SAMPLED_ROWS], finder), splits_mentioned(path.name)
    split = mentioned.pop() if len(mentioned) == 1 else None
    return Sheet(path, header, rows, file_column, list(map(column_key, header)), split)


def _names_by_chance(rows: list[Row], finder: ImageFinder) -> bool:
    """Where images are numbered, a short table of other numbers seems to name some."""
    cells = [cell for _, own in rows for cell in own]
    if any(column_key(cell) in LABEL_COLUMNS or _FILE_COLUMN.fullmatch(column_key(cell)) for cell in cells):
        return False
    is_short = len(rows) < min(_SAMPLED_ROWS, len(finder) / 2)
    return is_short and all(cell.isdecimal() for cell in cells if finder.find(cell))


def _first(rows: Callable[[], Iterator[Row]], count: int | None) -> Iterator[Row]:
    return islice(rows(), count)


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        yield from _tidy((reader.line_num, row) for row in reader)
    except csv.Error as error:
        raise ValueError(
            f"Line {reader.line_num} of {path} is not CSV ({error}). Look for an unclosed quote."
        ) from error


def _tidy(rows: Iterable[Row]) -> Iterator[Row]:
    """Those that are not empty, without their empty last cells."""
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _read_workbook(path: Path) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise ValueError(f"Could not read the workbook {path} ({error}). Save it again, or as CSV.") from error
    return {name: list(enumerate(([*map(as_cell, row)] for row in rows), 1)) for name, rows in sheets.items()}


def as_cell(value: object) -> str:
    """As a spreadsheet shows it."""
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _split_header(rows: list[Row], finder: ImageFinder) -> tuple[list[str], list[Row]]:
    """The header, if any, and the rows below it. A row whose image is missing must not pass for a title."""
    first = next(index for index, (_, cells) in enumerate(rows) if any(map(finder.find, cells)))
    known = [
        index
        for index, (_, cells) in enumerate(rows[:first])
        if any(column_key(cell) in LABEL_COLUMNS or _FILE_COLUMN.fullmatch(column_key(cell)) for cell in cells)
    ]
    values = {(column, cell) for _, cells in rows[first:] for column, cell in enumerate(cells) if cell}

    def is_data(cells: list[str]) -> bool:
        return any(map(is_image_name, cells)) or not values.isdisjoint(enumerate(cells))

    above = known or [index for index in range(first) if not is_data(rows[index][1])]
    if not above:
        return [], rows
    header = rows[above[-1]][1]
    rows = [row for row in rows[above[-1] + 1 :] if row[1] != header]
    return header if len(header) > 1 else [], rows


def _find_file_column(path: Path, header: list[str], rows: list[Row], finder: ImageFinder) -> int:
    """Where images are numbered, row numbers and labels name images too."""

    def rank(column: int) -> tuple[bool, bool, bool, int]:
        naming, key = {cells[column] for _, cells in rows if finder.find(cells[column])}, column_key(header[column])
        is_named = bool(naming and _FILE_COLUMN.fullmatch(key))
        return any(map(is_image_name, naming)), is_named, bool(naming) and key == "id", len(naming)

    ranks = list(map(rank, range(len(header))))
    best = [column for column, own in enumerate(ranks) if own == max(ranks)]
    if any(finder.find(cells[column]) != finder.find(cells[best[0]]) for _, cells in rows for column in best):
        columns = some_of(repr(header[column] or column + 1) for column in best)
        raise ValueError(f"The columns {columns} of {path} all name images. Call the right one `image`.")
    return best[0]


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name_key(name))
