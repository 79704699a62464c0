"""From a mask's file to its values."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from capsnets.data.images import medical

_GREY_STEP = 0x010101


class MaskFile(NamedTuple):
    values: np.ndarray
    """`[H, W]`: grey levels, palette indices, or colours as `0xRRGGBB`."""
    is_color: bool = False
    palette: np.ndarray | None = None
    """The color of each index, as `0xRRGGBB`."""

    def colors(self) -> np.ndarray:
        if self.is_color:
            return self.values
        return self.values.astype(np.int32) * _GREY_STEP if self.palette is None else self.palette[self.values]


def read_mask(path: Path) -> MaskFile:
    if medical.is_medical(path.name):
        return MaskFile(_whole_numbers(medical.read_slice(path)[..., 0], f"The mask {path}"))
    try:
        with Image.open(path) as file:
            if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
                raise ValueError(f"The mask {path} has several pages. Save it as one, with a value for each class.")
            return as_mask(file, f"The mask {path}")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Could not decode the mask {path} ({error}).") from error


def as_mask(image: Image.Image, origin: str) -> MaskFile:
    """Read an image's values, upright and with transparent parts black. A grey palette gives its greys."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "P":
        entries = np.reshape(image.getpalette() or [], (-1, 3)).astype(np.int32)
        palette = np.zeros(256, np.int32)
        palette[: len(entries)] = _packed(entries)
        if (palette % _GREY_STEP).any():
            return MaskFile(np.asarray(image), palette=palette)
    if image.mode == "F":
        return MaskFile(_whole_numbers(np.asarray(image), origin))
    if image.mode in ("1", "P", "L") or image.mode.startswith("I"):
        return MaskFile(np.asarray(image.convert("L") if image.mode in ("1", "P") else image))
    pixels = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")))[..., :3]
    return MaskFile(_packed(pixels), is_color=True) if (pixels != pixels[..., :1]).any() else MaskFile(pixels[..., 0])


def count_values(values: np.ndarray) -> dict[int, int]:
    """Return the number of pixels with each value that occurs in an integer mask `[H, W]`."""
    if values.dtype != np.uint8:
        distinct, counts = np.unique(values, return_counts=True)
        return dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    return {value: count for value, count in enumerate(Image.fromarray(values).histogram()) if count}


def _whole_numbers(values: np.ndarray, origin: str) -> np.ndarray:
    if (values != np.rint(values)).any():
        raise ValueError(f"{origin} holds fractions. Save it with whole numbers, and without smoothing.")
    return values if values.dtype == np.uint8 else values.astype(np.int32)


def _packed(colors: np.ndarray) -> np.ndarray:
    """Pack RGB `[..., 3]` into `0xRRGGBB`."""
    return colors.astype(np.int32) @ np.array([2**16, 2**8, 1], np.int32)
