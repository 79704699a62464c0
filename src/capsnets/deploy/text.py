"""Class and file names stay text, whatever they contain and wherever they are shown."""

import csv
import io
import re
from collections.abc import Iterable

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"(?!-\d+$)\s*[=+@-]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and bytes that are no letters."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def csv_line(cells: Iterable[str | float]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(
        "'" * bool(_FORMULA.match(cell)) + printable(cell) if isinstance(cell, str) else cell for cell in cells
    )
    return line.getvalue()
