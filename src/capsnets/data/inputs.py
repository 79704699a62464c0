"""The images that a user asks about: files, folders and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from capsnets.data.files import is_visible_file
from capsnets.data.images import decode_image

ImageInput = str | os.PathLike[str] | np.ndarray
_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def expand_inputs(inputs: ImageInput | Iterable[ImageInput]) -> list[Path | np.ndarray]:
    """One entry per image. Every path is checked before any is read."""
    is_one = isinstance(inputs, str) or not isinstance(inputs, Iterable) or getattr(inputs, "ndim", 4) < 4
    expanded: list[Path | np.ndarray] = []
    for entry in [inputs] if is_one else inputs:  # type: ignore[union-attr]
        if isinstance(entry, str | os.PathLike):
            expanded += _files_at(Path(entry).expanduser())
        elif isinstance(entry, np.ndarray):
            expanded.append(entry)
        else:
            raise ValueError(
                f"An image is a path or a uint8 NumPy array, grey or RGB, but got a {type(entry).__name__}."
            )
    return expanded


def read_input(image: Path | np.ndarray) -> np.ndarray:
    """uint8 `[H, W, 1]` or RGB `[H, W, 3]`."""
    if isinstance(image, Path):
        return decode_image(image.read_bytes(), str(image))
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise ValueError(
            f"An image array must be uint8 [H, W], [H, W, 1] or [H, W, 3], but got {image.dtype} {list(image.shape)}."
        )
    return image.reshape(*image.shape[:2], -1)


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give an image file, or a folder of them.")
    if not path.is_dir():
        return [path]
    files = [
        file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES and is_visible_file(file, path)
    ]
    if not files:
        raise FileNotFoundError(f"{path} holds no images. Their names must end in {', '.join(_SUFFIXES)}.")
    return files
