"""The tags of one split's images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from capsnets.data.annotations import Annotations, renumber, unknown_class
from capsnets.data.files.names import clean_name, name_key
from capsnets.data.layouts.tag_cells import SEPARATORS, as_marks, holds_separator, parse_list, split_cell
from capsnets.data.readers.classification.label_table import as_labels
from capsnets.data.records import Images, Records
from capsnets.utils.text import some_of


@dataclass(frozen=True, eq=False)
class Tags(Annotations):
    """Which tags each image has."""

    marks: np.ndarray
    """bool `[count, classes]`."""
    classes: tuple[str, ...]
    origin: str
    """Names the tags' source in errors."""
    are_numbered: bool = False
    """Whether the classes are only the numbers of an array's columns or of a list's entries."""
    covered: tuple[str, ...] | None = None
    """The tags that the source has a column for, or `None` if it lists each image's tags."""
    cells: Sequence[Sequence[str]] = ()
    """Each image's cells, if the tags were cut from text."""
    columns: tuple[str, ...] = ()
    unit = "images"

    @classmethod
    def from_marks(cls, marks: np.ndarray, names: Sequence[str] | None, origin: str) -> Self:
        """From 0 and 1 `[count, tags]`, with a name for each column if there are any."""
        if marks.dtype.kind not in "biuf" or not (is_mark := (marks == 0) | (marks == 1)).all():
            stray = marks.flat[0] if marks.dtype.kind not in "biuf" else marks[~is_mark][0]
            raise ValueError(f"{origin} has {stray} among its tags {list(marks.shape)}, which must be 0 or 1.")
        if names is not None and len(names) != marks.shape[1]:
            raise ValueError(f"{origin} names {len(names):,} tags, but has {marks.shape[1]:,} columns of 0 and 1.")
        classes = tuple(map(str, range(marks.shape[1]) if names is None else names))
        return cls(marks.astype(bool), classes, origin, are_numbered=names is None, covered=classes)

    @classmethod
    def from_names(cls, lists: Sequence[Sequence[str]], origin: str) -> Self:
        """From the names of each image's tags. The classes are sorted, as numbers if all are."""
        spellings = sorted({name for names in lists for name in names})
        for name in spellings:
            if "\n" in name:
                raise ValueError(f"{origin} has the tag {name[:60]!r} of several lines. Look for an unclosed quote.")
        classes, indices = np.unique(as_labels(list(map(clean_name, spellings))), return_inverse=True)
        index_of = dict(zip(spellings, indices.tolist(), strict=True))
        marks = np.zeros((len(lists), len(classes)), bool)
        for row, names in enumerate(lists):
            marks[row, [index_of[name] for name in names]] = True
        return cls(marks, tuple(map(str, classes)), origin)

    @classmethod
    def from_cells(cls, cells: Sequence[Sequence[str]], separators: Sequence[str], origin: str) -> Self:
        """From each image's cells of text, which hold lists or tags that the `separators` join."""
        parts = {cell: split_cell(cell, separators) for cell in {cell for row in cells for cell in row}}
        if all(len(row) == 1 for row in cells) and (marks := as_marks([parts[row[0]] for row in cells])):
            return cls.from_marks(np.array(marks), None, origin)
        lists = [[name for cell in row for name in parts[cell]] for row in cells]
        return replace(cls.from_names(lists, origin), cells=cells)

    def __len__(self) -> int:
        return len(self.marks)

    def records(self, images: Images) -> Records:
        """Return the records, in which an image's stratum is its rarest tag."""
        return Records(images, rarest_tags(self.marks), annotations=self)

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        if classes == self.classes:
            return self
        # A few rows may not show what joins their tags, but the model's names do.
        other_cuts = (self.from_cells(self.cells, cut, self.origin) for cut in [(), *zip(SEPARATORS)] if self.cells)
        tags = self
        if unknown := self._unknown_names(classes):
            if (known := next((cut for cut in other_cuts if not cut._unknown_names(classes)), None)) is None:
                raise unknown_class(self.origin, unknown[0], classes)
            tags = known
        tags._check_covers(classes)
        marks = np.zeros((len(tags), len(classes)), bool)
        for column, index in zip(tags.marks.T, tags._indices_in(classes), strict=True):
            if index is not None:
                marks[:, index] |= column
        return replace(self, marks=marks, classes=classes, are_numbered=False, covered=None, cells=())

    def resized(self, rows: list[int], size: tuple[int, int]) -> Tensor:
        """Return bool `[rows, classes]`."""
        return torch.from_numpy(self.marks[rows])

    def fingerprints(self, rows: list[int]) -> list[int]:
        return [xxhash.xxh32_intdigest(row.tobytes()) for row in self.marks[rows]]

    def count(self, rows: list[int]) -> np.ndarray:
        return self.marks[rows].sum(0)

    def _indices_in(self, classes: tuple[str, ...]) -> list[int | None]:
        numbers = [int(name) if self.are_numbered else None for name in self.classes]
        return renumber(self.classes, numbers, classes)

    def _unknown_names(self, classes: tuple[str, ...]) -> list[str]:
        found = zip(self.classes, self._indices_in(classes), self.marks.any(0), strict=True)
        return [name for name, index, is_used in found if index is None and is_used]

    def _check_covers(self, classes: tuple[str, ...]) -> None:
        """A missing column says nothing of its tag, so it cannot be taken for one of zeros."""
        if self.covered is None:
            return
        if self.are_numbered and len(self.covered) != len(classes):
            raise ValueError(f"{self.origin} has {len(self.covered):,} columns of tags, but needs {len(classes):,}.")
        covered = set(map(name_key, self.covered))
        if not self.are_numbered and (missing := [name for name in classes if name_key(name) not in covered]):
            raise ValueError(f"{self.origin} has no column for the model's tags {some_of(missing, 10)}.")


def rarest_tags(marks: np.ndarray) -> np.ndarray:
    """Return the index of each image's rarest tag, or -1 if it has none, from bool `[count, tags]`."""
    rarest_first = marks.sum(0).argsort(kind="stable")
    with_none = np.column_stack([marks[:, rarest_first], np.ones(len(marks), bool)])
    return np.append(rarest_first, -1)[with_none.argmax(1)]


def check_tags_are_separated(splits: Iterable[Records]) -> None:
    """Refuse to train if no image has several tags, but whole cells that may join some were taken as one each.

    Evaluation needs no such check, since the model's names show how to cut the cells.
    """
    tags = [records.annotations for records in splits if isinstance(records.annotations, Tags)]
    cells = {cell: split.origin for split in tags for row in split.cells for cell in row}
    if any("|" in cell for cell in cells) or any((split.marks.sum(1) > 1).any() for split in tags):
        return
    for cell, origin in cells.items():
        if parse_list(cell) is None and holds_separator(cell):
            raise ValueError(
                f"No image of {origin} has several tags, unless cells such as {cell!r} join some. Join tags with '|', "
                "or end a cell with '|' if each is one tag. For one class per image, give --task classification."
            )


def describe_tags(splits: Iterable[Records]) -> str:
    """Return a sentence that shows whether the tags were read as they were meant."""
    tags = [records.annotations for records in splits if isinstance(records.annotations, Tags)]
    counts = np.concatenate([split.marks.sum(1) for split in tags])
    return (
        f"Of {len(counts):,} images, {(counts > 1).sum():,} have several tags, "
        f"{(counts == 1).sum():,} have one and {(counts == 0).sum():,} have none."
    )
