"""Printing tables. Class and file names are shown as text, whatever they contain."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from capsnets.utils.text import percent, printable


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first `text_columns` are set to the left, and the rest to the right."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            cell + gap if index < text_columns else gap + cell
            for index, (cell, gap) in enumerate(zip(line, gaps, strict=True))
        ]
        print("  ".join(cells).rstrip())


def headline(metrics: dict[str, Any], titles: dict[str, str]) -> str:
    """Such as "accuracy 91.20%, balanced 90.10%"."""
    return ", ".join(f"{title} {percent(metrics[name])}" for name, title in titles.items() if metrics[name] is not None)
