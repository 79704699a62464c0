"""A folder of images with boxes, whose format is recognised by its layout."""

from pathlib import Path

from capsnets.data.box_records import FoundBoxes, collect_boxes
from capsnets.data.coco_boxes import read_coco_file
from capsnets.data.files import split_of
from capsnets.data.listing import Listing, folded, list_files, some_of
from capsnets.data.pairing import find_lists, pair_files, splits_by_folder, splits_by_list, stem_of
from capsnets.data.records import Records
from capsnets.data.sheet import ImageFinder
from capsnets.data.text import CLASS_LISTS
from capsnets.data.voc_boxes import read_voc_file
from capsnets.data.yolo_boxes import YAML_SUFFIXES, read_yolo_file, read_yolo_setup


def read_box_folder(path: Path) -> tuple[dict[str, Records], list[str]]:
    """The splits of a folder or a COCO file, and notes on how they were read and on what is not used."""
    path = path.parent if path.suffix.lower() in YAML_SUFFIXES and path.is_file() else path
    folder, only = (path, "") if path.is_dir() else (path.parent, path.name)
    if only and path.suffix.lower() != ".json":
        raise ValueError(f"{path} is not a COCO file. Give one, or a folder of images with VOC, COCO or YOLO files.")
    listing = list_files(folder)
    if not listing.images and any(name.lower().endswith((".xml", ".json", ".txt")) for name in listing.others):
        only, folder = f"{folder.name}/{only}", folder.parent  # as with annotations/ beside images/
        listing = list_files(folder)
    own = [name for name in listing.others if name == only or (path.is_dir() and name.startswith(only))]

    kind, found = _read(folder, listing, own, is_whole=not only)
    notes = [f"The boxes are read as {kind}."]
    if unused := [name for name in listing.images if name not in found.splits]:
        notes.append(f"Images with no annotation or in no list, which are not used: {some_of(unused, 2)}.")
    if empty := [image for image in found.splits if not found.images[image].boxes]:
        notes.append(f"Images with no objects: {some_of(empty, 2)}.")
    splits, flat = collect_boxes(folder, found, are_numbered=kind.startswith("YOLO") and found.classes is None)
    if flat:
        notes.append(f"Dropped {flat.total():,} boxes with no area, in {some_of(flat, 10)}.")
    return splits, notes


def _read(folder: Path, listing: Listing, own: list[str], is_whole: bool) -> tuple[str, FoundBoxes]:
    """`own` are the files that may be annotations."""
    stems = set(map(stem_of, listing.images))
    xml, json, text = ([name for name in own if name.lower().endswith(suffix)] for suffix in (".xml", ".json", ".txt"))
    has_voc, has_yolo = (any(stem_of(name) in stems for name in names) for names in (xml, text))
    is_voc_layout = has_voc and is_whole and any("/jpegimages/" in f"/{folded(name)}" for name in listing.images)
    json = [name for name in json if stem_of(name) not in stems]
    coco = (
        None if is_voc_layout else _read_coco(folder, listing.images, json, is_given=own == json[:1] and not is_whole)
    )
    kinds = [kind for kind, has in {"Pascal VOC XML": has_voc, "COCO JSON": coco, "YOLO text": has_yolo}.items() if has]
    if not kinds:
        raise FileNotFoundError(
            f"{folder} holds no images with boxes. It needs an XML file (Pascal VOC) or a text file (YOLO) named "
            "as each image, or a COCO JSON file."
        )
    if len(kinds) > 1 and not is_voc_layout:
        raise ValueError(f"{folder} holds {' and '.join(kinds)} files. Give the folder or the JSON file of one kind.")
    if coco:
        return kinds[0], coco
    return kinds[0], _read_voc(folder, listing, xml) if has_voc else _read_yolo(folder, listing, text, own)


def _read_voc(folder: Path, listing: Listing, files: list[str]) -> FoundBoxes:
    photos = [name for name in listing.images if "/jpegimages/" in f"/{folded(name)}"] or listing.images
    pairs = _pair(folder, photos, files)
    splits = splits_by_list(folder, find_lists(listing.others, "main"), photos) or splits_by_folder(folder, pairs)
    if missing := [image for image in splits if image not in pairs]:
        raise FileNotFoundError(f"The lists in {folder} name {some_of(missing)}, for which there is no XML file.")
    return FoundBoxes({image: read_voc_file(folder, pairs[image], image) for image in splits}, splits)


def _read_yolo(folder: Path, listing: Listing, files: list[str], own: list[str]) -> FoundBoxes:
    """An image with no file has no objects, as is this format's custom."""
    images, nearby = listing.images, list(dict.fromkeys([*own, *(name for name in listing.others if "/" not in name)]))
    pairs, setup = _pair(folder, images, files), read_yolo_setup(folder, nearby)
    labels = set(pairs.values())
    others = [name for name in nearby if name not in labels]
    lists = {
        name: split for place, split in setup.places.items() for name in others if f"/{place}".endswith(f"/{name}")
    }
    splits = splits_by_list(folder, lists, images) | {
        image: split for place, split in setup.places.items() for image in _images_in(place, images)
    }
    if "train" not in splits.values():
        splits = splits_by_list(folder, find_lists(others, "main"), images)
    splits = splits or splits_by_folder(folder, {image: pairs.get(image, image) for image in images})
    read = {image: read_yolo_file(folder, pairs.get(image), image, setup) for image in splits}
    return FoundBoxes(read, splits, list(setup.classes) if setup.classes else None)


def _images_in(place: str, images: list[str]) -> list[str]:
    """Those under the longest end of the path `place` that any lie under, since it may be another machine's."""
    parts = place.split("/")
    ends = ("/".join(parts[start:]) for start in range(max(1, len(parts) - 1)))
    return next((own for end in ends if (own := [name for name in images if f"/{end}/" in f"/{name}"])), [])


def _read_coco(folder: Path, images: list[str], files: list[str], is_given: bool) -> FoundBoxes | None:
    finder = ImageFinder(folder, images)
    named = {
        name: "train" if "trainval" in stem_of(name) else split_of(Path(name))
        for name in [name for name in files if stem_of(name).startswith("instances")] or files
    }
    contents = {name: read_coco_file(folder / name, finder, is_given or bool(split)) for name, split in named.items()}
    read = {name: content for name, content in contents.items() if content}
    if len(read) > 1 and not all(map(named.get, read)):
        raise ValueError(
            f"{some_of(read)} in {folder} all have boxes. Give one, or put train, val or test in each one's name."
        )
    found, classes, origins = FoundBoxes({}, {}), list[str](), dict[str, str]()
    for name, (own, own_classes) in read.items():
        if twice := [image for image in own if origins.setdefault(image, name) != name]:
            raise ValueError(
                f"{origins[twice[0]]} and {name} in {folder} both have {some_of(twice)}. Keep each in one."
            )
        found.images.update(own)
        split = named[name]
        found.splits.update(dict.fromkeys(own, split) if split else splits_by_folder(folder, {n: n for n in own}))
        classes += own_classes
    return found._replace(classes=classes) if read else None


def _pair(folder: Path, images: list[str], files: list[str]) -> dict[str, str]:
    """A file with no image is a mistake if it lies among those that have one."""
    pairs, spare = pair_files(folder, images, files)
    homes = {name.rpartition("/")[0] for name in pairs.values()}
    exempt = (*CLASS_LISTS, "readme", "license", "train", "val", "test", "autosplit")
    if lost := [
        n for n in spare if n.rpartition("/")[0] in homes and not folded(n).rpartition("/")[2].startswith(exempt)
    ]:
        raise FileNotFoundError(
            f"{folder} has no image for {some_of(lost)}. Give each pair one name, or move them away."
        )
    return pairs
