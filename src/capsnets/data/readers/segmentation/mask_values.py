"""What the values in a data set's masks mean."""

import re
from collections import Counter
from collections.abc import Callable
from heapq import nlargest
from typing import NamedTuple

import cv2
import numpy as np

from capsnets.data.files.names import name_key
from capsnets.data.readers.segmentation.mask_files import count_values
from capsnets.utils.text import some_of

IGNORE = 255
"""The class of pixels that do not count."""
_WHITE, _VOC_VOID = 255, 0xE0E0C0
_FEW_VALUES, _FEW_THIN_COLOURS, _MIN_SHADES, _EXAMINED_MASKS = 32, 3, 2, 4
_BACKGROUND = re.compile(
    r"[_\W]*(back ?ground|bg|none|nothing|other|void|unlabell?ed|unknown|clutter|empty|normal)\W*_*"
)


class Encoding(NamedTuple):
    """How a data set's masks give classes."""

    classes: tuple[str, ...]
    numbers: tuple[int | None, ...]
    """For each class that no file names, the place that it would have among a model's named ones."""
    places: dict[int, int]
    """Each value's class, or `IGNORE`."""
    note: str
    has_background: bool = True
    """Whether the first class is what is left over, and so counts for less than the others."""


class MaskSurvey(NamedTuple):
    """What all the masks hold."""

    found: dict[str, dict[int, int]]
    """Each file's values and their counts."""
    read: Callable[[str], np.ndarray]
    """From a file to its values."""
    is_coloured: bool = False
    has_palette: bool = False


def interpret(folder: object, survey: MaskSurvey, names: tuple[str, ...] | None, ignore: int | None) -> Encoding:
    """Decide from all the masks together.

    Args:
        names: of the classes, if a file gives them.
        ignore: the value that the user says does not count, or -1 for none.
    """
    found, counts = survey.found, Counter[int]()
    for own in found.values():
        counts.update(own)
    busiest = max(found, key=lambda name: len(found[name]))

    def first_with(value: int) -> str:
        return next(name for name, own in found.items() if value in own)

    if survey.is_coloured:
        return _by_colour(folder, counts, busiest, survey.read(busiest), names, ignore)

    is_binary = counts.keys() <= {0, _WHITE} and (names is None or len(names) == 2) and ignore not in (0, _WHITE)
    values = sorted(counts.keys() - {_WHITE if ignore is None else ignore})
    are_indices = survey.has_palette or max(values, default=0) <= max(2 * len(values) + 2, len(names or ()) - 1)
    # Many shades fill the range as indices do, so only those far above the usual indices are looked at.
    may_be_smoothed = len(counts) > 2 and not survey.has_palette and not (names and are_indices)
    examined = nlargest(_EXAMINED_MASKS, found, key=lambda name: len(found[name])) if may_be_smoothed else []
    shades = sorted({value for name in examined for value in _edge_shades(survey.read(name))})
    shades = [value for value in shades if value > _FEW_VALUES] if are_indices else shades
    is_blurred = len(shades) >= _MIN_SHADES and _solid_values(survey.read(busiest), 3) == {0, _WHITE}
    if is_binary or ((is_blurred or _has_soft_edges(counts)) and ignore not in counts):
        classes = _named(folder, names, 2) or ("background", "foreground")
        how = "0 as {} and 255 as {}" if is_binary else "values below 128 as {} and the rest as {}"
        places = {value: int(value > _WHITE // 2) for value in counts}
        return Encoding(
            classes, (None, None) if names else (0, 1), places, f"The masks are read with {how.format(*classes)}."
        )

    if lossy := next((name for name in found if name.lower().endswith((".jpg", ".jpeg"))), None):
        raise ValueError(
            f"The mask {lossy} in {folder} is a JPEG, which keeps only black and white apart. Save it as PNG."
        )
    if len(values) > IGNORE or (len(values) > _FEW_VALUES and not are_indices) or len(shades) >= _MIN_SHADES:
        raise _smoothed(folder, busiest, len(counts), "value")
    if ignore is None and _WHITE in counts:
        apart = values == [0, 1] and not any({1, _WHITE} <= own.keys() for own in found.values())
        if apart or not (are_indices or (names and len(names) in (len(values), len(values) + 1))):
            raise ValueError(
                f"{first_with(_WHITE)} in {folder} has the value 255 and {first_with(values[-1])} has {values[-1]}, so "
                "255 may be a class or may mark pixels to ignore. Give --ignore-label 255, or -1 to ignore nothing"
                + (", or save all masks alike if both mean the foreground." if apart else ".")
            )
        if not are_indices and names and len(names) > len(values):
            values.append(_WHITE)
    ignored = sorted(counts.keys() - values)
    if names and values and values[0] >= 0 and values[-1] < len(names):
        values = list(range(len(names)))
    return _in_order(folder, values, list(map(str, values)), names, ignored, "values")


def _by_colour(
    folder: object,
    counts: Counter[int],
    busiest: str,
    colours: np.ndarray,
    names: tuple[str, ...] | None,
    ignore: int | None,
) -> Encoding:
    """The background is black or, without any, the commonest colour."""
    if ignore not in (None, -1):
        raise ValueError(f"The masks in {folder} are in colour, so they have no value {ignore} to ignore.")
    ignored = [_VOC_VOID] * (_VOC_VOID in counts and ignore is None)
    values = sorted(counts.keys() - ignored)
    thin = count_values(colours).keys() - _solid_values(colours, 2)
    is_smoothed = len(thin) > _FEW_THIN_COLOURS or len(_edge_shades(colours)) >= _MIN_SHADES
    if len(values) > IGNORE or is_smoothed:
        raise _smoothed(folder, busiest, len(values), "colour")
    background = 0 if 0 in counts else max(values, key=counts.__getitem__)
    values.sort(key=lambda value: value != background)
    encoding = _in_order(folder, values, [f"#{value:06x}" for value in values], None, ignored, "colours")
    unused = " The list of classes gives no colours, and is not used." * bool(names)
    return encoding._replace(note=encoding.note + unused)


def _in_order(
    folder: object, values: list[int], labels: list[str], names: tuple[str, ...] | None, ignored: list[int], kind: str
) -> Encoding:
    is_plain = not names and values == [0, 1]
    classes = _named(folder, names, len(values)) or (("background", "foreground") if is_plain else tuple(labels))
    numbers = tuple(None if names or kind == "colours" else value for value in values)
    places = {value: place for place, value in enumerate(values)} | dict.fromkeys(ignored, IGNORE)
    meaning = some_of(
        (label if label == name else f"{label} as {name}" for label, name in zip(labels, classes, strict=True)), 6
    )
    skipped = "".join(f" {f'#{value:06x}' if kind == 'colours' else value} is ignored." for value in ignored)
    if names:
        has_background = len(names) == 2 or bool(_BACKGROUND.fullmatch(name_key(names[0])))
    else:
        has_background = kind == "colours" or values[:1] == [0]
    note = f"The masks' {kind} are read as classes: {meaning}.{skipped}"
    return Encoding(classes, numbers, places, note, has_background)


def _named(folder: object, names: tuple[str, ...] | None, count: int) -> tuple[str, ...] | None:
    if names and len(names) != count:
        raise ValueError(
            f"The list of classes in {folder} has {len(names)} names, but the masks have {count} classes. "
            "It needs one name per line for each value from 0, the background's too, and no title."
        )
    return names


def _has_soft_edges(counts: Counter[int]) -> bool:
    """Black and white that JPEG or smoothing has blurred: several values close to white, and no class between."""
    between = np.array([counts[value] for value in range(32, 224)])
    has_peak = np.convolve(between, np.ones(17)).max() > max(0.5 * between.sum(), 0.001 * counts.total())
    near_white = sum(240 <= value < _WHITE for value in counts)
    return max(counts) <= _WHITE and near_white >= 2 and between.sum() < 0.1 * counts.total() and not has_peak


def _solid_values(mask: np.ndarray, side: int) -> set[int]:
    """The values that fill a square of this side somewhere."""
    values, window = mask.astype(np.float32), np.ones((side, side), np.uint8)
    is_solid = cv2.erode(values, window) == cv2.dilate(values, window)
    return set(np.unique(mask[1:-1, 1:-1][is_solid[1:-1, 1:-1]]).tolist())


def _edge_shades(mask: np.ndarray) -> list[int]:
    """The values that nearly always lie between a lower and a higher one, as those that smoothing makes do."""
    values, window = mask.astype(np.float32), np.ones((3, 3), np.uint8)
    is_between = (cv2.erode(values, window) < values) & (values < cv2.dilate(values, window))
    everywhere, between = count_values(mask), count_values(mask[is_between].astype(np.int64))
    return [value for value, count in between.items() if count >= 0.9 * everywhere[value]]


def _smoothed(folder: object, name: str, count: int, kind: str) -> ValueError:
    return ValueError(
        f"The masks in {folder} have {count:,} {kind}s, and {name} has the most. "
        f"Save them as PNG, with one {kind} per class, at most {IGNORE} classes and no smoothing."
    )
