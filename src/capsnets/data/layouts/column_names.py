"""Telling from its name whether a column holds labels, images, groups or pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from capsnets.data.files.names import name_key
from capsnets.utils.text import some_of

LABEL_COLUMNS = {
    "label": 0,
    "fine_label": 1,
    "labels": 2,
    "class": 3,
    "class_name": 4,
    "category": 4,
    "target": 4,
    "diagnosis": 4,
    "dx": 4,
    "species": 4,
    "breed": 4,
}
"""The names of label columns in every format. Where a parquet file has several, the lowest rank wins."""
_PARQUET_IMAGE_COLUMNS = ("image", "img")
_TAG_COLUMN = re.compile(r"tags|classes|categories|targets|diagnoses|finding(s|labels)|attribute(s|ids)|genres")
_FILE_COLUMN = re.compile(r"(image|img|file|photo)(s|id|name|path|file)?|path")
_GROUP_COLUMN = re.compile(r"(patient|subject|participant|lesion|case|video)s?(u?id|no|nr|num|number|name|code|key)?")
_SPLIT_FLAG = re.compile(
    r"(is|in|isin|for|used?(for|in)?|split|set)?"
    r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?|h[eo]ldout|fold\d+)(set|split|data|flag|image)?\??"
)
_RATER = re.compile(
    r"(rater|reader|annotator|observer|reviewer|expert|grader|labell?er|coder|judge|worker|vote|voter|assessor|examiner"
    r"|doctor|physician|clinician|[a-z]+ologist)[.#]?(\d+|[a-z]$)"
)
_PIXEL_COLUMN = re.compile(r"(pixel|px)\d+|\d+x\d+")
_MIN_PIXELS = 16


def column_key(name: str) -> str:
    """Return a column's name as it is compared: without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name_key(name))


_LABEL_RANKS = {column_key(name): rank for name, rank in LABEL_COLUMNS.items()}


def is_label_column(name: str) -> bool:
    """Whether the name alone shows that a table holds labels.

    `fine_label` does not, since it is one of several levels. In a table it gives way to any other label column.
    """
    key = column_key(name)
    return key in _LABEL_RANKS and key != "finelabel"


def is_tag_column(name: str) -> bool:
    """Whether the name shows that a column lists tags. A label column may do so too."""
    return bool(_TAG_COLUMN.fullmatch(column_key(name)))


def is_split_flag(name: str) -> bool:
    """Whether a column of yes and no with this name marks a split, as `is_test` does. `train` may be a vehicle."""
    key = column_key(name)
    return key != "train" and bool(_SPLIT_FLAG.fullmatch(key))


def rater_columns(names: Iterable[str]) -> list[str]:
    """Return names that differ only in the number or letter of a rater, such as `reader1` and `reader2`."""
    alike = defaultdict(list)
    for name in names:
        pattern, count = _RATER.subn(r"\1", column_key(name))
        if count:
            alike[pattern].append(name)
    return next((group for group in alike.values() if len(group) > 1), [])


def is_file_column(name: str) -> bool:
    return bool(_FILE_COLUMN.fullmatch(column_key(name)))


def best_label_columns(names: list[str]) -> list[str]:
    """Return the names of the lowest rank in `LABEL_COLUMNS`. Those spelt as they are there come before variants."""
    known = [name for name in names if column_key(name) in _LABEL_RANKS]
    known = [name for name in known if name.strip().lower() in LABEL_COLUMNS] or known
    best = min((_LABEL_RANKS[column_key(name)] for name in known), default=None)
    return [name for name in known if _LABEL_RANKS[column_key(name)] == best]


def choose_label_column(path: Path, header: list[str], candidates: list[int], label_column: str | None) -> int:
    """Return the index of a table's label column, or raise an error if several fit.

    Args:
        candidates: the indices of the columns that have no other use.
        label_column: the name that the user gave. Without one, a name in `LABEL_COLUMNS` or the only candidate wins.
    """
    if label_column is not None:
        matches = [column for column in candidates if name_key(header[column]) == name_key(label_column)]
        problem = f"There is no one column {label_column!r}"
    else:
        best = best_label_columns([header[column] for column in candidates])
        matches = (
            [column for column in candidates if is_label_column(header[column])]
            or [column for column in candidates if header[column] in best]
            or [column for column in candidates if header[column]]
            or candidates
        )
        problem = "It is unclear which column holds the labels"
    if len(matches) == 1:
        return matches[0]
    columns = some_of((repr(header[column]) for column in matches or candidates), 20)
    advice = " If several hold an image's tags, give --task multilabel." if label_column is None else ""
    raise ValueError(f"{problem} in {path}. Give one of {columns} as --label-column.{advice}")


def find_parquet_columns(path: Path, names: list[str], label_column: str | None) -> tuple[str, str]:
    """Return the image column and the label column among `names`. `label_column` is the user's choice, if any."""
    columns = {name.strip().lower(): name for name in names}

    def require_one(matches: list[str], accepted: Iterable[str]) -> str:
        if not matches:
            raise ValueError(f"{path} has the columns {', '.join(names)}, but needs one named {' or '.join(accepted)}.")
        if len(matches) > 1:
            raise ValueError(f"The columns {some_of(matches)} of {path} may all be labels. Give one as --label-column.")
        return matches[0]

    image_columns = [columns[name] for name in _PARQUET_IMAGE_COLUMNS if name in columns]
    images = require_one(image_columns[:1], _PARQUET_IMAGE_COLUMNS)
    if label_column:
        requested = label_column.strip().lower()
        return images, require_one([columns[requested]] if requested in columns else [], [requested])
    labels = best_label_columns(list(columns.values())) or list(filter(is_tag_column, columns.values()))
    return images, require_one(labels, LABEL_COLUMNS)


def is_group_column(name: str, group_column: str | None) -> bool:
    """Whether a column gives groups. `group_column` is the setting: a name, "none", or `None` for the usual names."""
    key = column_key(name)
    if group_column is None:
        return bool(_GROUP_COLUMN.fullmatch(key))
    return key != "none" and key == column_key(group_column)


def may_be_label(name: str) -> bool:
    """Whether a group's column may hold the classes, as `lesion` may, but not `lesion_id` or `patient`."""
    return column_key(name).removesuffix("s") in ("lesion", "subject", "case")


def is_pixel_header(cells: list[str]) -> bool:
    return len(cells) >= _MIN_PIXELS and len(pixel_columns(cells)) >= _MIN_PIXELS


def pixel_columns(header: list[str]) -> list[int]:
    """Return the pixel columns' indices in the order of their numbers, so pixel2 comes before pixel10."""
    columns = [column for column, name in enumerate(header) if _PIXEL_COLUMN.fullmatch(column_key(name))]
    return sorted(columns, key=lambda column: [*map(int, re.findall(r"\d+", header[column]))])
