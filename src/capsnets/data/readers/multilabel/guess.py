"""Telling tags from single labels, for a run that names no task."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from capsnets.data.files.tables import is_table_name
from capsnets.data.layouts.column_names import column_key, find_parquet_columns, is_tag_column, rater_columns
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.label_tables import find_label_tables, find_pixel_tables, is_pixel_table, locate_images
from capsnets.data.layouts.python_objects import IN_PYTHON, sample_targets
from capsnets.data.layouts.sheet import Sheet
from capsnets.data.layouts.table_columns import find_columns
from capsnets.data.layouts.tag_cells import as_marks, judge_cells, split_cell
from capsnets.data.layouts.tag_columns import find_ignored_meaning, find_tag_columns, read_marks
from capsnets.data.named import find_named
from capsnets.data.readers.classification.label_table import read_label_sheets
from capsnets.data.readers.classification.npz import find_archive, read_arrays
from capsnets.data.readers.classification.parquet import find_shards, read_label_cells
from capsnets.data.readers.classification.pixel_table import read_pixel_labels
from capsnets.data.readers.multilabel.values import are_vectors, plain_values
from capsnets.settings import DataSettings
from capsnets.utils.text import some_of

NO_TAGS_IN_PIXEL_TABLES = (
    "A table of pixels gives each image one class, which is --task classification. "
    "For tags, give the images and their tags as arrays, from Python or in a .npz file."
)
_MIN_SHARE, _MIN_IMAGES = 0.05, 2  # Where fewer images have several tags, those may be slips.


class _Guess(NamedTuple):
    has_tags: bool = False
    joined_cell: str | None = None
    """A cell that joins tags or, unless `has_tags`, one that may be either a class or joined tags."""
    problem: str | None = None
    """Any other reason to stop, as an error's message."""


def has_tags(data: Any, settings: DataSettings) -> bool:
    """Whether the data plainly gives its images several tags each.

    Raises `ValueError` for labels that may be either classes or tags. Other doubts and faults are left to the
    reader of single labels, which refuses several for one image.
    """
    guess = _Guess()
    is_path = isinstance(data, str | os.PathLike)
    with suppress(ValueError, OSError):
        if not is_path:
            guess = _guess_values([sample_targets(part) for part in _splits_of(data)])
        elif data != IN_PYTHON and os.fspath(data) and Path(data).expanduser().exists():
            guess = _guess_path(Path(data).expanduser(), settings)
        elif named := find_named(os.fspath(data)):
            guess = _Guess(named.has_tags)
    if guess.problem:
        raise ValueError(guess.problem)
    if guess.joined_cell is not None and not guess.has_tags:
        raise ValueError(
            f"{data if is_path else 'The data'} has labels such as {guess.joined_cell!r}, which may be one class or "
            "several tags. Give --task classification for the one, or --task multilabel for the other."
        )
    return guess.has_tags


def _splits_of(data: Any) -> Iterable[Any]:
    return data.values() if isinstance(data, Mapping) else [data]


def _guess_path(path: Path, settings: DataSettings) -> _Guess:
    if shards := find_shards(path):
        files = [file for split in shards.values() for file in split]
        _, title = find_parquet_columns(files[0], pq.read_schema(files[0]).names, settings.label_column)
        return _guess_values([read_label_cells(file, settings.label_column) for file in files], is_tag_column(title))
    if path.is_dir() or (is_table_name(path.name) and not is_pixel_table(path)):
        folder, listing = locate_images(path)
        if listing.images:
            tables = find_label_tables(folder, listing) if path.is_dir() else [path]
            finder = ImageFinder(folder, listing.images if tables else [])
            columns = settings.label_column, settings.group_column
            sheets, _ = read_label_sheets(
                tables, finder, *columns, not path.is_dir(), lambda sheet: _label_columns(sheet, settings)[0]
            )
            return _guess_sheets(sheets, settings)
    if tables := find_pixel_tables(path):
        return _guess_pixel_tables(tables, settings)
    archive = find_archive(path)
    return _guess_values([split["labels"] for split in read_arrays(archive, ["labels"]).values()] if archive else [])


def _guess_pixel_tables(tables: list[Path], settings: DataSettings) -> _Guess:
    columns = [read_pixel_labels(table, settings.label_column, settings.group_column) for table in tables]
    expects_tags = any(is_tag_column(title) for title, _ in columns)
    joined = _guess_cells([cell for _, cells in columns for cell in cells], expects_tags).joined_cell
    if joined is None:
        return _Guess()
    table = next(table for table, (_, cells) in zip(tables, columns, strict=True) if joined in cells)
    return _Guess(problem=f"{table} has labels such as {joined!r}, which may be tags. {NO_TAGS_IN_PIXEL_TABLES}")


def _guess_sheets(sheets: list[Sheet], settings: DataSettings) -> _Guess:
    cells_by_image: defaultdict[tuple[Any, ...], list[str]] = defaultdict(list)
    mark_counts = []
    expects_tags = False
    for sheet in sheets:
        columns, split = _label_columns(sheet, settings)
        if len(columns) > 1 and settings.label_column:
            return _Guess(True)
        if len(columns) > 1:
            marks = read_marks(sheet, columns)
            counts = [sum(bool(marks[row[column]]) for column in columns) for _, row in sheet.rows]
            are_one_hot = set(counts) == {1}
            if not are_one_hot and (problem := find_ignored_meaning(sheet, columns, split) or _doubt(sheet, columns)):
                return _Guess(problem=f"{problem} If the columns mark one class per image, give --task classification.")
            mark_counts += counts
        elif columns:
            expects_tags |= is_tag_column(sheet.header[columns[0]])
            for _, row in sheet.rows:
                image = sheet.path, row[sheet.file_column], split is not None and row[split]
                cells_by_image[image].append(row[columns[0]])
    if mark_counts:
        return _Guess(_are_many(mark_counts))
    images = cells_by_image.values()
    # Several raters of one image often agree, but nobody lists its tag twice.
    if _are_many([len(cells) for cells in images]) and all(len(set(cells)) == len(cells) for cells in images):
        return _Guess(True)
    return _guess_cells([cell for cells in images for cell in cells], expects_tags)


def _doubt(sheet: Sheet, columns: list[int]) -> str | None:
    """Return an error's message if the names of these columns of marks may not be tags."""
    titles = [sheet.header[column] for column in columns]
    if raters := rater_columns(titles):
        return (
            f"The columns {some_of(map(repr, raters))} of {sheet.path} may be several raters' answers to one question. "
            "Give the column to learn as --label-column, or --task multilabel if each is a tag."
        )
    if "train" in map(column_key, titles):
        return (
            f"The column 'train' of {sheet.path} may be a tag or mark a split. Give --task multilabel for the one. For "
            "the other, replace it with a column `split` that holds train, validation or test."
        )
    return None


def _label_columns(sheet: Sheet, settings: DataSettings) -> tuple[list[int], int | None]:
    """Return the columns that a classifier would read or else those of plain tags, if any, and that of the split."""
    with suppress(ValueError):
        return find_columns(sheet, settings.label_column)
    found = find_tag_columns(sheet, settings.label_column, settings.group_column)
    # Beside other columns, a few of yes and no may be facts about the image.
    is_plain = not found.others if found.are_marks else len(found.labels) == 1
    return found.labels if is_plain or settings.label_column else [], found.split


def _guess_values(parts: Sequence[Any], expects_tags: bool = False) -> _Guess:
    counts: list[int] = []
    cells = []
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf" and part.size == len(part):
            continue
        values = plain_values(part, "the data")
        if are_vectors(values):
            counts += np.count_nonzero(values, axis=-1).tolist() if len(values) else []
        else:
            cells += [value for value in values if isinstance(value, str)]
            counts += [len(value) if isinstance(value, list) else 1 for value in values]
    return _Guess(True) if _are_many(counts) else _guess_cells(cells, expects_tags)


def _guess_cells(cells: list[str], expects_tags: bool) -> _Guess:
    rows = Counter(cells)
    verdict, separators = judge_cells(rows, expects_tags)
    if verdict == "classes":
        return _Guess()
    lists = [split_cell(cell, separators) for cell in rows]
    marks = as_marks(lists)
    sizes = dict(zip(rows, map(sum, marks) if marks else map(len, lists), strict=True))
    example = max(rows, key=lambda cell: (sizes[cell] > 1, rows[cell]))
    return _Guess(verdict == "tags" and _are_many([sizes[cell] for cell in cells]), example)


def _are_many(tags_per_image: list[int]) -> bool:
    return sum(count > 1 for count in tags_per_image) >= max(_MIN_IMAGES, _MIN_SHARE * len(tags_per_image))
