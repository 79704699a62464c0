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
from capsnets.data.images.stream import in_order
from capsnets.data.layouts.column_names import column_key, is_group_column, may_be_label
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.sheet import read_sheet
from capsnets.data.layouts.split_names import split_named
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def as_group_names(cells: Sequence[Any]) -> np.ndarray:
    """One spelling for each group, and an empty one for a sample that is in none."""
    names = (name_key(as_cell(cell.item() if hasattr(cell, "item") else cell)) for cell in cells)
    return np.array(["" if name in MISSING_CELLS else plain_number(name) for name in names])


def with_groups_of_files(
    splits: dict[str, Records], path: Path, wanted: str | None
) -> tuple[dict[str, Records], list[str]]:
    """Add the groups that tables give the image files, and DICOM files' patients. Returns notes too.

    The tables are those of the data's `path`, and those beside the images.
    """
    files = {split: own.images for split, own in splits.items() if isinstance(own.images, ImageFiles)}
    if not files or (wanted and column_key(wanted) == "none"):
        return splits, []
    folder, names = next(iter(files.values())).folder, [name for own in files.values() for name in own.names]
    columns: dict[str, dict[str, str]] = {}
    tables = [table for place in {path, folder} if place.is_dir() for table in find_files(place, is_table_name)]
    notes = []
    for table in sorted({table.absolute() for table in [*tables, path] if is_table_name(table.name)}):
        has_groups = any(is_group_column(cell, wanted) for cells in first_rows(table) for cell in cells)
        if has_groups and not _read_columns(table, ImageFinder(folder, names), wanted, columns):
            notes.append(f"{table.name} has a column of groups but names no image, so its groups are not kept whole.")
    scans = [name for name in names if name.lower().endswith(".dcm")]
    if scans and is_group_column("PatientID", wanted):
        patients = in_order(medical.read_patient, (folder / name for name in scans))
        columns.setdefault("PatientID", dict(zip(scans, patients, strict=True)))

    def groups_of(images: ImageFiles) -> dict[str, np.ndarray]:
        return {column: as_group_names([own.get(name, "") for name in images.names]) for column, own in columns.items()}

    return {split: own._replace(groups=groups_of(files[split])) for split, own in splits.items()}, notes


def _read_columns(table: Path, finder: ImageFinder, wanted: str | None, columns: dict[str, dict[str, str]]) -> bool:
    """Adds to `columns`, and says whether the table names any of the images."""
    if (sheet := read_sheet(table, finder, required=False, may_label=False)) is None:
        return False
    files = [finder.find_in(cells[sheet.file_column], sheet.split) for _, cells in sheet.rows]
    for column, title in enumerate(sheet.header):
        if is_group_column(title, wanted) and column != sheet.file_column:
            title = next((known for known in columns if column_key(known) == column_key(title)), title)
            for found, (_, cells) in zip(files, sheet.rows, strict=True):
                columns.setdefault(title, {}).update(dict.fromkeys(found, cells[column]))
    return True


def with_given_groups(splits: dict[str, Records], groups: Any) -> dict[str, Records]:
    """`groups` has one entry for each image, or such entries by split; or it maps file names to groups."""
    if not isinstance(groups, Mapping):
        if len(splits) > 1:
            raise ValueError(f"The data has the splits {' and '.join(splits)}, so give groups as a dict by split.")
        groups = dict.fromkeys(splits, groups)
    by_split = {split_named(str(name)): entries for name, entries in groups.items()}
    grouped = {}
    for split, own in splits.items():
        entries = _by_file(own, groups) if None in by_split else list(by_split.get(split, ()))
        if len(entries) != len(own.labels):
            raise ValueError(f"There are {len(own.labels):,} {split} images, but groups has {len(entries):,} for them.")
        grouped[split] = own._replace(groups={"groups": as_group_names(entries)})
    return grouped


def _by_file(records: Records, groups: Mapping[Any, Any]) -> list[Any]:
    if not isinstance(records.images, ImageFiles):
        raise ValueError("The keys of groups must be train, validation and test, since the images are no files.")
    finder = ImageFinder(records.images.folder, records.images.names)
    found = {name: group for file, group in groups.items() for name in finder.find(str(file))}
    if missing := [name for name in records.images.names if name not in found]:
        raise ValueError(f"groups has no entry for {some_of(missing)}.")
    return [found[name] for name in records.images.names]


def without_class_columns(splits: dict[str, Records]) -> dict[str, Records]:
    """A column such as `lesion` may name the classes, which all splits share."""
    pool = splits.get("train") or next(iter(splits.values()))
    labels = pool.labels.tolist() if pool.groups and pool.annotations is None else []
    classes = {
        column
        for column, names in pool.groups.items()
        if labels
        and may_be_label(column)
        and len({*zip(labels, names.tolist(), strict=True)}) == len({*labels}) == len({*names.tolist()})
    }
    return {
        split: own._replace(groups={column: names for column, names in own.groups.items() if column not in classes})
        for split, own in splits.items()
    }


def check_groups(location: str, splits: dict[str, Records]) -> None:
    """Refuse given splits that part a group."""
    for (first, ours), (second, theirs) in combinations(splits.items(), 2):
        for column in ours.groups.keys() & theirs.groups.keys():
            if shared := [name for name in np.intersect1d(ours.groups[column], theirs.groups[column]).tolist() if name]:
                raise ValueError(
                    f"The {first} and {second} splits of {location} both have images of {column} {some_of(shared)}, "
                    "which would inflate the scores. Keep each in one split, or give --group-column none."
                )
