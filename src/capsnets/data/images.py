"""From encoded images to tensors of one size."""

import io
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from capsnets.data.records import Images

LETTERBOX_GREY = 114
FULL_WHITE = 2**16 - 1
_SIZE_SAMPLES = 64
_JPEG_START = b"\xff\xd8"


class BrokenImageError(ValueError):
    """An image that cannot be decoded."""


def read_image(path: Path) -> np.ndarray:
    """`decode_image` of a file."""
    return decode_image(path.read_bytes(), str(path))


def decode_image(content: bytes, origin: str) -> np.ndarray:
    """`[H, W, 1]` or RGB `[H, W, 3]` of 8 or 16 bits, upright and on white. `origin` names it in errors."""
    encoded = np.frombuffer(content, np.uint8)
    try:
        image = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:  # empty, or past OpenCV's limits by its header
        image = None
    if image is None:
        raise BrokenImageError(
            f"Could not decode {origin}. It must be a whole PNG, JPEG, BMP, TIFF, WebP or GIF image "
            "of at most a gigapixel."
        )
    if image.dtype not in (np.uint8, np.uint16):
        raise BrokenImageError(f"{origin} holds {image.dtype}, which has no set white. Save it with 8 or 16 bits.")
    # OpenCV gives alpha only without EXIF rotation, and for TIFF premultiplied. JPEG has none.
    layered: Any = None if content.startswith(_JPEG_START) else cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    if layered is not None and layered.shape[2:] == (4,) and (~layered[..., 3]).any():
        try:
            return on_white(Image.open(io.BytesIO(content)))
        except (OSError, Image.DecompressionBombError) as error:
            raise BrokenImageError(f"Could not decode {origin}, which has transparent parts ({error}).") from error
    return image[..., None] if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width that `read_image` would give, from the header."""
    try:
        with Image.open(path) as image:
            # The base class's method, since PNG's decodes the image in case more metadata follows it.
            is_turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            # Pillow gives a TIFF's size upright already.
            return (image.width, image.height) if is_turned and image.format != "TIFF" else (image.height, image.width)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise OSError(f"Could not decode {path} ({error}).") from error


def on_white(image: Image.Image) -> np.ndarray:
    """Upright uint8 `[H, W, 3]`."""
    layers = ImageOps.exif_transpose(image).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", layers.size, "white"), layers).convert("RGB"))


class Survey(NamedTuple):
    """What a sample of the images suggests."""

    size: tuple[int, int]
    """The median height and width, scaled down to at most `max_side`."""
    channels: int
    white: int
    """In 16-bit images. Cameras often fill only 10, 12 or 14 of the bits, which would come out nearly black."""


def survey(images: Images, max_side: int) -> Survey:
    shapes, brightest = [], []
    for index in range(0, len(images), math.ceil(len(images) / _SIZE_SAMPLES)):
        with suppress(BrokenImageError, OSError):  # loading them names all the broken ones
            shapes.append((image := images[index]).shape)
            brightest += [int(image.max())] if image.dtype == np.uint16 else []
    heights, widths, channels = zip(*shapes or [images[0].shape], strict=True)
    height, width = median_high(heights), median_high(widths)
    scale = min(1, max_side / max(height, width))
    bits = next(bits for bits in range(8, 17, 2) if max(brightest, default=FULL_WHITE) < 2**bits)
    return Survey((max(1, round(height * scale)), max(1, round(width * scale))), max(channels), 2**bits - 1)


def stack_images(
    images: Iterable[np.ndarray], size: tuple[int, int], channels: int | None, white: int, letterbox: bool = False
) -> Tensor:
    """Resize and join images as uint8 `[count, channels, *size]`. Without `channels` they are RGB if any one is.

    Args:
        white: the level of a 16-bit image that becomes 255.
        letterbox: keep each image's proportions, and fill the right or the bottom with grey.
    """
    resized = [
        _padded(as_bytes(_resize(image, _fitted(image.shape[:2], size) if letterbox else size), white), size)
        for image in images
    ]
    given = {image.shape[2] for image in resized}
    channels = channels or max(given)
    check_channels({*given, channels})
    return torch.from_numpy(np.stack([_convert(image, channels) for image in resized])).permute(0, 3, 1, 2)


def letterbox_scales(shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """What letterboxing an image of `shape` multiplies a box's left, top, right and bottom by."""
    height, width = _fitted(shape, size)
    return np.array([width / shape[1], height / shape[0]] * 2)


def _fitted(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[int, int]:
    scale = min(size[0] / shape[0], size[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def _padded(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    margins = ((0, size[0] - image.shape[0]), (0, size[1] - image.shape[1]), (0, 0))
    return np.pad(image, margins, constant_values=LETTERBOX_GREY)


def check_channels(counts: set[int]) -> None:
    if len(counts) > 1 and counts != {1, 3}:
        raise ValueError(
            f"Images of {' and of '.join(map(str, sorted(counts)))} channels do not go together: only grey and RGB "
            "are converted. One image is [H, W] or [H, W, channels] as an array, and [channels, H, W] as a tensor."
        )


def _resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    if image.shape[2] > 4:  # OpenCV's limit for area resampling
        return np.dstack([_resize(plane, size) for plane in np.dsplit(image, image.shape[2])])
    shrinks = image.shape[0] > size[0] or image.shape[1] > size[1]
    resized = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return resized.reshape(*size, -1)


def as_bytes(image: np.ndarray, white: int) -> np.ndarray:
    return image if image.dtype == np.uint8 else np.rint(image.clip(max=white) * (255 / white)).astype(np.uint8)


def _convert(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(image, conversion).reshape(*image.shape[:2], -1)
