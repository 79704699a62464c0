"""TIFF files with pages, bands, signs or floats, of which OpenCV and Pillow would keep only a part."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.limits import PILLOW_MAX_PIXELS, check_pixels

SUFFIXES = (".tif", ".tiff")
_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PLAIN_SAMPLES = {1: 1, 2: 3}  # The samples per pixel of grey and of RGB, by their photometric tags.
_ALPHAS = ((1,), (2,))
_ORIENTATION_TAG = 274


def is_tiff(content: bytes) -> bool:
    return content.startswith(_STARTS)


def decode_bands(content: bytes, origin: str) -> np.ndarray | None:
    """Return `[H, W, pages * bands]` as stored, or `None` if it has a palette, transparency or a rotation."""
    with _opened(io.BytesIO(content), origin) as file:
        first = file.pages.first
        size = first.imagelength, first.imagewidth
        # Smaller ones are previews, or the levels of a pyramid.
        stacks = [series for series in file.series if (series.keyframe.imagelength, series.keyframe.imagewidth) == size]
        check_pixels(origin, size, sum(series.size for series in stacks) // (size[0] * size[1]))
        if _needs_rendering(first):
            if len(stacks) > 1 or stacks[0].size > first.size:
                raise BrokenImageError(
                    f"{origin} has several pages with a palette, transparency or a turn. Save them as grey or RGB."
                )
            return None
        image = np.concatenate([_channels_last(series.asarray(), series.axes, size) for series in stacks], axis=2)
    if image.dtype.kind not in "iuf":
        raise BrokenImageError(f"{origin} holds {image.dtype}, but must hold whole or real numbers.")
    return image


def read_size(path: Path) -> tuple[int, int]:
    with _opened(path, str(path)) as file:
        return file.pages.first.imagelength, file.pages.first.imagewidth


@contextmanager
def _opened(source: Path | io.BytesIO, origin: str) -> Iterator[Any]:
    import tifffile  # It is slow to import.

    try:
        with tifffile.TiffFile(source) as file:
            yield file
    except (BrokenImageError, MemoryError):
        raise
    except Exception as error:  # Each codec has its own errors.
        raise BrokenImageError(f"Could not decode {origin} ({error!r:.200}). It must be a whole TIFF file.") from error


def _needs_rendering(page: Any) -> bool:
    """Whether the stored values are not the image, as with a palette, transparency or a rotation."""
    samples = _PLAIN_SAMPLES.get(page.photometric)
    has_alpha = page.extrasamples in _ALPHAS and page.samplesperpixel - 1 == samples and page.dtype.kind == "u"
    if samples is None or page.bitspersample < 8 or page.tags.valueof(_ORIENTATION_TAG, 1) != 1:
        return True
    return has_alpha and (page.imagelength * page.imagewidth > PILLOW_MAX_PIXELS or _is_transparency(page))


def _is_transparency(page: Any) -> bool:
    """Writers tag any fourth band as alpha, such as near infrared. True alpha is mostly clear or opaque, or even."""
    band = _channels_last(page.asarray(), page.axes, (page.imagelength, page.imagewidth))[..., -1]
    is_even = band.dtype == np.uint8 and band.min() == band.max()
    return bool(is_even or ((band == 0) | (band == np.iinfo(band.dtype).max)).mean() >= 0.5)


def _channels_last(values: np.ndarray, axes: str, size: tuple[int, int]) -> np.ndarray:
    spatial_axes = [axes.index(axis) for axis in "YX" if axis in axes]
    return np.moveaxis(values, spatial_axes, range(len(spatial_axes))).reshape(*size, -1)
