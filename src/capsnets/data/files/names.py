"""Comparing the names of files and classes as a person would."""

import re
import unicodedata
from decimal import Decimal

_WHOLE_NUMBER = re.compile(r"\d{1,99}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+\d\d")
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))


def normalize_unicode(name: str) -> str:
    """Join accents to their letters. macOS stores them apart, and keyboards do not."""
    return unicodedata.normalize("NFC", name)


def name_key(name: str) -> str:
    """Return a key that is the same for all spellings that a person would take for one name."""
    return clean_name(name).casefold()


def plain_number(name: str) -> str:
    """Write a whole number such as "01", "1.0" or NumPy's "1.000e+00" as "1". Other text stays as it is."""
    if _WHOLE_NUMBER.fullmatch(name) and (number := Decimal(name.replace(",", "."))) == int(number):
        return str(int(number))
    return name


def clean_name(name: str) -> str:
    """Remove the differences that a person cannot see, such as a space that does not break."""
    return " ".join((name if name.isascii() else normalize_unicode(name).translate(_INVISIBLE)).split())
