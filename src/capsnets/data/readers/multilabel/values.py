"""Tags in arrays and in Python's own types, as Python objects, `.npz` files and parquet files hold them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from capsnets.data.layouts.tag_cells import find_separators
from capsnets.data.readers.multilabel.tags import Tags
from capsnets.data.readers.objects import to_numpy
from capsnets.data.records import Images, Records

_FORMS = "a vector of 0 and 1, a list or set of names or numbers, or names that are joined as in 'a|b'"


class TagValues(NamedTuple):
    """One split, with its tags as they were given."""

    images: Images
    values: Sequence[Any] | np.ndarray
    """An entry for each image."""
    names: tuple[str, ...] | None
    """What the numbers, or the places in a vector, stand for."""
    origin: str


def records_of(splits: Mapping[str, TagValues]) -> dict[str, Records]:
    """Read all splits in one way, since a small one may not show its form."""
    names = next((split.names for split in splits.values() if split.names), None)
    values = {name: plain_values(split.values, split.origin) for name, split in splits.items()}
    are_marks = all(map(are_vectors, values.values()))
    cells = (value for split in values.values() if isinstance(split, list) for value in split if isinstance(value, str))
    separators = find_separators(cells, must_split=True)
    records = {}
    for name, split in splits.items():
        if are_marks or isinstance(values[name], np.ndarray):
            tags = Tags.from_marks(np.asarray(values[name]), split.names or names, split.origin)
        elif all(isinstance(value, str) for value in values[name]):
            tags = Tags.from_cells([[value] for value in values[name]], separators, split.origin)
        else:
            tags = _listed_tags(values[name], split.names or names, split.origin)
        records[name] = tags.records(split.images)
    return records


def plain_values(values: Sequence[Any] | np.ndarray, origin: str) -> list[Any] | np.ndarray:
    """Return an array of numbers `[count, tags]` as it is, and otherwise a text or a list for each image."""
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "biuf":
        return values
    plain: list[Any] = []
    for value in values:
        entries = to_numpy(value).tolist() if hasattr(value, "shape") and len(value.shape) < 2 else value
        if isinstance(entries, int | float) and not isinstance(entries, bool) and float(entries).is_integer():
            entries = [entries]
        if not isinstance(entries, str | list | tuple | Set):
            raise ValueError(f"The tags of item {len(plain)} of {origin} must be {_FORMS}, but are {value!r:.80}.")
        if isinstance(entries, str):
            plain.append(entries.strip())
        else:
            plain.append([entry.item() if getattr(entry, "shape", None) == () else entry for entry in entries])
    return plain


def are_vectors(values: list[Any] | np.ndarray) -> bool:
    """Whether `plain_values` have a place for each tag. Lists of one length that hold only 0 and 1 do."""
    if isinstance(values, np.ndarray):
        return True
    if not all(isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values):
        return False
    return all(value.count(0) + value.count(1) == len(value) for value in values)


def _listed_tags(values: Any, names: tuple[str, ...] | None, origin: str) -> Tags:
    lists = [([value] if value else []) if isinstance(value, str) else value for value in values]
    are_numbers = not any(isinstance(entry, str) for entries in lists for entry in entries)
    for row, entries in enumerate(lists):
        if not all(_is_number(entry, names) if are_numbers else isinstance(entry, str) for entry in entries):
            limit = f" The numbers of its {len(names)} named tags start at 0." if names and are_numbers else ""
            raise ValueError(f"The tags of item {row} of {origin} must be {_FORMS}, but are {entries!r:.80}.{limit}")
    if not are_numbers:
        return Tags.from_names([[entry for entry in entries if entry.strip()] for entries in lists], origin)
    if names is None:
        tags = Tags.from_names([[str(int(entry)) for entry in entries] for entries in lists], origin)
        return replace(tags, are_numbered=True)
    marks = np.zeros((len(lists), len(names)), bool)
    for row, entries in enumerate(lists):
        marks[row, list(map(int, entries))] = True
    return Tags(marks, names, origin)


def _is_number(entry: Any, names: tuple[str, ...] | None) -> bool:
    is_whole = isinstance(entry, int | float) and float(entry).is_integer()
    return is_whole and entry >= 0 and (names is None or entry < len(names))
