"""Opening a data set by name, by path or as Python objects."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.layouts.column_names import column_key, is_group_column
from capsnets.data.layouts.python_objects import IN_PYTHON as IN_PYTHON
from capsnets.data.named import NamedData, fetch
from capsnets.data.readers.reader import Contents, Reader
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.records import Records
from capsnets.data.splitting.groups import with_given_groups, with_groups_of_files, without_class_columns
from capsnets.settings import DataSettings


class NoGroupColumnError(ValueError):
    """The data lacks the column of groups that was named."""


class Source(NamedTuple):
    """A data set whose images and targets have been found, but whose images may not have been decoded yet."""

    location: str
    """A name or an absolute path, which opens this source again from anywhere."""
    named: NamedData | None
    splits: dict[str, Records]
    notes: Sequence[str] = ()
    """What the user should know about how the files were read, and about those that are not used."""
    bad: BadFiles = BadFiles()

    @property
    def name(self) -> str:
        return self.named.name if self.named else Path(self.location).stem.strip("<>")

    @property
    def has_background(self) -> bool:
        """Whether the first class of its masks, if it has any, is the background."""
        annotations = next(iter(self.splits.values())).annotations
        return not isinstance(annotations, Masks) or annotations.encoding.has_background


def open_source(data: Any, reader: Reader, settings: DataSettings, groups: Any = None) -> Source:
    """Find a data set's images and their targets.

    Args:
        data: a path, the name of a public data set, or Python objects. An existing path wins over a name.
        reader: the reader of the task.
        settings: how to read the data. `settings.data` is not used.
        groups: a group for each image, such lists by split, or a dict from file names to groups.
    """
    bad = BadFiles(settings.skip_bad)
    named = None
    if isinstance(data, str | os.PathLike):
        path, named = _locate(data, reader)
        location = named.name if named else str(path.resolve())
        splits, notes = reader.read_path(path, settings, bad)
        if groups is None:
            splits, group_notes = with_groups_of_files(splits, path, settings.group_column)
            notes += group_notes
            if not settings.group_column:
                splits = {split: _without_tag_columns(records) for split, records in splits.items()}
                splits = without_class_columns(splits)
    else:
        location = IN_PYTHON
        splits, notes = reader.read_objects(data, settings)
    for split, records in splits.items():
        if not len(records.labels) or 0 in getattr(records.images, "shape", ()):
            raise ValueError(f"The {split} split of {location} has no images. Fill it or remove its files.")
    if groups is not None:
        splits = with_given_groups(splits, groups)
    notes += _describe_groups(location, splits, settings.group_column)
    splits, notes = reader.apply_settings(Contents(splits, notes), settings)
    named = named or reader.recognize(splits)
    if named and named.classes:
        splits = {
            split: records if records.names_file else records._replace(names=named.classes)
            for split, records in splits.items()
        }
    return Source(location, named, splits, notes, bad)


def _locate(data: str | os.PathLike[str], reader: Reader) -> tuple[Path, NamedData | None]:
    text = os.fspath(data)
    if text == IN_PYTHON:
        raise ValueError("This run's data was given as Python objects, which it does not store. Give them again.")
    path = Path(text).expanduser()
    if text and path.exists():
        return path, None
    named = reader.find_named(text)
    return fetch(named), named


def _without_tag_columns(records: Records) -> Records:
    """A column such as `lesion` gives no groups if it gives tags."""
    taken = set(map(column_key, records.annotations.columns if records.annotations else ()))
    return records._replace(
        groups={name: cells for name, cells in records.groups.items() if column_key(name) not in taken}
    )


def _describe_groups(location: str, splits: dict[str, Records], group_column: str | None) -> list[str]:
    columns = list(dict.fromkeys(column for records in splits.values() for column in records.groups))
    if (
        group_column
        and column_key(group_column) != "none"
        and not any(is_group_column(column, group_column) for column in columns)
    ):
        raise NoGroupColumnError(
            f"No table of {location} has a column {group_column!r} of groups beside its images and labels."
        )
    if not columns:
        return []
    return [f"Images with the same {' or '.join(columns)} stay in one split; --group-column none lets them part."]
