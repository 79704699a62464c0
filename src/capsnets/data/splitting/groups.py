"""Groups of samples, such as one patient's, which must stay in one split."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.files.listing import find_files
from capsnets.data.files.names import name_key, plain_number
from capsnets.data.files.tables import MISSING_CELLS, as_cell, first_rows, is_table_name
from capsnets.data.images import medical
from capsnets.data.images.stores import ImageFiles
from capsnets.data.images.stream import threaded_map
from capsnets.data.layouts.column_names import column_key, is_group_column, may_be_label
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.sheet import read_sheet
from capsnets.data.layouts.split_names import split_named
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def as_group_names(cells: Sequence[Any]) -> np.ndarray:
    """Return `[count]` names with one spelling for each group, and empty text for a sample in none."""
    names = (name_key(as_cell(cell.item() if hasattr(cell, "item") else cell)) for cell in cells)
    return np.array(["" if name in MISSING_CELLS else plain_number(name) for name in names])


def with_groups_of_files(
    splits: dict[str, Records], path: Path, group_column: str | None
) -> tuple[dict[str, Records], list[str]]:
    """Add the groups that tables give the image files, and DICOM files' patients. Returns notes too.

    The tables are those of the data's `path`, and those beside the images.
    """
    files = {split: records.images for split, records in splits.items() if isinstance(records.images, ImageFiles)}
    if not files or (group_column and column_key(group_column) == "none"):
        return splits, []
    folder = next(iter(files.values())).folder
    names = [name for images in files.values() for name in images.names]
    columns: dict[str, dict[str, str]] = {}
    tables = [table for parent in {path, folder} if parent.is_dir() for table in find_files(parent, is_table_name)]
    notes = []
    for table in sorted({table.absolute() for table in [*tables, path] if is_table_name(table.name)}):
        has_groups = any(is_group_column(cell, group_column) for cells in first_rows(table) for cell in cells)
        if has_groups and not _read_columns(table, ImageFinder(folder, names), group_column, columns):
            notes.append(f"{table.name} has a column of groups but names no image, so its groups are not kept whole.")
    dicom_files = [name for name in names if name.lower().endswith(".dcm")]
    if dicom_files and is_group_column("PatientID", group_column):
        patients = threaded_map(medical.read_patient, (folder / name for name in dicom_files))
        columns.setdefault("PatientID", dict(zip(dicom_files, patients, strict=True)))

    def groups_of(images: ImageFiles) -> dict[str, np.ndarray]:
        return {
            column: as_group_names([cells.get(name, "") for name in images.names]) for column, cells in columns.items()
        }

    return {split: records._replace(groups=groups_of(files[split])) for split, records in splits.items()}, notes


def _read_columns(
    table: Path, finder: ImageFinder, group_column: str | None, columns: dict[str, dict[str, str]]
) -> bool:
    """Add a table's groups to `columns`, by column and image. Return whether it names any of the images."""
    if (sheet := read_sheet(table, finder, required=False, may_label=False)) is None:
        return False
    files = [finder.find_in(cells[sheet.file_column], sheet.split) for _, cells in sheet.rows]
    for column, title in enumerate(sheet.header):
        if is_group_column(title, group_column) and column != sheet.file_column:
            title = next((known for known in columns if column_key(known) == column_key(title)), title)
            for images, (_, cells) in zip(files, sheet.rows, strict=True):
                columns.setdefault(title, {}).update(dict.fromkeys(images, cells[column]))
    return True


def with_given_groups(splits: dict[str, Records], groups: Any) -> dict[str, Records]:
    """`groups` has one entry for each image, or such entries by split; or it maps file names to groups."""
    if not isinstance(groups, Mapping):
        if len(splits) > 1:
            raise ValueError(f"The data has the splits {' and '.join(splits)}, so give groups as a dict by split.")
        groups = dict.fromkeys(splits, groups)
    by_split = {split_named(str(name)): entries for name, entries in groups.items()}
    grouped = {}
    for split, records in splits.items():
        entries = _by_file(records, groups) if None in by_split else list(by_split.get(split, ()))
        if len(entries) != len(records.labels):
            raise ValueError(
                f"There are {len(records.labels):,} {split} images, but groups has {len(entries):,} for them."
            )
        grouped[split] = records._replace(groups={"groups": as_group_names(entries)})
    return grouped


def _by_file(records: Records, groups: Mapping[Any, Any]) -> list[Any]:
    if not isinstance(records.images, ImageFiles):
        raise ValueError("The keys of groups must be train, validation and test, since the images are no files.")
    finder = ImageFinder(records.images.folder, records.images.names)
    group_of_image = {name: group for file, group in groups.items() for name in finder.find(str(file))}
    if missing := [name for name in records.images.names if name not in group_of_image]:
        raise ValueError(f"groups has no entry for {some_of(missing)}.")
    return [group_of_image[name] for name in records.images.names]


def without_class_columns(splits: dict[str, Records]) -> dict[str, Records]:
    """Drop the groups of a column such as `lesion` if it only repeats the classes, which all splits share."""
    train = splits.get("train") or next(iter(splits.values()))
    class_columns = set()
    if train.annotations is None:
        for column in filter(may_be_label, train.groups):
            labels = train.labels.tolist()
            names = train.groups[column].tolist()
            if labels and len(set(zip(labels, names, strict=True))) == len(set(labels)) == len(set(names)):
                class_columns.add(column)
    kept = {}
    for split, records in splits.items():
        groups = {column: names for column, names in records.groups.items() if column not in class_columns}
        kept[split] = records._replace(groups=groups)
    return kept


def check_groups(location: str, splits: dict[str, Records]) -> None:
    """Refuse given splits that share a group."""
    for (first, first_records), (second, second_records) in combinations(splits.items(), 2):
        for column in first_records.groups.keys() & second_records.groups.keys():
            if shared := [
                name
                for name in np.intersect1d(first_records.groups[column], second_records.groups[column]).tolist()
                if name
            ]:
                raise ValueError(
                    f"The {first} and {second} splits of {location} both have images of {column} {some_of(shared)}, "
                    "which would inflate the scores. Keep each in one split, or give --group-column none."
                )
