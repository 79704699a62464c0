"""Writing the pictures of predictions into a folder."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsnets.data.files.listing import OUTPUT_MARK
from capsnets.utils.files import numbered_names, require_empty, write_atomically

_MAX_JPEG_SIDE = 65_500


class PictureFolder:
    """Files are named as their images, in the same subfolders. Nothing is ever overwritten.

    Args:
        folder: a new or empty one.
        inputs: all the images, with files as `Path`s.
    """

    def __init__(self, folder: Path, inputs: list[Any]) -> None:
        require_empty(folder)
        # `Path.resolve` would follow links, and so lose the names that the user gave.
        files = {image: Path(os.path.abspath(image)) for image in inputs if isinstance(image, Path)}  # noqa: PTH100
        root = os.path.commonpath([path.parent for path in files.values()] or [Path()])
        self._folder = folder
        self._stems: list[str] = []
        taken = set()
        for index, image in enumerate(inputs):
            name = str(files[image].relative_to(root).with_suffix("")) if isinstance(image, Path) else str(index)
            stem = next(stem for stem in numbered_names(name) if stem.casefold() not in taken)
            self._stems.append(stem)
            taken.add(stem.casefold())

    def write(self, index: int, pictures: Mapping[str, Image.Image | np.ndarray]) -> dict[str, str]:
        """Write the `pictures` of the input at `index`, and return their paths. Both are by kind."""
        paths = {}
        for kind, picture in pictures.items():
            content = io.BytesIO()
            if isinstance(picture, np.ndarray):
                suffix = "npy"
                np.save(content, picture)
            else:
                suffix = "jpg" if kind == "overlay" and max(picture.size) <= _MAX_JPEG_SIDE else "png"
                picture.save(content, "JPEG" if suffix == "jpg" else "PNG", quality=90)
            path = self._folder / f"{self._stems[index]}_{kind}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            (self._folder / OUTPUT_MARK).touch()
            write_atomically(path, content.getvalue())
            paths[kind] = str(path)
        return paths
