"""Reading the rows of CSV, TSV, Excel and OpenDocument files."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from capsnets.data.files.text import read_text

_SEPARATORS = ",;\t|"
_TEXT_SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
HEADER_ROWS = 30
"""A header is looked for in this many rows, since a title may stand above it."""
MISSING_CELLS = {"", "n/a", "na", "nan", "null", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
"""Cells, in lower case, that stand for no value."""
Row = tuple[int, list[str]]
"""A line number and its cells."""


def is_table_name(name: str) -> bool:
    """Whether a file is a table of data. Excel's lock files and Kaggle's sample submissions are not."""
    name = name.rpartition("/")[2].lower()
    return name.endswith(_TEXT_SUFFIXES + WORKBOOK_SUFFIXES) and not name.startswith("~$") and "submission" not in name


def row_readers(path: Path) -> dict[str, Callable[[int | None], Iterator[Row]]]:
    """Return a reader for each possible separator, or for each sheet of a workbook.

    A reader takes a number of rows, or `None` for all, and yields that many.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return {name: partial(_take_rows, partial(_strip_rows, rows)) for name, rows in _read_workbook(path).items()}
    text = read_text(path)
    return {separator: partial(_take_rows, partial(_csv_rows, path, text, separator)) for separator in _SEPARATORS}


def first_rows(path: Path) -> Iterator[list[str]]:
    """Yield the rows that may be a header, for every separator or sheet. An unreadable table has none."""
    with suppress(ValueError):
        for rows in row_readers(path).values():
            yield from (cells for _, cells in rows(HEADER_ROWS))


def as_cell(value: object) -> str:
    """Return a value as the text that a spreadsheet shows for it."""
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _take_rows(rows: Callable[[], Iterator[Row]], count: int | None) -> Iterator[Row]:
    return islice(rows(), count)


def _csv_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        yield from _strip_rows((reader.line_num, row) for row in reader)
    except csv.Error as error:
        raise ValueError(
            f"Line {reader.line_num} of {path} is not CSV ({error}). Look for an unclosed quote."
        ) from error


def _strip_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Drop empty rows, the spaces around cells, and the empty cells at the end of each row."""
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
    numbered = {}
    for name, rows in sheets.items():
        numbered[name] = [(line, list(map(as_cell, row))) for line, row in enumerate(rows, 1)]
    return numbered
