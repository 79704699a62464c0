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
        if any(separator in name for name in names) and (
            (must_split and not found) or _judge(names, separator, expects_tags=True) == "tags"
        ):
            found.append(separator)
            names = {name for joined in names for name in _split(joined, [separator])}
    if must_split and not found:
        return _find_separator_among_names(names)
    return tuple(found)


def holds_separator(name: str) -> bool:
    """Whether a name has anything that may join tags."""
    return len(_split(name, SEPARATORS)) > 1


def judge_cells(cells: Iterable[str], expects_tags: bool = False) -> tuple[Verdict, tuple[str, ...]]:
    """Return what a column of labels holds, and what joins its tags if it may hold any.

    Args:
        expects_tags: the column has a name such as `tags`.
    """
    distinct = set(cells) - {""}
    if not expects_tags and all(map(_DECIMAL_COMMA.fullmatch, distinct)):
        return "classes", ()
    if len({len(entries) for entries in map(parse_list, distinct) if entries is not None} - {1}) > 1:
        return "tags", ()
    verdicts = _verdicts(distinct, SEPARATORS, expects_tags)
    for verdict in ("tags", "unclear"):
        if separators := [separator for separator in verdicts if verdicts[separator] == verdict]:
            return verdict, (separators[0],)
    return "classes", ()


def _find_separator_among_names(cells: Collection[str]) -> tuple[str, ...]:
    """Return the separator that plainly joins tags, or else the only one that there is if it may join any."""
    verdicts = _verdicts(cells, _ALSO_IN_NAMES, expects_tags=True)
    if plain := [separator for separator in verdicts if verdicts[separator] == "tags"]:
        return (plain[0],)
    first = next(iter(verdicts), None)
    if first is None or verdicts[first] == "classes":
        return ()
    return () if any(holds_separator(part) for cell in cells for part in _split(cell, [first])) else (first,)


def _verdicts(cells: Collection[str], separators: Sequence[str], expects_tags: bool) -> dict[str, Verdict]:
    return {
        separator: _judge(cells, separator, expects_tags)
        for separator in separators
        if separator == "|" or any(separator in cell for cell in cells)  # Lists are judged as bars are.
    }


def _judge(texts: Collection[str], separator: str, expects_tags: bool) -> Verdict:
    """Judge the distinct cells of a column, as `separator` cuts them.

    Tags also stand alone, and turn up at any place in a cell. The parts of names such as "carcinoma, ductal" do not.
    """
    lists = [split_cell(text, [separator]) for text in texts]
    if marks := as_marks(lists):
        if all(sum(row) < 2 for row in marks):
            return "classes"
        # Without brackets, these may be genotypes or the cells of a grid.
        return "unclear" if None in map(parse_list, texts) else "tags"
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
    standing_alone = [parts for parts in joined if all((part,) in cells for part in parts)]
    most_stand_alone = 2 * len(standing_alone) > len(joined)
    is_any_shared = max(Counter(part for parts in cells for part in parts).values()) > 1

    if separator in _ALSO_IN_NAMES:
        mix_freely = moving_share >= 1 / 3 and cells_per_part >= 2
        # A pair such as "I/II" or "yellow green" may be a class between two others.
        is_more_than_pairs = expects_tags or any(len(parts) > 2 for parts in standing_alone)
        are_mixes = most_stand_alone and len(standing_alone) >= 3 and is_more_than_pairs
        are_tags = are_mixes or (mix_freely and len(lengths) >= 3)
        may_be_tags = most_stand_alone or mix_freely or (expects_tags and is_any_shared)
    else:
        are_tags = most_stand_alone or (moving_share >= 1 / 3 and cells_per_part > 1 and len(lengths) > 1)
        may_mix = (moving_share >= 0.1 or cells_per_part >= 2) if separator in _COMMAS else is_any_shared
        may_be_tags = are_tags or may_mix or expects_tags
    often_repeat = 4 * sum(len(set(parts)) < len(parts) for parts in joined) > len(joined)  # as in "1|1"
    if are_tags and not often_repeat:
        return "tags"
    return "unclear" if may_be_tags else "classes"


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
