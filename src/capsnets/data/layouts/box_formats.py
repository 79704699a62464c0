"""Telling whether a folder's boxes are in Pascal VOC's, COCO's or YOLO's format, and which files hold them."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import Listing, list_files, list_from
from capsnets.data.files.names import name_key
from capsnets.data.layouts.class_lists import CLASS_LISTS, find_class_names
from capsnets.data.layouts.pairing import find_split_lists, pair_files, splits_by_folder, splits_by_list, stem_of
from capsnets.data.layouts.split_names import split_of
from capsnets.data.layouts.yolo_config import YoloConfig, find_yolo_config
from capsnets.utils.text import some_of

VOC = "Pascal VOC XML"
COCO = "COCO JSON"
YOLO = "YOLO text"
_NOT_ANNOTATIONS = (*CLASS_LISTS, "readme", "license", "train", "val", "test", "autosplit")
_CONTENT_PATTERNS = {
    ".xml": re.compile(b"<bndbox", re.IGNORECASE),
    ".txt": re.compile(rb"^\W*\d+([\s,;]+[-+\d.e]+){4}", re.MULTILINE),
    ".json": re.compile(rb'"(file_name|category_id)"'),
}
_SAMPLED_FILES = 50
_SAMPLED_BYTES = 2**20


class BoxFiles(NamedTuple):
    """The files of a data set with boxes."""

    folder: Path
    """The folder that holds the images."""
    listing: Listing
    candidates: list[str]
    """The files that may be annotations."""
    is_whole_folder: bool
    """Whether the user gave `folder` itself, and not a file or a folder of annotations in it."""

    def with_suffix(self, suffix: str) -> list[str]:
        return [name for name in self.candidates if name.lower().endswith(suffix)]


def has_boxes(folder: Path, listing: Listing) -> bool:
    """Whether a sample of the files holds boxes. Names do not tell, since captions are named as their images too."""
    image_stems = set(map(stem_of, listing.images)) if listing.others else set()
    for suffix, pattern in _CONTENT_PATTERNS.items():
        is_per_image = suffix != ".json"
        files = [name for name in listing.others if name.lower().endswith(suffix)]
        candidates = [name for name in files if (stem_of(name) in image_stems) == is_per_image]
        for name in candidates[:: 1 + len(candidates) // _SAMPLED_FILES]:
            with (folder / name).open("rb") as file:
                start = file.read(_SAMPLED_BYTES)
            if pattern.search(start) and (is_per_image or b'"images"' in start or b'"annotations"' in start):
                return True
    return False


def list_box_files(path: Path) -> BoxFiles:
    """List a data set's files. `path` is its folder, its folder of annotations, or a COCO file."""
    is_folder = path.is_dir()
    if not is_folder and path.suffix.lower() != ".json":
        raise ValueError(f"{path} is not a COCO file. Give one, or a folder of images with VOC, COCO or YOLO files.")
    folder = path if is_folder else path.parent
    given = "" if is_folder else path.name
    listing = list_files(folder)
    if not listing.images and any(name.lower().endswith((".xml", ".json", ".txt")) for name in listing.others):
        # This is a folder such as annotations/, which lies beside images/.
        given = f"{folder.name}/{given}"
        folder = folder.parent
        listing = list_files(folder)
    candidates = [name for name in listing.others if name == given or (is_folder and name.startswith(given))]
    return BoxFiles(folder, listing, candidates, is_whole_folder=not given)


def choose_box_format(files: BoxFiles, has_coco: Callable[[], bool]) -> str:
    """Return `VOC`, `COCO` or `YOLO`. Pascal VOC's own layout wins, and otherwise two formats are an error.

    Args:
        has_coco: says whether the JSON files hold boxes. That takes reading them, so it is asked only if it matters.
    """
    image_stems = set(map(stem_of, files.listing.images))
    formats = []
    if any(stem_of(name) in image_stems for name in files.with_suffix(".xml")):
        if files.is_whole_folder and _voc_images(files.listing):
            return VOC
        formats.append(VOC)
    if has_coco():
        formats.append(COCO)
    if any(stem_of(name) in image_stems for name in files.with_suffix(".txt")):
        formats.append(YOLO)
    if not formats:
        raise FileNotFoundError(
            f"{files.folder} holds no images with boxes. It needs an XML file (Pascal VOC) or a text file (YOLO) named "
            "as each image, or a COCO JSON file."
        )
    if len(formats) > 1:
        raise ValueError(
            f"{files.folder} holds {' and '.join(formats)} files. Give the folder or the JSON file of one kind."
        )
    return formats[0]


def find_coco_files(files: BoxFiles) -> dict[str, str | None]:
    """Return the JSON files that may be COCO's, with the split that each names. COCO's own `instances` files win."""
    image_stems = set(map(stem_of, files.listing.images))
    names = [name for name in files.with_suffix(".json") if stem_of(name) not in image_stems]
    names = [name for name in names if stem_of(name).startswith("instances")] or names
    return {name: "train" if "trainval" in stem_of(name) else split_of(Path(name)) for name in names}


def pair_voc_files(files: BoxFiles, bad: BadFiles) -> tuple[dict[str, str], dict[str, str]]:
    """Return each image's XML file, and the split of each image that is used."""
    folder = files.folder
    images = _voc_images(files.listing) or files.listing.images
    pairs = _pair_annotations(folder, images, files.with_suffix(".xml"), bad)
    lists = find_split_lists(files.listing.others, "main")
    splits = splits_by_list(folder, lists, images, bad) or splits_by_folder(folder, pairs)
    if missing := [image for image in splits if image not in pairs]:
        error = FileNotFoundError(f"The lists in {folder} name {some_of(missing)}, for which there is no XML file.")
        bad.report(error, *missing)
    return pairs, {image: split for image, split in splits.items() if image in pairs}


def infer_yolo_config(files: BoxFiles) -> tuple[YoloConfig, Listing | None]:
    """Return what a YAML file or a list of classes says, and the files of the data set's root if they are listed."""
    at_top = [name for name in files.listing.others if "/" not in name]
    nearby = list(dict.fromkeys(files.candidates + at_top))
    config = find_yolo_config(files.folder, nearby)
    if config is None:
        names = find_class_names(files.folder, nearby)
        config = YoloConfig(files.folder, names, {}, len(names) if names else None)
    return config, Listing(files.listing.images, nearby) if config.root == files.folder else None


def list_yolo_files(config: YoloConfig, root_listing: Listing | None) -> tuple[Path, Listing]:
    """Return the folder that holds all splits, and their files. `root_listing` saves listing the root again."""
    outside = [_folder_with_labels(path) for path in config.split_paths if not path.is_relative_to(config.root)]
    folder = Path(os.path.commonpath([config.root, *outside]))
    if not outside:
        return folder, root_listing or list_files(folder)
    images: set[str] = set()
    others: set[str] = set()
    for subfolder in dict.fromkeys([config.root, *outside]):  # The folder that they share may be a whole disk.
        listing = list_from(folder, subfolder)
        images.update(listing.images)
        others.update(listing.others)
    return folder, Listing(sorted(images), sorted(others))


def pair_yolo_files(
    folder: Path, listing: Listing, config: YoloConfig, bad: BadFiles
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the text file of each image that has one, and the split of each image that is used."""
    images = listing.images
    texts = [name for name in listing.others if name.lower().endswith(".txt")]
    pairs = _pair_annotations(folder, images, texts, bad)
    split_paths = {path.relative_to(folder).as_posix(): split for path, split in config.split_paths.items()}
    splits: dict[str, str] = {}
    for path in sorted(split_paths, key=len):  # An inner folder overrides the one that it lies in.
        if (folder / path).is_dir():
            inside = [image for image in images if path == "." or image.startswith(f"{path}/")]
            if not inside:
                raise FileNotFoundError(f"The {split_paths[path]} folder {folder / path} holds no images.")
            splits |= dict.fromkeys(inside, split_paths[path])
    if split_paths:
        lists = {path: split for path, split in split_paths.items() if (folder / path).is_file()}
    else:
        lists = find_split_lists(sorted(set(texts) - set(pairs.values())), "main")
    splits |= splits_by_list(folder, lists, images, bad)
    return pairs, splits or splits_by_folder(folder, {image: pairs.get(image, image) for image in images})


def _voc_images(listing: Listing) -> list[str]:
    return [name for name in listing.images if "/jpegimages/" in f"/{name_key(name)}"]


def _folder_with_labels(path: Path) -> Path:
    """Return the folder that holds both the images at `path` and their labels."""
    for folder in (path, *path.parents):
        if folder.name == "images":
            return folder.parent
    return path if path.is_dir() else path.parent


def _pair_annotations(folder: Path, images: list[str], files: list[str], bad: BadFiles) -> dict[str, str]:
    """Return each image's file. A file with no image is reported if it lies among files that have one."""
    pairs, unpaired = pair_files(folder, images, files)
    annotation_folders = {name.rpartition("/")[0] for name in pairs.values()}
    orphans = []
    for name in unpaired:
        is_annotation = not name_key(name).rpartition("/")[2].startswith(_NOT_ANNOTATIONS)
        if is_annotation and name.rpartition("/")[0] in annotation_folders:
            orphans.append(name)
    if orphans:
        error = FileNotFoundError(f"{folder} has no image for {some_of(orphans)}. Give each pair one name.")
        bad.report(error, *orphans)
    return pairs
