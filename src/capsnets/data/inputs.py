"""The images that a user asks about: files, folders and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from capsnets.data.arrays import as_image
from capsnets.data.images import read_image
from capsnets.data.listing import IMAGE_SUFFIXES, list_files

ImageInput = str | os.PathLike[str] | np.ndarray | Tensor
"""Or a Pillow image."""


def expand_inputs(inputs: ImageInput | Iterable[ImageInput]) -> list[Any]:
    """One entry per image, with files as `Path`s. Every path is checked before any is read."""
    is_one = isinstance(inputs, str) or not isinstance(inputs, Iterable) or getattr(inputs, "ndim", 4) < 4
    expanded: list[Any] = []
    for entry in [inputs] if is_one else inputs:  # type: ignore[union-attr]
        expanded += _files_at(Path(entry).expanduser()) if isinstance(entry, str | os.PathLike) else [entry]
    return expanded


def read_input(image: Any) -> np.ndarray:
    """uint8 `[H, W, channels]`."""
    return read_image(image) if isinstance(image, Path) else as_image(image, "An image that is not a path")


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give an image file, or a folder of them.")
    if not path.is_dir():
        return [path]
    if not (names := list_files(path).images):
        raise FileNotFoundError(f"{path} holds no images. Their names must end in {', '.join(IMAGE_SUFFIXES)}.")
    return [path / name for name in names]
