"""What the values in a data set's masks mean."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from capsnets.data.listing import some_of

IGNORE = 255
"""The class of pixels that do not count."""
_WHITE, _GREY_STEP, _VOC_VOID = 255, 0x010101, 0xE0E0C0
_FEW_VALUES, _FEW_THIN_COLOURS = 32, 3


class MaskFile(NamedTuple):
    values: np.ndarray
    """`[H, W]`: grey levels, palette indices, or colours as `0xRRGGBB`."""
    is_coloured: bool = False
    palette: np.ndarray | None = None
    """Each index's colour."""

    def colours(self) -> np.ndarray:
        if self.is_coloured:
            return self.values
        return self.values.astype(np.int32) * _GREY_STEP if self.palette is None else self.palette[self.values]


def read_mask(path: Path) -> MaskFile:
    """Upright, and on black. A palette of greys is read as those greys."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Could not decode the mask {path} ({error}).") from error
    if image.mode == "P":
        entries, palette = np.reshape(image.getpalette() or [], (-1, 3)).astype(np.int32), np.zeros(256, np.int32)
        palette[: len(entries)] = _packed(entries)
        if (palette % _GREY_STEP).any():
            return MaskFile(np.asarray(image), palette=palette)
    if image.mode == "F":
        raise ValueError(f"The mask {path} holds floating-point values. Save it with whole numbers.")
    if image.mode in ("1", "P", "L") or image.mode.startswith("I"):
        return MaskFile(np.asarray(image.convert("L") if image.mode in ("1", "P") else image))
    pixels = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")))[..., :3]
    return MaskFile(_packed(pixels), True) if (pixels != pixels[..., :1]).any() else MaskFile(pixels[..., 0])


def count_values(values: np.ndarray) -> dict[int, int]:
    if values.dtype != np.uint8:
        return dict(zip(*(column.tolist() for column in np.unique(values, return_counts=True)), strict=True))
    return {value: count for value, count in enumerate(Image.fromarray(values).histogram()) if count}


class Encoding(NamedTuple):
    """How a data set's masks give classes."""

    classes: tuple[str, ...]
    numbers: tuple[int | None, ...]
    """For each class that no file names, the place that it would have among a model's named ones."""
    places: dict[int, int]
    """Each value's class, or `IGNORE`."""
    note: str


class Survey(NamedTuple):
    """What all the masks hold."""

    found: dict[str, dict[int, int]]
    """Each file's values and their counts."""
    is_coloured: bool
    has_palette: bool


def interpret(folder: Path, survey: Survey, names: tuple[str, ...] | None, ignore: int | None) -> Encoding:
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
        return _by_colour(folder, counts, busiest, names, ignore)

    is_binary = counts.keys() <= {0, _WHITE} and (names is None or len(names) == 2) and ignore not in (0, _WHITE)
    if is_binary or (_has_soft_edges(counts) and ignore not in counts):
        classes = _named(folder, names, 2) or ("background", "foreground")
        how = "0 as {} and 255 as {}" if is_binary else "values below 128 as {} and the rest as {}"
        places = {value: int(value > _WHITE // 2) for value in counts}
        return Encoding(
            classes, (None, None) if names else (0, 1), places, f"The masks are read with {how.format(*classes)}."
        )

    values = sorted(counts.keys() - {_WHITE if ignore is None else ignore})
    are_indices = survey.has_palette or max(values, default=0) <= max(2 * len(values) + 2, len(names or ()) - 1)
    if lossy := next((name for name in found if name.lower().endswith((".jpg", ".jpeg"))), None):
        raise ValueError(
            f"The mask {folder / lossy} is a JPEG, which keeps only black and white apart. Save it as PNG."
        )
    if len(values) > IGNORE or (len(values) > _FEW_VALUES and not are_indices):
        raise ValueError(
            f"The masks in {folder} have {len(counts):,} values, and {busiest} has the most. "
            f"Save them as PNG, with one value per class, at most {IGNORE} classes and no smoothing."
        )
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
    folder: Path, counts: Counter[int], busiest: str, names: tuple[str, ...] | None, ignore: int | None
) -> Encoding:
    """The background is black or, without any, the commonest colour."""
    if ignore not in (None, -1):
        raise ValueError(f"The masks in {folder} are in colour, so they have no value {ignore} to ignore.")
    ignored = [_VOC_VOID] * (_VOC_VOID in counts and ignore is None)
    values = sorted(counts.keys() - ignored)
    colours = read_mask(folder / busiest).colours()
    corner = colours[1:, 1:]
    solid = corner[(corner == colours[:-1, 1:]) & (corner == colours[1:, :-1]) & (corner == colours[:-1, :-1])]
    if len(values) > IGNORE or len(np.setdiff1d(colours, solid)) > _FEW_THIN_COLOURS:
        raise ValueError(
            f"The masks in {folder} have {len(values):,} colours, and {busiest} has the most. "
            "Save them as PNG, with one colour per class and no smoothing."
        )
    background = 0 if 0 in counts else max(values, key=counts.__getitem__)
    values.sort(key=lambda value: value != background)
    encoding = _in_order(folder, values, [f"#{value:06x}" for value in values], None, ignored, "colours")
    unused = " The list of classes gives no colours, and is not used." * bool(names)
    return encoding._replace(note=f"{encoding.note} The first is the background.{unused}")


def _in_order(
    folder: Path, values: list[int], labels: list[str], names: tuple[str, ...] | None, ignored: list[int], kind: str
) -> Encoding:
    is_plain = not names and values == [0, 1]
    classes = _named(folder, names, len(values)) or (("background", "foreground") if is_plain else tuple(labels))
    numbers = tuple(None if names or kind == "colours" else value for value in values)
    places = {value: place for place, value in enumerate(values)} | dict.fromkeys(ignored, IGNORE)
    meaning = some_of(
        (label if label == name else f"{label} as {name}" for label, name in zip(labels, classes, strict=True)), 6
    )
    skipped = "".join(f" {f'#{value:06x}' if kind == 'colours' else value} is ignored." for value in ignored)
    return Encoding(classes, numbers, places, f"The masks' {kind} are read as classes: {meaning}.{skipped}")


def _named(folder: Path, names: tuple[str, ...] | None, count: int) -> tuple[str, ...] | None:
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


def _packed(colours: np.ndarray) -> np.ndarray:
    return colours.astype(np.int32) @ np.array([2**16, 2**8, 1], np.int32)
