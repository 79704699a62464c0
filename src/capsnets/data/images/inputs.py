"""The images that a user asks about: files, folders and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from capsnets.data.files.listing import IMAGE_SUFFIXES, list_files
from capsnets.data.images.arrays import as_exact_bytes, as_image
from capsnets.data.images.decoding import on_white, read_image

ImageInput = str | os.PathLike[str] | np.ndarray | Tensor
"""A file, a folder, or an image in memory. Pillow images are accepted too."""


def expand_inputs(inputs: ImageInput | Iterable[ImageInput], channels: int) -> list[Any]:
    """Return one entry for each image, with files as `Path`s. Every path is checked before any is read.

    Args:
        inputs: an image, a folder, a batch of images in one array, or several of these.
        channels: the model's channels, which decide whether three axes are one image or a batch of grey ones.
    """
    is_one = isinstance(inputs, str) or not isinstance(inputs, Iterable) or _is_one_array(inputs, channels)
    expanded: list[Any] = []
    entries: Any = [inputs] if is_one else inputs
    for entry in entries:
        expanded += _files_at(Path(entry).expanduser()) if isinstance(entry, str | os.PathLike) else [entry]
    return expanded


def read_input(image: Any, channels: int) -> np.ndarray:
    """Read an entry of `expand_inputs` as `[H, W, its channels]`. A model of 1 or 3 `channels` gets RGBA as RGB."""
    if isinstance(image, Path):
        return read_image(image)
    pixels = as_image(image, describe_input(image))
    in_bytes = as_exact_bytes(pixels) if pixels.shape[2] == 4 and channels in (1, 3) else None
    return pixels if in_bytes is None else on_white(Image.fromarray(in_bytes))


def describe_input(image: Any) -> str:
    """Return what errors call an entry of `expand_inputs`."""
    return str(image) if isinstance(image, Path) else "An image that is not a path"


def _is_one_array(inputs: Any, channels: int) -> bool:
    """Three axes are a stack of grey images if the model is grey and the axis for channels is too long for them."""
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "UO":
        return False
    if not isinstance(inputs, np.ndarray | Tensor) or inputs.ndim > 3:
        return False
    return inputs.ndim < 3 or channels > 1 or inputs.shape[2] <= 4 or (isinstance(inputs, Tensor) and len(inputs) <= 4)


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give an image file, or a folder of them.")
    if not path.is_dir():
        return [path]
    if not (names := list_files(path).images):
        raise FileNotFoundError(f"{path} holds no images. Their names must end in {', '.join(IMAGE_SUFFIXES)}.")
    return [path / name for name in names]
