"""Class and file names stay text, whatever they contain and wherever they are shown."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and bytes that are no letters."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def csv_line(cells: Iterable[str | float]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(
        "'" * cell.lstrip().startswith(_FORMULA_STARTS) + printable(cell) if isinstance(cell, str) else cell
        for cell in cells
    )
    return line.getvalue()
