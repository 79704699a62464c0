"""Deciding which class each value in a data set's masks stands for."""

import re
from collections import Counter
from collections.abc import Callable
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from capsnets.data.files.names import name_key
from capsnets.data.readers.segmentation.smoothing import (
    MIN_EDGE_SHADES,
    WHITE,
    edge_shades,
    has_smoothed_colors,
    has_soft_edges,
    solid_values,
)
from capsnets.utils.text import some_of

IGNORE = 255
"""The class of pixels that do not count."""
_VOC_VOID = 0xE0E0C0  # Pascal VOC outlines its objects in this color.
_MAX_USUAL_CLASSES = 32
_EXAMINED_MASKS = 4
_BACKGROUND = re.compile(
    r"[_\W]*(back ?ground|bg|none|nothing|other|void|unlabell?ed|unknown|clutter|empty|normal)\W*_*"
)


class Encoding(NamedTuple):
    """The class that each value in a data set's masks stands for."""

    classes: tuple[str, ...]
    numbers: tuple[int | None, ...]
    """For each class that no file names, its index among a model's named classes. For others, `None`."""
    class_indices: dict[int, int]
    """Each value's index in `classes`, or `IGNORE`."""
    note: str
    """A sentence that tells the user how the masks are read."""
    has_background: bool = True
    """Whether the first class is a background, which Dice leaves out."""


class MaskSurvey(NamedTuple):
    """What all the masks hold."""

    counts: dict[str, dict[int, int]]
    """For each mask, the number of pixels with each value."""
    read: Callable[[str], np.ndarray]
    """Reads a mask's values `[H, W]` by its name."""
    is_color: bool = False
    has_palette: bool = False


def infer_encoding(folder: object, survey: MaskSurvey, names: tuple[str, ...] | None, ignore: int | None) -> Encoding:
    """Decide from all the masks together whether they are binary, class indices, grey levels or colors.

    Args:
        folder: where the masks are, for messages.
        names: the names of the classes, if a file gives them.
        ignore: the value that the user says does not count, or -1 for none.
    """
    by_mask = survey.counts
    counts: Counter[int] = Counter()
    for mask_counts in by_mask.values():
        counts.update(mask_counts)
    most_varied = max(by_mask, key=lambda name: len(by_mask[name]))

    def first_with(value: int) -> str:
        return next(name for name in by_mask if value in by_mask[name])

    if survey.is_color:
        return _encode_colors(folder, counts, most_varied, survey.read(most_varied), names, ignore)

    is_binary = counts.keys() <= {0, WHITE} and (names is None or len(names) == 2) and ignore not in (0, WHITE)
    values = sorted(counts.keys() - {WHITE if ignore is None else ignore})
    are_indices = survey.has_palette or max(values, default=0) <= max(2 * len(values) + 2, len(names or ()) - 1)
    shades: set[int] = set()
    if len(counts) > 2 and not survey.has_palette and not (names and are_indices):
        for name in nlargest(_EXAMINED_MASKS, by_mask, key=lambda name: len(by_mask[name])):
            shades.update(edge_shades(survey.read(name)))
    if are_indices:  # Many shades fill the range as class indices do, so only those above the usual indices count.
        shades = {value for value in shades if value > _MAX_USUAL_CLASSES}
    is_blurred = len(shades) >= MIN_EDGE_SHADES and solid_values(survey.read(most_varied), 3) == {0, WHITE}
    if is_binary or ((is_blurred or has_soft_edges(counts)) and ignore not in counts):
        classes = _checked_names(folder, names, 2) or ("background", "foreground")
        rule = "0 as {} and 255 as {}" if is_binary else "values below 128 as {} and the rest as {}"
        class_indices = {value: int(value > WHITE // 2) for value in counts}
        return Encoding(
            classes,
            (None, None) if names else (0, 1),
            class_indices,
            f"The masks are read with {rule.format(*classes)}.",
        )

    if jpeg := next((name for name in by_mask if name.lower().endswith((".jpg", ".jpeg"))), None):
        raise ValueError(
            f"The mask {jpeg} in {folder} is a JPEG, which keeps only black and white apart. Save it as PNG."
        )
    if len(values) > IGNORE or (len(values) > _MAX_USUAL_CLASSES and not are_indices) or len(shades) >= MIN_EDGE_SHADES:
        raise _too_many_values(folder, most_varied, len(counts), "value")
    if ignore is None and WHITE in counts:
        never_together = values == [0, 1] and not any(
            {1, WHITE} <= mask_counts.keys() for mask_counts in by_mask.values()
        )
        if never_together or not (are_indices or (names and len(names) in (len(values), len(values) + 1))):
            raise ValueError(
                f"{first_with(WHITE)} in {folder} has the value 255 and {first_with(values[-1])} has {values[-1]}, so "
                "255 may be a class or may mark pixels to ignore. Give --ignore-label 255, or -1 to ignore nothing"
                + (", or save all masks alike if both mean the foreground." if never_together else ".")
            )
        if not are_indices and names and len(names) > len(values):
            values.append(WHITE)
    ignored = sorted(counts.keys() - values)
    if names and values and values[0] >= 0 and values[-1] < len(names):
        values = list(range(len(names)))
    return _encode_in_order(folder, values, names, ignored, is_color=False)


def _encode_colors(
    folder: object,
    counts: Counter[int],
    most_varied: str,
    most_varied_mask: np.ndarray,
    names: tuple[str, ...] | None,
    ignore: int | None,
) -> Encoding:
    """Make each color a class. The background is black or, if there is no black, the commonest color."""
    if ignore not in (None, -1):
        raise ValueError(f"The masks in {folder} are in colour, so they have no value {ignore} to ignore.")
    ignored = [_VOC_VOID] if _VOC_VOID in counts and ignore is None else []
    values = sorted(counts.keys() - ignored)
    if len(values) > IGNORE or has_smoothed_colors(most_varied_mask):
        raise _too_many_values(folder, most_varied, len(values), "colour")
    background = 0 if 0 in counts else max(values, key=counts.__getitem__)
    values.sort(key=lambda value: value != background)
    encoding = _encode_in_order(folder, values, None, ignored, is_color=True)
    if names:
        return encoding._replace(note=f"{encoding.note} The list of classes gives no colours, and is not used.")
    return encoding


def _encode_in_order(
    folder: object, values: list[int], names: tuple[str, ...] | None, ignored: list[int], is_color: bool
) -> Encoding:
    """Make the first of `values` class 0, the second class 1, and so on."""

    def as_text(value: int) -> str:
        return f"#{value:06x}" if is_color else str(value)

    labels = tuple(map(as_text, values))
    classes = _checked_names(folder, names, len(values)) or (
        ("background", "foreground") if values == [0, 1] else labels
    )
    numbers = tuple(None if names or is_color else value for value in values)
    class_indices = {value: index for index, value in enumerate(values)} | dict.fromkeys(ignored, IGNORE)
    if names:
        has_background = len(names) == 2 or bool(_BACKGROUND.fullmatch(name_key(names[0])))
    else:
        has_background = is_color or values[:1] == [0]
    meanings = [label if label == name else f"{label} as {name}" for label, name in zip(labels, classes, strict=True)]
    note = f"The masks' {'colours' if is_color else 'values'} are read as classes: {some_of(meanings, 6)}."
    for value in ignored:
        note += f" {as_text(value)} is ignored."
    return Encoding(classes, numbers, class_indices, note, has_background)


def _checked_names(folder: object, names: tuple[str, ...] | None, count: int) -> tuple[str, ...] | None:
    if names and len(names) != count:
        raise ValueError(
            f"The list of classes in {folder} has {len(names)} names, but the masks have {count} classes. "
            "It needs one name per line for each value from 0, the background's too, and no title."
        )
    return names


def _too_many_values(folder: object, most_varied: str, count: int, kind: str) -> ValueError:
    return ValueError(
        f"The masks in {folder} have {count:,} {kind}s, and {most_varied} has the most. "
        f"Save them as PNG, with one {kind} per class, at most {IGNORE} classes and no smoothing."
    )
