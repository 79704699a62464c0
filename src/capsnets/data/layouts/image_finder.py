"""Finding the image that a table's cell, a list's line or a COCO entry refers to."""

import os
from collections import defaultdict
from pathlib import Path

from capsnets.data.files.listing import is_image_name, without_suffix
from capsnets.data.files.names import name_key
from capsnets.data.layouts.split_names import split_in_path, split_of, splits_mentioned
from capsnets.utils.text import some_of


class ImageFinder:
    """Finds the images under `folder` that a cell may mean: by path, by file name, or by name without its suffix."""

    def __init__(self, folder: Path, images: list[str]) -> None:
        self.folder = folder
        self._paths = set(images)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in images:
            name = name_key(path.rpartition("/")[2])
            for key in (name, without_suffix(name)):
                self._by_name[key].append(path)

    def __len__(self) -> int:
        return len(self._paths)

    def find(self, cell: str) -> list[str]:
        """Return the path from `folder` of every image that `cell` may mean."""
        path = cell.replace("\\", "/").removeprefix("./")
        if path in self._paths:
            return [path]
        if is_image_name(path) and os.path.isfile(self.folder / path):  # noqa: PTH113 (Path's raises on long names)
            return [Path(os.path.relpath(self.folder / path, self.folder)).as_posix()]
        # One path must end with the other, so that one written on another machine is still found.
        *folders, name = name_key(path).split("/")
        return [image for image in self._by_name.get(name, ()) if _folders_match(image, folders)]

    def find_in(self, cell: str, split: str | None) -> list[str]:
        """Like `find`, but of several matches prefer those in the folders of `split`."""
        matches = self.find(cell)
        if len(matches) > 1 and split:
            return [name for name in matches if split in splits_mentioned(name.rpartition("/")[0])] or matches
        return matches


def find_image(finder: ImageFinder, path: str) -> list[str]:
    """Find an image by its path or, since the path may be another machine's, by its file name alone."""
    return finder.find(path) or finder.find(path.replace("\\", "/").rpartition("/")[2])


def find_coco_image(name: str, coco_file: Path, finder: ImageFinder) -> str:
    """Find the one image that a COCO entry names. Of several matches, that in the split of `coco_file` is taken."""
    matches = find_image(finder, name)
    if len(matches) > 1:
        matches = [image for image in matches if split_in_path(image) == split_of(coco_file)] or matches
    if len(matches) != 1:
        problem = f"could be {some_of(matches)}" if matches else f"is not in {finder.folder}"
        raise ValueError(f"the image {name!r}, which {problem}")
    return matches[0]


def _folders_match(image: str, folders: list[str]) -> bool:
    """Whether the folders of `image` and `folders` agree, from the innermost outwards, as far as both go."""
    image_folders = name_key(image).split("/")[:-1]
    return all(first == second for first, second in zip(image_folders[::-1], folders[::-1], strict=False))
