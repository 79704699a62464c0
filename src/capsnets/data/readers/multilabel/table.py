"""Tables that give images their tags: joined in a cell, in a column each, or in a row each."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.names import clean_name, normalize_unicode
from capsnets.data.files.tables import MISSING_CELLS
from capsnets.data.images.stores import ImageFiles
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.label_tables import find_label_tables, locate_images
from capsnets.data.layouts.sheet import Sheet
from capsnets.data.layouts.tag_cells import find_separators
from capsnets.data.layouts.tag_columns import TagColumns, find_ignored_meaning, find_tag_columns, read_marks
from capsnets.data.readers.classification.image_folder import check_tables_label_folder
from capsnets.data.readers.classification.label_table import Entry, find_splits, locate_row, read_label_sheets
from capsnets.data.readers.multilabel.tags import Tags
from capsnets.data.readers.reader import Contents
from capsnets.settings import DataSettings
from capsnets.utils.text import some_of


class _Tagged(NamedTuple):
    """What the rows say about one image."""

    entry: Entry
    cells: list[str]
    """Cells of text or, for columns of marks, the titles of those that say yes."""


def read_tag_tables(path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
    """Read a table, or those of a folder. There are no splits if no table names an image."""
    folder, listing = locate_images(path)
    finder = ImageFinder(folder, listing.images)
    tables = find_label_tables(folder, listing) if path.is_dir() else [path]
    given = settings.label_column, settings.group_column
    sheets, notes = read_label_sheets(
        tables, finder, *given, not path.is_dir(), lambda sheet: find_tag_columns(sheet, *given).labels
    )
    if not sheets:
        return Contents({}, [])
    columns = [find_tag_columns(sheet, *given) for sheet in sheets]
    for sheet, found in zip(sheets, columns, strict=True):
        if problem := find_ignored_meaning(sheet, found.labels, found.split):
            raise ValueError(problem)
    if len({found.are_marks for found in columns}) > 1:
        raise ValueError(f"{some_of(str(sheet.path) for sheet in sheets)} give their tags in different forms. Use one.")
    images = _read_rows(sheets, columns, finder, bad)
    titles = [sheet.header[column] for sheet, found in zip(sheets, columns, strict=True) for column in found.labels]

    separators: tuple[str, ...] = ()
    if not columns[0].are_marks:
        cells = [image.cells for image in images.values()]
        separators = find_separators((cell for row in cells for cell in row), all(len(row) < 2 for row in cells))
    notes += [_describe(sheet, found, separators) for sheet, found in zip(sheets, columns, strict=True)]

    names = sorted(images, key=normalize_unicode)  # Sorting makes the order of the rows irrelevant.
    row_splits = find_splits(names, {name: image.entry for name, image in images.items()})
    splits = {}
    labels: dict[str, object] = {}
    for split in sorted(set(row_splits)):
        files = [name for name, row_split in zip(names, row_splits, strict=True) if row_split == split]
        cells = [images[name].cells for name in files]
        index = next((index for index, sheet in enumerate(sheets) if sheet.split == split), 0)
        if columns[index].are_marks:
            tags = _marked_tags(cells, sheets[index], columns[index])
        else:
            tags = Tags.from_cells(cells, separators, str(sheets[index].path))
        splits[split] = replace(tags, columns=tuple(titles)).records(ImageFiles(folder, files))
        labels.update(zip(files, (frozenset(images[name].cells) for name in files), strict=True))
    is_chosen = not path.is_dir() or settings.label_column is not None
    return Contents(splits, notes + check_tables_label_folder(folder, listing, tables, labels, is_chosen, bad))


def _read_rows(
    sheets: list[Sheet], columns: list[TagColumns], finder: ImageFinder, bad: BadFiles
) -> dict[str, _Tagged]:
    """An image with a bad row is left out whole, since its other rows give only some of its tags."""
    images: dict[str, _Tagged] = {}
    incomplete = set()
    for sheet, found in zip(sheets, columns, strict=True):
        marks = read_marks(sheet, found.labels) if found.are_marks else None
        for line, row in sheet.rows:
            with bad.guard(row[sheet.file_column] or f"line {line} of {sheet.path.name}"):
                name, split, origin = locate_row(sheet, (line, row), finder, found.split, len(sheets) > 1)
                try:
                    cells = _read_cells(sheet, row, found.labels, marks, origin)
                    first = images.setdefault(name, _Tagged(Entry("", split, origin), cells))
                    if first.entry.split != split or (found.are_marks and first.cells != cells):
                        raise ValueError(f"{first.entry.origin} and {origin} give {name} different tags or splits.")
                except ValueError:
                    incomplete.add(name)
                    raise
                first.cells.extend([cell for cell in cells if cell not in first.cells])
    return {name: image for name, image in images.items() if name not in incomplete}


def _read_cells(
    sheet: Sheet, row: list[str], columns: list[int], marks: dict[str, bool | None] | None, origin: str
) -> list[str]:
    if marks is not None:
        if strays := [column for column in columns if marks[row[column]] is None]:
            raise ValueError(
                f"{origin} has {row[strays[0]]!r} for the tag {sheet.header[strays[0]]!r}. Write 0 or 1 there or, if "
                "that column is no tag, list those that are as --label-column, with commas between them."
            )
        return [sheet.header[column] for column in columns if marks[row[column]]]
    cells = [row[column] for column in columns if clean_name(row[column]).casefold() not in MISSING_CELLS]
    if len(columns) == 1 and not cells and clean_name(row[columns[0]]):
        raise ValueError(
            f"{origin} has only {row[columns[0]]!r} as its tags, which marks a missing value. "
            "Leave the cell empty if the image has no tag, or remove the row."
        )
    return cells


def _marked_tags(lists: list[list[str]], sheet: Sheet, found: TagColumns) -> Tags:
    """Every column is a tag, even one that marks no image. An empty column covers its tag too."""
    titles = [sheet.header[column] for column in found.labels]
    if len(set(titles)) < len(titles):
        raise ValueError(f"{sheet.path} has two columns for one tag. Give each a name of its own.")
    tags = Tags.from_names([*lists, titles], str(sheet.path))
    empty = [title for column, title in enumerate(sheet.header) if not any(row[column] for _, row in sheet.rows)]
    return replace(tags, marks=np.delete(tags.marks, -1, axis=0), covered=(*tags.classes, *empty))


def _describe(sheet: Sheet, found: TagColumns, separators: tuple[str, ...]) -> str:
    titles = some_of((str(sheet.header[column] or column + 1) for column in found.labels), 40)
    joined = f", joined by {' or '.join(map(repr, separators))}" if separators else ""
    return f"The tags are column{'s' if len(found.labels) > 1 else ''} {titles} of {sheet.path.name}{joined}."
