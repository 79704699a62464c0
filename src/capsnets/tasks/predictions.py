"""The predictions file, which has a row for each image that was measured."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsnets.data.files.tables import HEADER_ROWS, row_readers
from capsnets.data.splits import Split
from capsnets.utils.files import write_atomically
from capsnets.utils.text import csv_line, from_csv_cell

PROBABILITY_PREFIX, EMBEDDING_PREFIX = "probability_", "embedding_"
_MAX_EXACT_CLASSES = 100


class PredictionTable(NamedTuple):
    """A predictions file's content."""

    columns: dict[str, list[str]]
    """The cells of each column but the probabilities, by its title."""
    classes: tuple[str, ...]
    """Those that have a column of probabilities."""
    probabilities: np.ndarray
    """float64 `[images, classes]`."""

    @property
    def groups(self) -> np.ndarray:
        """As `Split.groups` gives them."""
        return np.array(self.columns.get("group", [""] * len(self.probabilities)))


def probability_titles(classes: Iterable[str]) -> list[str]:
    return [PROBABILITY_PREFIX + name for name in classes]


def probability_cells(probabilities: np.ndarray) -> list[float]:
    """One image's, from `[classes]`. They are exact, unless they are so many that six digits save much space."""
    if len(probabilities) <= _MAX_EXACT_CLASSES:
        return probabilities.tolist()
    scales = 10 ** (5 - np.floor(np.log10(probabilities.clip(min=1e-300))))
    return ((probabilities * scales).round() / scales).tolist()


def with_identities(table: Iterable[Sequence[Any]], split: Split) -> Iterator[Sequence[Any]]:
    """A task's header and rows, with each image's `group` if any has one, and the `fingerprint` of its pixels."""
    # The prefix keeps a spreadsheet from reading some of them as numbers.
    columns = [["fingerprint", *(f"x{value:016x}" for value in split.fingerprints.view(np.uint64).tolist())]]
    if any(groups := split.groups().tolist()):
        columns.insert(0, ["group", *groups])
    return ((*row, *cells) for row, *cells in zip(table, *columns, strict=True))


def write_predictions(path: Path, table: Iterable[Sequence[Any]]) -> None:
    """Write a header and rows, as UTF-8 with the byte order mark by which Excel knows it."""
    lines = (csv_line(row).encode("utf-8" if index else "utf-8-sig") for index, row in enumerate(table))
    write_atomically(path, lines)


def read_predictions(path: Path) -> PredictionTable:
    """Read what `write_predictions` wrote, also after a spreadsheet has saved it again."""
    for read_rows in row_readers(path).values():
        rows = read_rows(None)
        if header := next((cells for _, cells in islice(rows, HEADER_ROWS) if "image" in cells), None):
            break
    else:
        raise ValueError(f"{path} is no predictions file, since it has no column named image.")
    numeric = [index for index, title in enumerate(header) if title.startswith(PROBABILITY_PREFIX)]
    texts: dict[int, list[str]] = {index: [] for index in sorted({*range(len(header))} - {*numeric})}
    probabilities = []
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        for index, column in texts.items():
            column.append(from_csv_cell(cells[index]))
        try:
            probabilities.append(np.array([float(cells[index].replace(",", ".")) for index in numeric]))
        except ValueError:
            raise ValueError(f"Line {line} of {path} has a probability that is missing or no number.") from None
    return PredictionTable(
        {header[index]: column for index, column in texts.items()},
        tuple(header[index].removeprefix(PROBABILITY_PREFIX).strip() for index in numeric),
        np.array(probabilities).reshape(len(probabilities), len(numeric)),
    )
