"""Matching images with their mask or annotation files by name, and placing them in splits."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import without_suffix
from capsnets.data.files.names import name_key
from capsnets.data.files.text import read_text
from capsnets.data.layouts.image_finder import ImageFinder, find_image
from capsnets.data.layouts.split_names import split_in_path, split_named
from capsnets.utils.text import some_of

_LIST_NAME = re.compile(r"^autosplit_|20\d\d$")


def stem_of(name: str) -> str:
    """Return a file's name without its folders and its suffix, in the form in which names are compared."""
    return name_key(without_suffix(name.rpartition("/")[2]))


def shared_prefix_length(names: list[str]) -> int:
    """Return the length of the leading folders that all of these paths have in common."""
    return os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071 (cut back to a whole folder)


def pair_files(
    folder: Path,
    images: list[str],
    others: list[str],
    other_stem: Callable[[str], str] = stem_of,
    image_stem: Callable[[str], str] = stem_of,
) -> tuple[dict[str, str], list[str]]:
    """Return each image's file among `others`, if it has one, and the others that are left over.

    Names decide. Where several images share a name, so do the split and then the folders that both kinds of file have.
    """
    common_folders = _folder_names(images) & _folder_names(others)
    start = shared_prefix_length(images + others)

    def group(names: list[str], stem: Callable[[str], str], detail: int) -> dict[object, list[str]]:
        groups: dict[object, list[str]] = defaultdict(list)
        for name in names:
            key: list[object] = [stem(name)]
            if detail >= 1:
                key.append(split_in_path(name[start:]))
            if detail >= 2:
                key += [part for part in name_key(name).split("/")[:-1] if part in common_folders]
            groups[tuple(key)].append(name)
        return groups

    for detail in range(3):
        images_by_key = group(images, image_stem, detail)
        others_by_key = group(others, other_stem, detail)
        matches = [images_by_key[key] + others_by_key[key] for key in images_by_key if key in others_by_key]
        clashes = [names for names in matches if len(names) > 2]
        if not clashes:
            pairs = {names[0]: names[1] for names in matches}
            return pairs, [name for key in others_by_key if key not in images_by_key for name in others_by_key[key]]
    raise ValueError(f"It is unclear how {some_of(clashes[0], 4)} in {folder} pair up. Keep one image and one partner.")


def _folder_names(names: list[str]) -> set[str]:
    return {part for name in names for part in name_key(name).split("/")[:-1]}


def splits_by_folder(folder: Path, pairs: dict[str, str]) -> dict[str, str]:
    """Return each image's split, as its own path says or else its partner's. If none says, all are training images."""
    start = shared_prefix_length([*pairs, *pairs.values()])
    splits = {image: split_in_path(image[start:]) or split_in_path(other[start:]) for image, other in pairs.items()}
    if any(splits.values()) and (unclear := [image for image, split in splits.items() if not split]):
        raise ValueError(f"Some images in {folder} lie in a split's folder, but not {some_of(unclear)}. Move them.")
    return {image: split or "train" for image, split in splits.items()}


def find_split_lists(files: list[str], voc_kind: str) -> dict[str, str]:
    """Return the split of each list such as `train.txt`: those in `ImageSets/<voc_kind>`, or the topmost."""
    named = {
        name: split
        for name in files
        if name.lower().endswith(".txt") and (split := _split_listed(_LIST_NAME.sub("", stem_of(name))))
    }
    in_voc = [name for name in named if f"/imagesets/{voc_kind}/" in f"/{name_key(name)}"]
    others = [
        name
        for name in named
        if "/imagesets/" not in f"/{name_key(name)}" or name_key(name).split("/")[-2] == "imagesets"
    ]
    top = min((name.count("/") for name in others), default=0)
    lists = {name: named[name] for name in in_voc or (name for name in others if name.count("/") == top)}
    return {name: split for name, split in lists.items() if split != "trainval" or "train" not in lists.values()}


def _split_listed(stem: str) -> str | None:
    return stem if stem == "trainval" else split_named(stem)


def splits_by_list(folder: Path, lists: dict[str, str], images: list[str], bad: BadFiles) -> dict[str, str]:
    """Return the split of each image that `lists` name, one to a line."""
    finder = ImageFinder(folder, images)
    splits: dict[str, str] = {}
    for name, split in sorted(lists.items(), key=lambda pair: pair[1] == "trainval"):
        for number, line in enumerate(read_text(folder / name).splitlines(), 1):
            if not (cell := line.strip(' \t,;"')) or cell.startswith("#"):
                continue
            beside_list = finder.find(f"{Path(name).parent.as_posix()}/{cell[2:]}") if cell.startswith("./") else []
            # The image's name may be followed by its mask's.
            matches = beside_list or find_image(finder, cell) or find_image(finder, cell.split()[0])
            if len(matches) != 1:
                problem = f"could be {some_of(matches)}" if matches else f"is no image in {folder}"
                bad.report(ValueError(f"Line {number} of {folder / name} names {cell!r}, which {problem}."), cell)
                continue
            if splits.setdefault(matches[0], split) != split and split != "trainval":
                raise ValueError(
                    f"Line {number} of {folder / name} names {cell!r}, which is in the {splits[matches[0]]} split too. "
                    "Keep it in one."
                )
    return {image: "train" if split == "trainval" else split for image, split in splits.items()}


def by_split(splits: dict[str, str]) -> dict[str, list[str]]:
    """Return the images of each split, in the order of their names."""
    return {
        split: sorted((name for name in splits if splits[name] == split), key=name_key)
        for split in sorted({*splits.values()})
    }
