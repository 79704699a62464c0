"""Reading a folder of images with boxes, in the format that `layouts.box_formats` finds there."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import Listing
from capsnets.data.layouts.box_formats import (
    COCO,
    VOC,
    YOLO,
    BoxFiles,
    choose_box_format,
    find_coco_files,
    infer_yolo_config,
    list_box_files,
    list_yolo_files,
    pair_voc_files,
    pair_yolo_files,
)
from capsnets.data.layouts.image_finder import ImageFinder
from capsnets.data.layouts.pairing import splits_by_folder
from capsnets.data.layouts.yolo_config import YAML_SUFFIXES, YoloConfig, read_yolo_config
from capsnets.data.readers.detection.box_records import AnnotatedImages, collect_boxes
from capsnets.data.readers.detection.boxes import AnnotatedImage
from capsnets.data.readers.detection.coco import read_coco_file
from capsnets.data.readers.detection.voc import read_voc_file
from capsnets.data.readers.detection.yolo import read_yolo_file
from capsnets.data.records import Records
from capsnets.utils.text import some_of


def read_box_folder(path: Path, bad: BadFiles) -> tuple[dict[str, Records], list[str]]:
    """Return the splits of a folder, a COCO file or a YOLO file, and notes on how they were read."""
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        if (config := read_yolo_config(path)) is None:
            raise ValueError(f"{path} is not a YOLO data set's file, which has `names` or `nc`.")
        box_format = YOLO
        folder, listing, annotated = _read_yolo(config, None, bad)
    else:
        files = list_box_files(path)
        read_coco = cache(lambda: _read_coco(files, bad))
        box_format = choose_box_format(files, has_coco=lambda: read_coco() is not None)
        folder, listing = files.folder, files.listing
        if box_format == VOC:
            annotated = _read_voc(files, bad)
        elif box_format == COCO and (coco := read_coco()):
            annotated = coco
        else:
            folder, listing, annotated = _read_yolo(*infer_yolo_config(files), bad)
    notes = [f"The boxes are read as {box_format}."]
    if unused := [name for name in listing.images if name not in annotated.splits and name not in bad.skipped]:
        notes.append(f"Images with no annotation or in no list, which are not used: {some_of(unused, 2)}.")
    if empty := [image for image in annotated.splits if not annotated.images[image].boxes]:
        notes.append(f"Images with no objects: {some_of(empty, 2)}.")
    splits, box_notes = collect_boxes(folder, annotated, are_numbered=box_format == YOLO and annotated.classes is None)
    return splits, notes + box_notes


def find_coco(path: Path, bad: BadFiles) -> tuple[Path, AnnotatedImages] | None:
    """Read the COCO file at `path`, or those in that folder. Return the images' folder too, or `None` without any."""
    if path.is_file() and path.suffix.lower() != ".json":
        return None
    files = list_box_files(path)
    annotated = _read_coco(files, bad)
    return None if annotated is None else (files.folder, annotated)


def _read_voc(files: BoxFiles, bad: BadFiles) -> AnnotatedImages:
    pairs, splits = pair_voc_files(files, bad)
    return _read_each(splits, lambda image: read_voc_file(files.folder, pairs[image], image), bad)


def _read_yolo(
    config: YoloConfig, root_listing: Listing | None, bad: BadFiles
) -> tuple[Path, Listing, AnnotatedImages]:
    """An image with no text file has no objects, as is this format's custom."""
    folder, listing = list_yolo_files(config, root_listing)
    pairs, splits = pair_yolo_files(folder, listing, config, bad)
    annotated = _read_each(splits, lambda image: read_yolo_file(folder, pairs.get(image), image, config), bad)
    return folder, listing, annotated._replace(classes=list(config.classes) if config.classes else None)


def _read_each(splits: dict[str, str], read: Callable[[str], AnnotatedImage], bad: BadFiles) -> AnnotatedImages:
    annotated = AnnotatedImages({}, {})
    for image, split in splits.items():
        with bad.guard(image):
            annotated.images[image] = read(image)
            annotated.splits[image] = split
    return annotated


def _read_coco(files: BoxFiles, bad: BadFiles) -> AnnotatedImages | None:
    """Join the contents of all COCO files. Return `None` if there is none."""
    folder = files.folder
    finder = ImageFinder(folder, files.listing.images)
    file_splits = find_coco_files(files)
    is_given_alone = len(files.candidates) == 1 and not files.is_whole_folder
    contents = {}
    for name, split in file_splits.items():
        if content := read_coco_file(folder / name, finder, is_given_alone or bool(split), bad):
            contents[name] = content
    if not contents:
        return None
    if len(contents) > 1 and not all(file_splits[name] for name in contents):
        raise ValueError(
            f"{some_of(contents)} in {folder} all have boxes. Give one, or put train, val or test in each one's name."
        )
    annotated = AnnotatedImages({}, {})
    classes: list[str] = []
    file_of_image: dict[str, str] = {}
    for name, (images, file_classes) in contents.items():
        if repeated := [image for image in images if image in file_of_image]:
            raise ValueError(
                f"{file_of_image[repeated[0]]} and {name} in {folder} both have {some_of(repeated)}. Keep each in one."
            )
        file_of_image |= dict.fromkeys(images, name)
        annotated.images.update(images)
        if split := file_splits[name]:
            annotated.splits.update(dict.fromkeys(images, split))
        else:
            annotated.splits.update(splits_by_folder(folder, {image: image for image in images}))
        classes += file_classes
    return annotated._replace(classes=classes)
