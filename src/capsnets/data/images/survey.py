"""The size, the channels and the range of values that a sample of the training images suggests."""

import math
from collections import Counter
from contextlib import suppress
from statistics import median_high
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.images.image_format import FULL_WHITE, ImageFormat, Window
from capsnets.data.records import Images
from capsnets.data.splitting.samples import as_exact_bytes

_IMAGES, _VALUES_PER_IMAGE = 64, 2**16
_PERCENTILES, _MARGIN = (0.1, 99.9), 0.25


class Survey(NamedTuple):
    shapes: list[tuple[int, ...]]
    pixels: list[np.ndarray]
    """Some of each image's, as `[count, channels]`."""

    @property
    def channels(self) -> int:
        """The commonest number. Grey counts as RGB if any image is."""
        counts = [shape[2] for shape in self.shapes]
        return Counter(3 if count == 1 and 3 in counts else count for count in counts).most_common(1)[0][0]

    def size(self, max_side: int) -> tuple[int, int]:
        """The median height and width, scaled down to at most `max_side`."""
        height, width = (median_high(shape[axis] for shape in self.shapes) for axis in (0, 1))
        scale = min(1, max_side / max(height, width))
        return max(1, round(height * scale)), max(1, round(width * scale))


def survey(images: Images) -> Survey:
    found, generator = Survey([], []), np.random.RandomState(0)  # NumPy promises never to change this stream
    for index in range(0, len(images), math.ceil(len(images) / _IMAGES)):
        with suppress(BrokenImageError, OSError):  # loading them names all the broken ones
            image = images[index]
            pixels, most = image.reshape(-1, image.shape[2]), math.ceil(_VALUES_PER_IMAGE / image.shape[2])
            found.shapes.append(image.shape)
            found.pixels.append(pixels if len(pixels) <= most else pixels[generator.randint(len(pixels), size=most)])
    if not found.shapes:
        images[0]  # raises the reason
    return found


def choose_levels(found: Survey, wanted: Window | None, inherited: Window | None) -> dict[str, object]:
    """The `window`, `white` and `deep` of an `ImageFormat`.

    Args:
        wanted: the user's window.
        inherited: that of the weights which are fine-tuned. It is kept if these images suit it.
    """
    dtypes = {pixels.dtype for pixels in found.pixels}
    has_bytes = np.dtype(np.uint8) in dtypes
    if wanted or (inherited and _suits(found, inherited, has_bytes)):
        return {"window": wanted or inherited, "deep": not has_bytes}
    if has_bytes and np.dtype(np.uint16) in dtypes:  # pictures of two depths, which a viewer shows alike
        deeper = np.concatenate([pixels.ravel() for pixels in found.pixels if pixels.dtype == np.uint16])
        brightest = np.percentile(deeper, _PERCENTILES[1], method="nearest")
        return {"white": next(white for white in (255, 1023, 4095, 16383, FULL_WHITE) if brightest <= white)}
    if all(map(_has_a_usual_range, found.pixels)):
        return {"deep": any(as_exact_bytes(pixels) is None for pixels in found.pixels)}
    return {"window": _fit_window(found), "deep": True}


def describe_levels(image_format: ImageFormat) -> list[str]:
    if image_format.window:
        lows, highs = zip(*image_format.window, strict=True)
        each = ", each channel within its own range" if len(lows) > 1 else ""
        return [f"Values from {min(lows):g} to {max(highs):g} are used{each}, and others clipped; --window sets them."]
    if image_format.white != FULL_WHITE:
        white = image_format.white
        return [f"The 16-bit images seem to fill {white.bit_length()} bits, so {white:,} is read as white."]
    return []


def _has_a_usual_range(pixels: np.ndarray) -> bool:
    """Floats from 0 to 1, or whole numbers up to 255 in a dtype that no scanner or camera writes."""
    if pixels.dtype in (np.int8, np.int16, np.uint16):
        return False
    top = 1 if pixels.dtype.kind in "bf" else 255
    return not ((pixels < -top / 510).any() or (pixels > top + top / 510).any())


def _suits(found: Survey, window: Window, has_bytes: bool) -> bool:
    if len(window) not in (1, found.channels):
        return False
    low, high = np.array(window).T
    if has_bytes and (len(window) > 1 or not 0 <= low[0] < high[0] <= 255):
        return False
    values = _all_pixels(found)
    return bool(((low < values) & (values < high)).mean() > 0.1)


def _all_pixels(found: Survey) -> np.ndarray:
    """Finite float64 `[count, channels]`."""
    channels = found.channels
    fitting = [own for own in found.pixels if own.shape[1] in (1, channels)]
    values = np.concatenate([np.broadcast_to(own, (len(own), channels)) for own in fitting], dtype=np.float64)
    return values[np.isfinite(values).all(1)]


def _fit_window(found: Survey) -> Window:
    """Each channel's range without its strays, and with a margin for the images that were not sampled."""
    values = _all_pixels(found)
    if not len(values):
        raise ValueError("The images hold no finite numbers.")
    low, high = np.percentile(values, _PERCENTILES, axis=0, method="nearest")
    lowest, highest = values.min(0), values.max(0)
    low, high = np.where(high > low, (low, high), (lowest, highest))  # in sparse images the strays are the signal
    margin = _MARGIN * np.where(high > low, high - low, np.maximum(abs(low), 1))
    low = np.maximum(low - margin, np.where(lowest >= 0, 0, -np.inf))
    return tuple(zip(low.tolist(), (high + margin).tolist(), strict=True))
