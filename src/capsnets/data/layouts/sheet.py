"""Finding the separator, the header and the column of file names in a table as a spreadsheet saved it."""

from pathlib import Path
from typing import NamedTuple

from capsnets.data.files.listing import is_image_name
from capsnets.data.files.tables import WORKBOOK_SUFFIXES, Row, row_readers
from capsnets.data.layouts.column_names import column_key, is_file_column, is_label_column, is_tag_column
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.split_names import splits_mentioned
from capsnets.utils.text import some_of

_SAMPLED_ROWS = 200


class Sheet(NamedTuple):
    """A table in which one column names images."""

    path: Path
    header: list[str]
    """It is as long as every row. Its names are empty if the file has no header."""
    rows: list[Row]
    file_column: int
    keys: list[str]
    """The `column_key` of each name in the header."""
    split: str | None
    """The split that the file's name mentions."""


def read_sheet(path: Path, finder: ImageFinder, required: bool, may_label: bool = True) -> Sheet | None:
    """Read a table with the separator, or from the workbook's sheet, under which most rows name an image.

    Args:
        required: raise an error for a table that names no image. Otherwise `None` is returned for it.
        may_label: raise that error too if the table has a label column, since it was surely meant to be used.
    """
    readers = row_readers(path)
    samples = {key: list(rows(_SAMPLED_ROWS)) for key, rows in readers.items()}

    def rank(key: str) -> tuple[int, int]:
        naming = [cells for _, cells in samples[key] if any(map(finder.find, cells))]
        return len(naming), sum(len(cells) > 1 for cells in naming)

    separator = max(readers, key=rank)
    if not rank(separator)[0] or (not required and _names_by_chance(samples[separator], finder)):
        sampled_cells = (cell for rows in samples.values() for _, cells in rows for cell in cells)
        if required or (may_label and any(map(is_label_column, sampled_cells))):
            raise ValueError(
                f"No column of {path} names an image under {finder.folder}. "
                "Put the table beside its images or above them, or move it away if it does not label them."
            )
        return None
    if path.suffix.lower() in WORKBOOK_SUFFIXES and len(naming := [key for key in readers if rank(key)[1]]) > 1:
        raise ValueError(f"The sheets {some_of(naming)} of {path} all name images. Keep the labels on one.")
    header, rows = _split_header(list(readers[separator](None)), finder)
    width = len(header) or max(len(rows[0][1]), 2)  # The first image may have no tag.
    for line, cells in rows:
        if len(cells) > width:
            raise ValueError(
                f"Line {line} of {path} has {len(cells)} cells, not {width}. Quote any that holds {separator!r}."
            )
        cells += [""] * (width - len(cells))
    header = header or [""] * width
    file_column = _find_file_column(path, header, rows[:_SAMPLED_ROWS], finder)
    mentioned = splits_mentioned(path.name)
    split = mentioned.pop() if len(mentioned) == 1 else None
    return Sheet(path, header, rows, file_column, list(map(column_key, header)), split)


def _names_by_chance(rows: list[Row], finder: ImageFinder) -> bool:
    """Whether a short table of numbers only seems to name images, because those are numbered too."""
    cells = [cell for _, row in rows for cell in row]
    if any(map(_is_known_title, cells)):
        return False
    is_short = len(rows) < min(_SAMPLED_ROWS, len(finder) / 2)
    return is_short and all(cell.isdecimal() for cell in cells if finder.find(cell))


def _split_header(rows: list[Row], finder: ImageFinder) -> tuple[list[str], list[Row]]:
    """Return the header, if any, and the rows below it. A row whose image is missing is not a header."""
    first = next(index for index, (_, cells) in enumerate(rows) if any(map(finder.find, cells)))
    titled = [index for index, (_, cells) in enumerate(rows[:first]) if any(map(_is_known_title, cells))]
    values = {(column, cell) for _, cells in rows[first:] for column, cell in enumerate(cells) if cell}

    def is_data(cells: list[str]) -> bool:
        return any(map(is_image_name, cells)) or not values.isdisjoint(enumerate(cells))

    above = titled or [index for index in range(first) if not is_data(rows[index][1])]
    if not above:
        return [], rows
    header = rows[above[-1]][1]
    rows = [row for row in rows[above[-1] + 1 :] if row[1] != header]
    return header if len(header) > 1 else [], rows


def _find_file_column(path: Path, header: list[str], rows: list[Row], finder: ImageFinder) -> int:
    """Choose the column that names the images. If they are numbered, IDs and labels may seem to."""

    def rank(column: int) -> tuple[bool, bool, bool, int]:
        names = {cells[column] for _, cells in rows if finder.find(cells[column])}
        has_file_title = bool(names) and is_file_column(header[column])
        has_id_title = bool(names) and column_key(header[column]) == "id"
        return any(map(is_image_name, names)), has_file_title, has_id_title, len(names)

    ranks = list(map(rank, range(len(header))))
    best = [column for column, column_rank in enumerate(ranks) if column_rank == max(ranks)]
    if any(finder.find(cells[column]) != finder.find(cells[best[0]]) for _, cells in rows for column in best):
        columns = some_of(repr(header[column] or column + 1) for column in best)
        raise ValueError(f"The columns {columns} of {path} all name images. Call the right one `image`.")
    return best[0]


def _is_known_title(cell: str) -> bool:
    return is_label_column(cell) or is_tag_column(cell) or is_file_column(cell)
