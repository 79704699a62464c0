"""Text for people. Class and file names stay text, whatever they contain and wherever they are shown."""

import csv
import difflib
import io
import re
from collections.abc import Iterable

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"(?!-\d+$)'*\s*[=+@-]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and bytes that are no letters."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def csv_line(cells: Iterable[str | float]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(map(_safe_cell, cells))
    return line.getvalue()


def _safe_cell(cell: str | float) -> str | float:
    if not isinstance(cell, str):
        return cell
    return f"'{printable(cell)}" if _FORMULA.match(cell) else printable(cell)


def from_csv_cell(cell: str) -> str:
    """Take off the apostrophe that `csv_line` put in front."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def percent(fraction: float | None, decimals: int = 2) -> str:
    return "-" if fraction is None else f"{fraction:.{decimals}%}"


def some_of(names: Iterable[str], most: int = 3) -> str:
    """Such as "a, b, c and 4 more"."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence with a space before it that offers the closest choice, or nothing if none is close."""
    guesses = difflib.get_close_matches(name.lower(), list(choices), n=1)
    return f" Did you mean {guesses[0]}?" if guesses else ""
