"""A folder of images with boxes, whose format is recognized by its layout."""

import os
from collections.abc import Callable
from pathlib import Path

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import Listing, list_files, list_from
from capsnets.data.files.names import name_key
from capsnets.data.files.sheet import ImageFinder
from capsnets.data.files.text import CLASS_LISTS, find_class_names
from capsnets.data.layouts.pairing import find_lists, pair_files, splits_by_folder, splits_by_list, stem_of
from capsnets.data.layouts.split_names import split_of
from capsnets.data.readers.detection.box_records import FoundBoxes, collect_boxes
from capsnets.data.readers.detection.boxes import Annotated
from capsnets.data.readers.detection.coco import read_coco_file
from capsnets.data.readers.detection.voc import read_voc_file
from capsnets.data.readers.detection.yolo import read_yolo_file
from capsnets.data.readers.detection.yolo_setup import YAML_SUFFIXES, Setup, find_setup, read_setup
from capsnets.data.records import Records
from capsnets.utils.text import some_of

_YOLO = "YOLO text"


def read_box_folder(path: Path, bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """The splits of a folder, a COCO file or a YOLO file, and notes on how they were read and on what is not used."""
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        if (setup := read_setup(path)) is None:
            raise ValueError(f"{path} is not a YOLO data set's file, which has `names` or `nc`.")
        kind, (folder, listing, found) = _YOLO, _read_yolo(setup, None, bad)
    else:
        kind, folder, listing, found = _read(*_list_annotations(path), bad)
    notes = [f"The boxes are read as {kind}."]
    if unused := [name for name in listing.images if name not in found.splits and name not in bad.skipped]:
        notes.append(f"Images with no annotation or in no list, which are not used: {some_of(unused, 2)}.")
    if empty := [image for image in found.splits if not found.images[image].boxes]:
        notes.append(f"Images with no objects: {some_of(empty, 2)}.")
    splits, dropped = collect_boxes(folder, found, are_numbered=kind == _YOLO and found.classes is None)
    return splits, notes + dropped


def find_coco(path: Path, bad: BadFiles) -> tuple[Path, FoundBoxes] | None:
    """What the COCO file at `path` holds, or those in that folder, with the folder of their images."""
    if path.is_file() and path.suffix.lower() != ".json":
        return None
    folder, listing, own, is_whole = _list_annotations(path)
    found = _read_coco(folder, listing.images, own, is_whole, bad)
    return found and (folder, found)


def _list_annotations(path: Path) -> tuple[Path, Listing, list[str], bool]:
    """The folder with the images, its files, those that may be annotations, and whether it was given as a whole."""
    folder, only = (path, "") if path.is_dir() else (path.parent, path.name)
    if only and path.suffix.lower() != ".json":
        raise ValueError(f"{path} is not a COCO file. Give one, or a folder of images with VOC, COCO or YOLO files.")
    listing = list_files(folder)
    if not listing.images and any(name.lower().endswith((".xml", ".json", ".txt")) for name in listing.others):
        only, folder = f"{folder.name}/{only}", folder.parent  # as with annotations/ beside images/
        listing = list_files(folder)
    own = [name for name in listing.others if name == only or (path.is_dir() and name.startswith(only))]
    return folder, listing, own, not only


def _read(
    folder: Path, listing: Listing, own: list[str], is_whole: bool, bad: BadFiles
) -> tuple[str, Path, Listing, FoundBoxes]:
    stems = set(map(stem_of, listing.images))
    xml, text = ([name for name in own if name.lower().endswith(suffix)] for suffix in (".xml", ".txt"))
    has_voc, has_yolo = (any(stem_of(name) in stems for name in names) for names in (xml, text))
    is_voc_layout = has_voc and is_whole and any("/jpegimages/" in f"/{name_key(name)}" for name in listing.images)
    coco = None if is_voc_layout else _read_coco(folder, listing.images, own, is_whole, bad)
    kinds = [kind for kind, has in {"Pascal VOC XML": has_voc, "COCO JSON": coco, _YOLO: has_yolo}.items() if has]
    if not kinds:
        raise FileNotFoundError(
            f"{folder} holds no images with boxes. It needs an XML file (Pascal VOC) or a text file (YOLO) named "
            "as each image, or a COCO JSON file."
        )
    if len(kinds) > 1 and not is_voc_layout:
        raise ValueError(f"{folder} holds {' and '.join(kinds)} files. Give the folder or the JSON file of one kind.")
    if coco or has_voc:
        return kinds[0], folder, listing, coco or _read_voc(folder, listing, xml, bad)
    nearby = list(dict.fromkeys([*own, *(name for name in listing.others if "/" not in name)]))
    if (setup := find_setup(folder, nearby)) is None:
        names = find_class_names(folder, nearby)
        setup = Setup(folder, names, {}, len(names) if names else None)
    return _YOLO, *_read_yolo(setup, Listing(listing.images, nearby) if setup.root == folder else None, bad)


def _read_voc(folder: Path, listing: Listing, files: list[str], bad: BadFiles) -> FoundBoxes:
    photos = [name for name in listing.images if "/jpegimages/" in f"/{name_key(name)}"] or listing.images
    pairs = _pair(folder, photos, files, bad)
    splits = splits_by_list(folder, find_lists(listing.others, "main"), photos, bad) or splits_by_folder(folder, pairs)
    if missing := [image for image in splits if image not in pairs]:
        error = FileNotFoundError(f"The lists in {folder} name {some_of(missing)}, for which there is no XML file.")
        bad.report(error, *missing)
    paired = {image: split for image, split in splits.items() if image in pairs}
    return _read_each(paired, lambda image: read_voc_file(folder, pairs[image], image), bad)


def _read_yolo(setup: Setup, listing: Listing | None, bad: BadFiles) -> tuple[Path, Listing, FoundBoxes]:
    """An image with no file has no objects, as is this format's custom. `listing` is the root's, if it is at hand."""
    outside = [_home_of(place) for place in setup.places if not place.is_relative_to(setup.root)]
    folder = Path(os.path.commonpath([setup.root, *outside]))
    if outside:  # only these are searched, since the folder that they share may be a whole disk
        listings = [list_from(folder, home) for home in dict.fromkeys([setup.root, *outside])]
        listing = Listing(*(sorted({name for own in part for name in own}) for part in zip(*listings, strict=True)))
    listing = listing or list_files(folder)
    images, texts = listing.images, [name for name in listing.others if name.lower().endswith(".txt")]
    pairs, splits = _pair(folder, images, texts, bad), dict[str, str]()
    places = {place.relative_to(folder).as_posix(): split for place, split in setup.places.items()}
    for place, split in sorted(places.items(), key=lambda item: len(item[0])):  # an inner folder has the last word
        if (folder / place).is_dir():
            inside = [image for image in images if place == "." or image.startswith(f"{place}/")]
            if not inside:
                raise FileNotFoundError(f"The {split} folder {folder / place} holds no images.")
            splits |= dict.fromkeys(inside, split)
    lists = {place: split for place, split in places.items() if (folder / place).is_file()}
    if not places:
        lists = find_lists(sorted({*texts} - {*pairs.values()}), "main")
    splits |= splits_by_list(folder, lists, images, bad)
    splits = splits or splits_by_folder(folder, {image: pairs.get(image, image) for image in images})
    found = _read_each(splits, lambda image: read_yolo_file(folder, pairs.get(image), image, setup), bad)
    return folder, listing, found._replace(classes=list(setup.classes) if setup.classes else None)


def _home_of(place: Path) -> Path:
    """The folder that holds both the images at `place` and their labels."""
    images = next((folder for folder in (place, *place.parents) if folder.name == "images"), None)
    return images.parent if images else place if place.is_dir() else place.parent


def _read_each(splits: dict[str, str], read: Callable[[str], Annotated], bad: BadFiles) -> FoundBoxes:
    found = FoundBoxes({}, {})
    for image, split in splits.items():
        with bad.guard(image):
            found.images[image], found.splits[image] = read(image), split
    return found


def _read_coco(folder: Path, images: list[str], own: list[str], is_whole: bool, bad: BadFiles) -> FoundBoxes | None:
    finder, stems = ImageFinder(folder, images), set(map(stem_of, images))
    files = [name for name in own if name.lower().endswith(".json") and stem_of(name) not in stems]
    is_given = own == files[:1] and not is_whole
    named = {
        name: "train" if "trainval" in stem_of(name) else split_of(Path(name))
        for name in [name for name in files if stem_of(name).startswith("instances")] or files
    }
    contents = {
        name: read_coco_file(folder / name, finder, is_given or bool(split), bad) for name, split in named.items()
    }
    read = {name: content for name, content in contents.items() if content}
    if len(read) > 1 and not all(map(named.get, read)):
        raise ValueError(
            f"{some_of(read)} in {folder} all have boxes. Give one, or put train, val or test in each one's name."
        )
    found, classes, origins = FoundBoxes({}, {}), list[str](), dict[str, str]()
    for name, (annotated, own_classes) in read.items():
        if twice := [image for image in annotated if origins.setdefault(image, name) != name]:
            raise ValueError(
                f"{origins[twice[0]]} and {name} in {folder} both have {some_of(twice)}. Keep each in one."
            )
        found.images.update(annotated)
        split = named[name]
        found.splits.update(
            dict.fromkeys(annotated, split) if split else splits_by_folder(folder, {n: n for n in annotated})
        )
        classes += own_classes
    return found._replace(classes=classes) if read else None


def _pair(folder: Path, images: list[str], files: list[str], bad: BadFiles) -> dict[str, str]:
    """A file with no image is a mistake if it lies among those that have one."""
    pairs, spare = pair_files(folder, images, files)
    homes = {name.rpartition("/")[0] for name in pairs.values()}
    exempt = (*CLASS_LISTS, "readme", "license", "train", "val", "test", "autosplit")
    if lost := [
        n for n in spare if n.rpartition("/")[0] in homes and not name_key(n).rpartition("/")[2].startswith(exempt)
    ]:
        error = FileNotFoundError(f"{folder} has no image for {some_of(lost)}. Give each pair one name.")
        bad.report(error, *lost)
    return pairs
