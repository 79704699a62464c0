"""The size, the channels and the range of values that a sample of the training images suggests."""

import math
from collections import Counter
from contextlib import suppress
from statistics import median_high
from typing import NamedTuple

import numpy as np

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.images.arrays import as_exact_bytes
from capsnets.data.images.image_format import FULL_WHITE, ImageFormat, LevelWindow
from capsnets.data.records import Images

_SAMPLED_IMAGES = 64
_VALUES_PER_IMAGE = 2**16
_PERCENTILES = (0.1, 99.9)
_MARGIN = 0.25


class Survey(NamedTuple):
    shapes: list[tuple[int, ...]]
    pixels: list[np.ndarray]
    """Some of each image's pixels, as `[count, channels]`."""

    @property
    def channels(self) -> int:
        """The commonest number of channels. Grey counts as RGB if any image is RGB."""
        counts = [shape[2] for shape in self.shapes]
        return Counter(3 if count == 1 and 3 in counts else count for count in counts).most_common(1)[0][0]

    @property
    def median_size(self) -> tuple[int, int]:
        """The median height and the median width."""
        height, width = (median_high(shape[axis] for shape in self.shapes) for axis in (0, 1))
        return height, width

    def size(self, max_side: int) -> tuple[int, int]:
        """Return the median height and width, scaled down to at most `max_side`."""
        height, width = self.median_size
        scale = min(1, max_side / max(height, width))
        return max(1, round(height * scale)), max(1, round(width * scale))


def survey(images: Images) -> Survey:
    """Decode an even sample of the images, and keep their shapes and some of their pixels."""
    sample = Survey([], [])
    generator = np.random.RandomState(0)  # NumPy promises never to change this stream.
    for index in range(0, len(images), math.ceil(len(images) / _SAMPLED_IMAGES)):
        with suppress(BrokenImageError, OSError):  # Loading reports all the broken images later.
            image = images[index]
            pixels = image.reshape(-1, image.shape[2])
            max_pixels = math.ceil(_VALUES_PER_IMAGE / image.shape[2])
            sample.shapes.append(image.shape)
            sample.pixels.append(
                pixels if len(pixels) <= max_pixels else pixels[generator.randint(len(pixels), size=max_pixels)]
            )
    if not sample.shapes:
        images[0]  # No image could be read, so this raises the reason.
    return sample


def choose_levels(sample: Survey, requested: LevelWindow | None, inherited: LevelWindow | None) -> dict[str, object]:
    """Return the `window`, `white` and `deep` of an `ImageFormat`, as keyword arguments.

    Args:
        requested: the user's window.
        inherited: the window of the weights that are fine-tuned. It is kept if these images suit it.
    """
    dtypes = {pixels.dtype for pixels in sample.pixels}
    has_bytes = np.dtype(np.uint8) in dtypes
    if requested or (inherited and _suits_window(sample, inherited, has_bytes)):
        return {"window": requested or inherited, "deep": not has_bytes}
    if has_bytes and np.dtype(np.uint16) in dtypes:  # A viewer shows images of both depths alike.
        deeper = np.concatenate([pixels.ravel() for pixels in sample.pixels if pixels.dtype == np.uint16])
        brightest = np.percentile(deeper, _PERCENTILES[1], method="nearest")
        return {"white": next(white for white in (255, 1023, 4095, 16383, FULL_WHITE) if brightest <= white)}
    if all(map(_has_a_usual_range, sample.pixels)):
        return {"deep": any(as_exact_bytes(pixels) is None for pixels in sample.pixels)}
    return {"window": _fit_window(sample), "deep": True}


def describe_levels(image_format: ImageFormat) -> list[str]:
    """Return notes that tell the user which values are read as black and white, unless that is obvious."""
    if image_format.window:
        lows, highs = zip(*image_format.window, strict=True)
        each = ", each channel within its own range" if len(lows) > 1 else ""
        return [f"Values from {min(lows):g} to {max(highs):g} are used{each}, and others clipped; --window sets them."]
    if image_format.white != FULL_WHITE:
        white = image_format.white
        return [f"The 16-bit images seem to fill {white.bit_length()} bits, so {white:,} is read as white."]
    return []


def _has_a_usual_range(pixels: np.ndarray) -> bool:
    """Whether these are floats from 0 to 1, or integers up to 255 in a dtype that no scanner writes."""
    if pixels.dtype in (np.int8, np.int16, np.uint16):
        return False
    top = 1 if pixels.dtype.kind in "bf" else 255
    return not ((pixels < -top / 510).any() or (pixels > top + top / 510).any())


def _suits_window(sample: Survey, window: LevelWindow, has_bytes: bool) -> bool:
    if len(window) not in (1, sample.channels):
        return False
    low, high = np.array(window).T
    if has_bytes and (len(window) > 1 or not 0 <= low[0] < high[0] <= 255):
        return False
    values = _all_pixels(sample)
    return bool(((low < values) & (values < high)).mean() > 0.1)


def _all_pixels(sample: Survey) -> np.ndarray:
    """Return the sampled pixels that are finite, as float64 `[count, channels]`."""
    channels = sample.channels
    fitting = [pixels for pixels in sample.pixels if pixels.shape[1] in (1, channels)]
    values = np.concatenate([np.broadcast_to(pixels, (len(pixels), channels)) for pixels in fitting], dtype=np.float64)
    return values[np.isfinite(values).all(1)]


def _fit_window(sample: Survey) -> LevelWindow:
    """Return each channel's range without its outliers, and with a margin for the images that were not sampled."""
    values = _all_pixels(sample)
    if not len(values):
        raise ValueError("The images hold no finite numbers.")
    low, high = np.percentile(values, _PERCENTILES, axis=0, method="nearest")
    lowest = values.min(0)
    highest = values.max(0)
    low, high = np.where(high > low, (low, high), (lowest, highest))  # In sparse images the outliers are the signal.
    margin = _MARGIN * np.where(high > low, high - low, np.maximum(abs(low), 1))
    low = np.maximum(low - margin, np.where(lowest >= 0, 0, -np.inf))
    return tuple(zip(low.tolist(), (high + margin).tolist(), strict=True))
