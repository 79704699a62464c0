"""Finding the separator, the header and the column of file names in a table as a spreadsheet saved it."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from capsnets.data.listing import folded, is_image_name, some_of
from capsnets.data.text import read_text

# Column names are compared without their spaces, hyphens and underscores.
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "diagnosis", "dx", "species", "breed")
_FILE_COLUMN = re.compile(r"(image|img|file|photo)(s|id|name|path|file)?|path")
_SEPARATORS = ",;\t|"
_SAMPLED_ROWS = 200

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


class ImageFinder:
    """Finds the images under `folder` that a cell may mean: by path, by file name, or by name without its suffix."""

    def __init__(self, folder: Path, images: list[str]) -> None:
        self.folder, self._paths = folder, set(images)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in images:
            name = folded(path.rpartition("/")[2])
            for key in (name, name.rpartition(".")[0]):
                self._by_name[key].append(path)

    def find(self, cell: str) -> list[str]:
        path = cell.replace("\\", "/").removeprefix("./")
        if path in self._paths:
            return [path]
        if is_image_name(path) and os.path.isfile(self.folder / path):  # noqa: PTH113 (Path's raises on long names)
            return [Path(os.path.relpath(self.folder / path, self.folder)).as_posix()]
        # One path must end with the other, so that one written on another machine is still found.
        *folders, name = folded(path).split("/")
        return [
            found
            for found in self._by_name.get(name, ())
            if all(
                ours == theirs for ours, theirs in zip(folded(found).split("/")[-2::-1], folders[::-1], strict=False)
            )
        ]


def read_sheet(path: Path, finder: ImageFinder, required: bool) -> Sheet | None:
    """`None` for a table that is about something else, unless it is `required`."""
    text = read_text(path)
    samples = {separator: list(islice(_rows(path, text, separator), _SAMPLED_ROWS)) for separator in _SEPARATORS}

    def rank(separator: str) -> tuple[int, int]:
        naming = [cells for _, cells in samples[separator] if any(map(finder.find, cells))]
        return len(naming), sum(len(cells) > 1 for cells in naming)

    separator = max(_SEPARATORS, key=rank)
    if not rank(separator)[0]:
        if required or any(
            _key(cell) in LABEL_COLUMNS for rows in samples.values() for _, cells in rows for cell in cells
        ):
            raise ValueError(
                f"No column of {path} names an image under {finder.folder}. "
                "Put the table beside its images or above them, or move it away if it does not label them."
            )
        return None
    header, rows = _split_header(list(_rows(path, text, separator)), finder)
    width = len(header) or len(rows[0][1])
    for line, cells in rows:
        if len(cells) > width:
            raise ValueError(
                f"Line {line} of {path} has {len(cells)} cells, not {width}. Quote any that holds {separator!r}."
            )
        cells += [""] * (width - len(cells))
    header = header or [""] * width
    return Sheet(
        path, header, rows, _find_file_column(path, header, rows[:_SAMPLED_ROWS], finder), list(map(_key, header))
    )


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    """Those that are not empty, without their empty last cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(
            f"Line {reader.line_num} of {path} is not CSV ({error}). Look for an unclosed quote."
        ) from error


def _split_header(rows: list[Row], finder: ImageFinder) -> tuple[list[str], list[Row]]:
    """The header, if any, and the rows below it. A row whose image is missing must not pass for a title."""
    first = next(index for index, (_, cells) in enumerate(rows) if any(map(finder.find, cells)))
    known = [
        index
        for index, (_, cells) in enumerate(rows[:first])
        if any(_key(cell) in LABEL_COLUMNS or _FILE_COLUMN.fullmatch(_key(cell)) for cell in cells)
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
        naming, key = {cells[column] for _, cells in rows if finder.find(cells[column])}, _key(header[column])
        is_named = bool(naming and _FILE_COLUMN.fullmatch(key))
        return any(map(is_image_name, naming)), is_named, bool(naming) and key == "id", len(naming)

    ranks = list(map(rank, range(len(header))))
    best = [column for column, own in enumerate(ranks) if own == max(ranks)]
    if any(finder.find(cells[column]) != finder.find(cells[best[0]]) for _, cells in rows for column in best):
        columns = some_of(repr(header[column] or column + 1) for column in best)
        raise ValueError(f"The columns {columns} of {path} all name images. Call the right one `image`.")
    return best[0]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", folded(name))
