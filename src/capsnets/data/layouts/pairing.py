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
    return name_key(without_suffix(name.rpartition("/")[2]))


def shared_prefix_length(names: list[str]) -> int:
    """The length of the folders that all of these paths start with, which say nothing about any one."""
    return os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071 (cut back to a whole folder)


def pair_files(
    folder: Path,
    images: list[str],
    others: list[str],
    other_stem: Callable[[str], str] = stem_of,
    image_stem: Callable[[str], str] = stem_of,
) -> tuple[dict[str, str], list[str]]:
    """Each image's file among `others`, if it has one, and the others that are left over.

    Names decide. Where several images share a name, so do the split and then the folders that both kinds of file have.
    """
    folders = [{part for name in names for part in name_key(name).split("/")[:-1]} for names in (images, others)]
    common, start = folders[0] & folders[1], shared_prefix_length(images + others)

    def group(names: list[str], stem: Callable[[str], str], detail: int) -> dict[object, list[str]]:
        groups: dict[object, list[str]] = defaultdict(list)
        for name in names:
            path = detail > 1 and tuple(part for part in name_key(name).split("/")[:-1] if part in common)
            groups[stem(name), detail > 0 and split_in_path(name[start:]), path].append(name)
        return groups

    for detail in range(3):
        own, theirs = group(images, image_stem, detail), group(others, other_stem, detail)
        clashes = [own[key] + theirs[key] for key in own if key in theirs and len(own[key] + theirs[key]) > 2]
        if not clashes:
            pairs = {own[key][0]: theirs[key][0] for key in own if key in theirs}
            return pairs, [name for key in theirs if key not in own for name in theirs[key]]
    raise ValueError(f"It is unclear how {some_of(clashes[0], 4)} in {folder} pair up. Keep one image and one partner.")


def splits_by_folder(folder: Path, pairs: dict[str, str]) -> dict[str, str]:
    """Each image's split, as its own path says or else its partner's. If none says, all are training images."""
    start = shared_prefix_length([*pairs, *pairs.values()])
    splits = {image: split_in_path(image[start:]) or split_in_path(other[start:]) for image, other in pairs.items()}
    if any(splits.values()) and (unclear := [image for image, split in splits.items() if not split]):
        raise ValueError(f"Some images in {folder} lie in a split's folder, but not {some_of(unclear)}. Move them.")
    return {image: split or "train" for image, split in splits.items()}


def find_split_lists(files: list[str], voc_kind: str) -> dict[str, str]:
    """The split of each `train.txt`, `val.txt` and the like: those in `ImageSets/<voc_kind>`, or else the topmost."""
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
    return {name: own for name, own in lists.items() if own != "trainval" or "train" not in lists.values()}


def _split_listed(stem: str) -> str | None:
    return stem if stem == "trainval" else split_named(stem)


def splits_by_list(folder: Path, lists: dict[str, str], images: list[str], bad: BadFiles) -> dict[str, str]:
    """The split of each image that `lists` name, one to a line."""
    finder, splits = ImageFinder(folder, images), dict[str, str]()
    for name, split in sorted(lists.items(), key=lambda pair: pair[1] == "trainval"):
        for number, line in enumerate(read_text(folder / name).splitlines(), 1):
            if not (cell := line.strip(' \t,;"')) or cell.startswith("#"):
                continue
            beside = finder.find(f"{Path(name).parent.as_posix()}/{cell[2:]}") if cell.startswith("./") else []
            found = (
                beside or find_image(finder, cell) or find_image(finder, cell.split()[0])
            )  # a mask's name may follow
            if len(found) != 1:
                problem = f"could be {some_of(found)}" if found else f"is no image in {folder}"
                bad.report(ValueError(f"Line {number} of {folder / name} names {cell!r}, which {problem}."), cell)
                continue
            if splits.setdefault(found[0], split) != split and split != "trainval":
                raise ValueError(
                    f"Line {number} of {folder / name} names {cell!r}, which is in the {splits[found[0]]} split too. "
                    "Keep it in one."
                )
    return {image: split.removesuffix("val") for image, split in splits.items()}


def by_split(splits: dict[str, str]) -> dict[str, list[str]]:
    """The images of each split, in the order of their names."""
    return {
        split: sorted((name for name in splits if splits[name] == split), key=name_key)
        for split in sorted({*splits.values()})
    }
