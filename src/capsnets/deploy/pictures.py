"""Writing predicted masks, and masks or boxes over their images, into a folder."""

import io
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from capsnets.data.files.listing import OUTPUT_MARK
from capsnets.tasks.drawing import draw_boxes, draw_mask, mask_picture
from capsnets.tasks.segmentation.task import Segmented
from capsnets.utils.files import require_empty, write_atomically

_MAX_JPEG_SIDE = 65_500


class PictureFolder:
    """Files are named as their images, in the same subfolders. Nothing is ever overwritten.

    Args:
        inputs: all the images, with files as `Path`s.
    """

    def __init__(self, folder: Path, inputs: list[Any], classes: Sequence[str]) -> None:
        require_empty(folder)
        files = {one: Path(os.path.abspath(one)) for one in inputs if isinstance(one, Path)}  # noqa: PTH100 (keeps links)
        root = os.path.commonpath([path.parent for path in files.values()] or [Path()])
        self._folder, self._classes, self._stems, taken = folder, classes, list[str](), set[str]()
        for index, one in enumerate(inputs):
            wanted = str(files[one].relative_to(root).with_suffix("")) if isinstance(one, Path) else str(index)
            options = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
            self._stems.append(next(stem for stem in options if stem.casefold() not in taken))
            taken.add(self._stems[-1].casefold())

    def write(self, index: int, picture: Image.Image, result: Any) -> dict[str, str]:
        """The paths of what was written, by kind."""
        if isinstance(result, Segmented):
            pictures = {
                "mask": mask_picture(result.mask, self._classes),
                "overlay": draw_mask(picture, result.mask),
            }
        else:
            pictures = {"overlay": draw_boxes(picture, result.boxes, self._classes)}
        paths = {}
        for kind, own in pictures.items():
            is_photo = kind == "overlay" and max(own.size) <= _MAX_JPEG_SIDE
            path = self._folder / f"{self._stems[index]}_{kind}.{'jpg' if is_photo else 'png'}"
            own.save(content := io.BytesIO(), "JPEG" if is_photo else "PNG", quality=90)
            path.parent.mkdir(parents=True, exist_ok=True)
            (self._folder / OUTPUT_MARK).touch()
            write_atomically(path, content.getvalue())
            paths[kind] = str(path)
        return paths
