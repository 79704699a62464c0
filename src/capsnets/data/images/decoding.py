"""From an image's file to its pixels, with all their bits and bands."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin

from capsnets.data.files.bad_files import BrokenImageError
from capsnets.data.images import medical, tiff
from capsnets.data.limits import PILLOW_MAX_PIXELS

_JPEG_START = b"\xff\xd8"
_PNG_START = b"\x89PNG"
_PNG_DEPTH_AT = 24
# Cameras often leave a few extraneous bytes, which are not damage.
_JPEG_DAMAGE = re.compile(r"Corrupt JPEG data: (?!\d{1,2} extraneous)")
_PILLOW_ERRORS = (OSError, SyntaxError, Image.DecompressionBombError)


class Header(NamedTuple):
    size: tuple[int, int]
    """The height and width that decoding would give."""
    is_rotated: bool = False
    """Whether EXIF data turns or mirrors the stored pixels."""


def decode_image(content: bytes, origin: str) -> np.ndarray:
    """Decode a file's bytes to `[H, W, channels]`: grey, RGB, or a TIFF's pages and bands.

    The image is turned upright, and its transparent parts become white. `origin` names it in errors.
    """
    if content.startswith(_JPEG_START):
        image = _decode_jpeg(content, origin)
    elif tiff.is_tiff(content):
        image = tiff.decode_bands(content, origin)
    else:
        image = None
    return _decode_picture(content, origin) if image is None else image


def read_header(path: Path) -> Header:
    """Read an image's size and rotation without decoding its pixels."""
    if medical.is_medical(path.name):
        return Header(medical.read_size(path))
    try:
        with Image.open(path) as image:
            orientation = _orientation(image)
            # Pillow gives a TIFF's size upright already.
            is_sideways = orientation in (5, 6, 7, 8) and image.format != "TIFF"
            return Header(image.size if is_sideways else (image.height, image.width), orientation in range(2, 9))
    except _PILLOW_ERRORS as error:
        if path.suffix.lower() in tiff.SUFFIXES:  # Pillow opens few that have many bands
            return Header(tiff.read_size(path))
        raise OSError(f"Could not decode {path} ({error}).") from error


def on_white(image: Image.Image) -> np.ndarray:
    """Return the image upright and with its transparent parts white, as uint8 `[H, W, 3]`."""
    layers = ImageOps.exif_transpose(image).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", layers.size, "white"), layers).convert("RGB"))


def _orientation(image: Image.Image) -> int:
    # The base class's method, since PNG's decodes the image in case more metadata follows it.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _decode_jpeg(content: bytes, origin: str) -> np.ndarray | None:
    """Return a usual JPEG, or `None` for one that needs OpenCV.

    Only this decoder tells when a file is damaged inside.
    """
    try:
        height, width, color_space, _ = simplejpeg.decode_jpeg_header(content)
        if height * width > PILLOW_MAX_PIXELS:  # Pillow does not read the EXIF data of larger images.
            return None
        image = simplejpeg.decode_jpeg(content, "GRAY" if color_space == "Gray" else "RGB")
        is_upright = b"Exif\0\0" not in content or _orientation(Image.open(io.BytesIO(content))) == 1
    except (ValueError, KeyError, *_PILLOW_ERRORS) as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise BrokenImageError(f"{origin} is damaged inside ({error}).") from error
        return None
    return image if is_upright and color_space not in ("CMYK", "YCCK") else None


def _decode_picture(content: bytes, origin: str) -> np.ndarray:
    """Decode an image as a viewer shows it: upright, grey or RGB, and with transparent parts white."""
    header = None if content.startswith(_JPEG_START) else _open_header(content, origin)
    may_be_transparent = header is not None and header.has_transparency_data
    if header is not None and may_be_transparent and header.width * header.height > PILLOW_MAX_PIXELS:
        raise _too_large(origin)
    encoded = np.frombuffer(content, np.uint8)
    try:
        image = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:  # The file is empty, or its header is past OpenCV's limits.
        image = None
    if image is None:
        raise BrokenImageError(
            f"Could not decode {origin}. It must be a whole PNG, JPEG, BMP, TIFF, WebP or GIF image "
            "of at most a gigapixel."
        )
    if header is not None and may_be_transparent:
        if header.format == "PNG" and image.ndim == 2 and "transparency" in header.info:
            return _whiten_level(image, header.info["transparency"], content[_PNG_DEPTH_AT])[..., None]
        # OpenCV gives alpha only without EXIF rotation, and for TIFF premultiplied.
        layered: Any = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
        if layered.shape[2:] != (4,) or (~layered[..., 3]).any():
            try:
                return on_white(header)
            except _PILLOW_ERRORS as error:
                raise BrokenImageError(f"Could not decode {origin}, which has transparent parts ({error}).") from error
    return image[..., None] if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def _open_header(content: bytes, origin: str) -> ImageFile.ImageFile | None:
    try:
        is_png = content.startswith(_PNG_START)  # Unlike Image.open, PngImageFile has no limit on the size.
        return PngImagePlugin.PngImageFile(io.BytesIO(content)) if is_png else Image.open(io.BytesIO(content))
    except Image.DecompressionBombError:
        raise _too_large(origin) from None
    except (OSError, SyntaxError, ValueError):
        return None


def _too_large(origin: str) -> BrokenImageError:
    return BrokenImageError(
        f"{origin} has more than {PILLOW_MAX_PIXELS // 10**6} million pixels, "
        "which only a JPEG, or a PNG or TIFF without transparency, may have."
    )


def _whiten_level(image: np.ndarray, level: int, depth: int) -> np.ndarray:
    """Whiten a grey PNG's transparent level. With 2 or 4 bits, Pillow scales it only from version 13."""
    if depth in (2, 4) and level < 2**depth:
        level *= 255 // (2**depth - 1)
    return np.where(image == level, np.iinfo(image.dtype).max, image)


def read_image(path: Path) -> np.ndarray:
    """Decode a file as `decode_image` does. It may also be a DICOM or NIfTI slice."""
    return medical.read_slice(path) if medical.is_medical(path.name) else decode_image(path.read_bytes(), str(path))
