"""Telling whether cells of text hold several tags each or one class each, and what joins the tags."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Literal

from capsnets.data.files.names import name_key

Verdict = Literal["classes", "unclear", "tags"]

_COMMAS = (",", "\N{FULLWIDTH COMMA}", "\N{IDEOGRAPHIC COMMA}")
_PUNCTUATION = ("|", ";", "\N{FULLWIDTH SEMICOLON}", *_COMMAS)
_ALSO_IN_NAMES = ("\n", "\t", " and ", "&", "+", "/", " ")  # It takes more evidence that one of these joins tags.
SEPARATORS = _PUNCTUATION + _ALSO_IN_NAMES

_EMPTY_LISTS = ("set()", "character(0)")
# Label Studio's choices, then the lists, tuples and sets of Python, JSON, NumPy, R and PostgreSQL.
_LIST = re.compile(r'\{\s*"choices":\s*\[(.*)\]\s*\}|\[(.*)\]|c?\((.*)\)|\{(.*)\}', re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(('[^']*'|[\d.]+)\)")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMBERS = re.compile(r"[\d.\s]+")
_DECIMAL_COMMA = re.compile(r"\d+(,(00?|[27]?50?))?")
_ZERO_OR_ONE = re.compile(r"[01](\.0*)?|true|false", re.IGNORECASE)


def parse_list(cell: str) -> list[str] | None:
    """Return the entries of a cell such as `['a', 'b']`, `{a,b}` or `[3 7]`, or `None` if it is no list."""
    if cell in _EMPTY_LISTS:
        return []
    if not (match := _LIST.fullmatch(cell)):
        return None
    inside = _NUMPY_SCALAR.sub(r"\1", match[match.lastindex or 0])
    if not _QUOTED.sub("", inside).strip(", \n"):
        return list(map(_unquoted, _QUOTED.findall(inside)))
    if re.search(r"[][(){}]", inside):
        return None
    return inside.split() if _NUMBERS.fullmatch(inside) else _split(inside, _PUNCTUATION)


def split_cell(cell: str, separators: Sequence[str]) -> list[str]:
    """Return the entries of a list, or else the parts between the `separators`."""
    entries = parse_list(cell)
    return _split(cell, separators) if entries is None else entries


def as_marks(lists: Collection[Sequence[str]]) -> list[list[bool]] | None:
    """Return lists of one length that hold only 0 and 1 as booleans, and `None` for any others."""
    lengths = set(map(len, lists))
    if len(lengths) != 1 or lengths.pop() < 2:
        return None
    entries = {entry for entries in lists for entry in entries}
    if not all(map(_ZERO_OR_ONE.fullmatch, entries)):
        return None
    return [[entry[0] in "1tT" for entry in entries] for entries in lists]


def find_separators(cells: Iterable[str], must_split: bool) -> tuple[str, ...]:
    """Return what joins the tags in cells that are known to hold tags.

    Args:
        must_split: nothing else gives an image several tags, so the first punctuation is taken without evidence.
    """
    distinct = set(cells)
    names = {cell for cell in distinct if parse_list(cell) is None}
    must_split = must_split and names == distinct
    found: list[str] = []
    for separator in _PUNCTUATION:
        lists = [_split(name, [separator]) for name in names]
        if any(separator in name for name in names) and (
            (must_split and not found) or _judge(lists, separator) == "tags"
        ):
            found.append(separator)
            names = {name for parts in lists for name in parts}
    if must_split and not found:
        verdicts = _verdicts(names, _ALSO_IN_NAMES)
        found = [separator for separator in verdicts if verdicts[separator] != "classes"][:1]
    return tuple(found)


def judge_cells(cells: Iterable[str]) -> tuple[Verdict, tuple[str, ...]]:
    """Return what a column of labels holds, and what joins its tags if it may hold any."""
    distinct = set(cells) - {""}
    if all(map(_DECIMAL_COMMA.fullmatch, distinct)):
        return "classes", ()
    if len({len(entries) for entries in map(parse_list, distinct) if entries is not None} - {1}) > 1:
        return "tags", ()
    verdicts = _verdicts(distinct, SEPARATORS)
    for verdict in ("tags", "unclear"):
        if separators := [separator for separator in verdicts if verdicts[separator] == verdict]:
            return verdict, (separators[0],)
    return "classes", ()


def _verdicts(cells: Collection[str], separators: Sequence[str]) -> dict[str, Verdict]:
    return {
        separator: _judge([split_cell(cell, [separator]) for cell in cells], separator)
        for separator in separators
        if separator == "|" or any(separator in cell for cell in cells)  # Lists are judged as bars are.
    }


def _judge(lists: list[list[str]], separator: str) -> Verdict:
    """Judge the distinct cells of a column, as `separator` cuts them.

    Tags also stand alone, and turn up at any place in a cell. The parts of names such as "carcinoma, ductal" do not.
    """
    if marks := as_marks(lists):
        return "tags" if any(sum(row) > 1 for row in marks) else "classes"
    cells = {tuple(map(name_key, parts)) for parts in lists if parts}
    joined = [parts for parts in cells if len(parts) > 1]
    if not joined:
        return "classes"
    places = defaultdict(set)
    for parts in cells:
        for place, part in enumerate(parts):
            places[part].add(place)
    moving_share = sum(len(seen) > 1 for seen in places.values()) / len(places)
    cells_per_part = len(cells) / len(places)
    lengths = set(map(len, cells))
    standing_alone = sum(all((part,) in cells for part in parts) for parts in joined)
    most_stand_alone = 2 * standing_alone > len(joined)

    if separator in _ALSO_IN_NAMES:
        mix_freely = moving_share >= 1 / 3 and cells_per_part >= 2
        if (most_stand_alone and standing_alone >= 3) or (mix_freely and len(lengths) >= 3):
            return "tags"
        return "unclear" if most_stand_alone or mix_freely else "classes"
    if most_stand_alone or (moving_share >= 1 / 3 and cells_per_part > 1 and len(lengths) > 1):
        return "tags"
    if separator in _COMMAS:
        return "unclear" if moving_share >= 0.1 or cells_per_part >= 2 else "classes"
    is_any_shared = max(Counter(part for parts in cells for part in parts).values()) > 1
    return "unclear" if is_any_shared else "classes"


def _split(text: str, separators: Sequence[str]) -> list[str]:
    """Cut at the `separators`, but not within parentheses."""
    pattern = f"(?:{'|'.join(map(re.escape, separators))})" + (r"(?![^()]*\))" if "(" in text else "")
    parts = (part.strip() for part in (re.split(pattern, text) if separators else [text]))
    return [_unquoted(part) if _QUOTED.fullmatch(part) else part for part in parts if part]


def _unquoted(text: str) -> str:
    if text.startswith('"'):
        with suppress(ValueError):
            return json.loads(text)
    return re.sub(r"\\(.)", r"\1", text[1:-1])
