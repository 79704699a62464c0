"""Choosing among the ways in which images can be tagged."""

from pathlib import Path
from typing import Any

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.tables import is_table_name
from capsnets.data.layouts.label_tables import find_pixel_tables, is_pixel_table
from capsnets.data.named import NamedData, find_named
from capsnets.data.readers.classification.npz import checked_images, find_archive, read_arrays, read_names
from capsnets.data.readers.classification.parquet import find_shards, read_groups, read_shards
from capsnets.data.readers.multilabel.guess import NO_TAGS_IN_PIXEL_TABLES
from capsnets.data.readers.multilabel.table import read_tag_tables
from capsnets.data.readers.multilabel.tags import describe_tags
from capsnets.data.readers.multilabel.values import TagValues, records_of
from capsnets.data.readers.objects import read_items
from capsnets.data.readers.reader import Contents, Reader
from capsnets.data.records import Records
from capsnets.settings import DataSettings


class MultilabelReader(Reader):
    """Reads images with any number of tags each: tables, parquet and `.npz` files, or Python objects."""

    task = "multilabel"
    targets = "tags"

    def read_files(self, path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
        if shards := find_shards(path):
            return Contents(_read_parquet(shards, settings), [])
        may_name_images = path.is_dir() or (is_table_name(path.name) and not is_pixel_table(path))
        if may_name_images and (contents := read_tag_tables(path, settings, bad)).splits:
            return contents
        if archive := find_archive(path):
            return Contents(_read_npz(archive), [])
        if tables := find_pixel_tables(path):
            raise ValueError(f"{tables[0]} cannot be read with --task multilabel. {NO_TAGS_IN_PIXEL_TABLES}")
        raise FileNotFoundError(
            f"{path} holds no tags. It needs images and a table of their tags, parquet files, or one .npz file. "
            "Class folders give an image one label, which is --task classification."
        )

    def read_objects(self, data: Any, settings: DataSettings) -> Contents:
        splits = {}
        for split, items in read_items(data).items():
            values = [items.target(row) for row in range(len(items.images))] if items.array is None else items.array
            splits[split] = TagValues(items.images, values, items.classes, items.name)
        return Contents(records_of(splits), [])

    def find_named(self, name: str) -> NamedData:
        named = find_named(name)
        return named if named and named.has_tags else super().find_named(name)

    def apply_settings(self, contents: Contents, settings: DataSettings) -> Contents:
        return Contents(contents.splits, [*contents.notes, describe_tags(contents.splits.values())])

    def from_format(self, splits: dict[str, Records], origin: str) -> dict[str, Records]:
        """A format gives its tags as the `labels`, in any form that Python objects may have."""
        given = {split: TagValues(part.images, part.labels, part.names, origin) for split, part in splits.items()}
        tagged = records_of(given)
        return {split: part._replace(groups=splits[split].groups) for split, part in tagged.items()}


def _read_parquet(shards: dict[str, list[Path]], settings: DataSettings) -> dict[str, Records]:
    splits = {}
    for split, paths in shards.items():
        images, values, names, _ = read_shards(paths, settings.label_column)
        splits[split] = TagValues(images, values, names, str(paths[0]))
    return {
        split: records._replace(groups=read_groups(shards[split], settings.group_column))
        for split, records in records_of(splits).items()
    }


def _read_npz(path: Path) -> dict[str, Records]:
    names = read_names(path)
    splits = {}
    for split, arrays in read_arrays(path).items():
        images = checked_images(path, split, **arrays)
        splits[split] = TagValues(images, arrays["labels"], names, f"{path} ({split})")
    return records_of(splits)
