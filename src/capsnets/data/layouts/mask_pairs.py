"""Finding which of a folder's files are masks, and each one's image."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.files.listing import Listing, list_from, without_suffix
from capsnets.data.files.names import name_key
from capsnets.data.layouts.pairing import (
    find_split_lists,
    pair_files,
    shared_prefix_length,
    splits_by_folder,
    splits_by_list,
    stem_of,
)
from capsnets.utils.text import some_of

_MASK_WORDS = r"masks?|labels?|gt|ground[-_ ]?truths?|annotations?"
_MASK_FOLDER = re.compile(rf"(?<![a-z])({_MASK_WORDS})(?![a-z])|annot$|^(segmentations?|segs?|trimaps?)$")
_MASK_SUFFIX = re.compile(rf"[-_. ]({_MASK_WORDS}|segmentation|seg|l)$")
_PLAIN_MASK_SUFFIX = re.compile(r"[-_](mask(_\d)?|segmentation)\.\w+$", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(^|/)((train|val|test)[a-z]*[-_ ]?)?(images?|imgs?|inputs?)/", re.IGNORECASE)
_VOC_NAME = re.compile(r"(20\d\d_)?\d{6}")
_WORD = re.compile(r"\d+|[^\W\d_]+")


class MaskPairs(NamedTuple):
    """A data set's images, each with its mask and its split."""

    folder: Path
    """The folder that the files' paths start from."""
    masks: dict[str, str]
    """Each image's mask."""
    splits: dict[str, str]
    """Each image's split."""
    others: list[str]
    """The files that are not images."""
    notes: list[str]


def has_masks(files: list[str]) -> bool:
    """Whether the image files include masks.

    A class folder may be called "mask" too, but then no other is called "images", and most files have no partner.
    """
    images, masks = tell_masks_from_images(files)
    if not masks:
        return bool(voc_masks(files))
    start = shared_prefix_length(files)
    if images and all(_IMAGE_FOLDER.search(image[start:]) for image in images):
        return True
    stems_with_mask = set(map(mask_to_image_stem(images), masks))
    paired = sum(stem_of(image) in stems_with_mask for image in images)
    return bool(voc_masks(files)) or 2 * paired > min(len(images), len(masks))


def has_files_named_as_masks(files: list[str]) -> bool:
    """Whether some image files are named as masks are, even if they do not pair up. They win over a COCO file."""
    return bool(voc_masks(files)) or all(tell_masks_from_images(files))


def are_pascal_voc_masks(masks: list[str]) -> bool:
    """Whether the masks lie and are named as in Pascal VOC itself, whose classes are known."""
    return bool(voc_masks(masks)) and all(_VOC_NAME.fullmatch(stem_of(name)) for name in masks)


def voc_masks(files: list[str]) -> list[str]:
    """Return the files in a `SegmentationClass` folder, where Pascal VOC keeps its masks."""
    return [name for name in files if _lies_in(name, "segmentationclass")]


def tell_masks_from_images(files: list[str]) -> tuple[list[str], list[str]]:
    """Divide files into images and masks, by their folders' names or else by endings like `_mask`."""
    start = shared_prefix_length(files)
    folders = {name: name[start:].rpartition("/")[0] for name in files}
    mask_folders = {
        folder for folder in {*folders.values()} if any(map(_MASK_FOLDER.search, name_key(folder).split("/")))
    }
    masks = {name for name in files if folders[name] in mask_folders}
    if len(masks) in (0, len(files)):
        masks = {name for name in files if _MASK_SUFFIX.search(stem_of(name))}
    return [name for name in files if name not in masks], [name for name in files if name in masks]


def masks_beside_images(files: list[str]) -> list[str]:
    """Return the files named like `a_mask.png` that lie beside an `a.jpg`."""
    masks = [name for name in files if _PLAIN_MASK_SUFFIX.search(name)]
    images = {without_suffix(name) for name in files} if masks else set()
    return [name for name in masks if _PLAIN_MASK_SUFFIX.sub("", name) in images]


def mask_to_image_stem(images: list[str]) -> Callable[[str], str]:
    """Return a function from a mask's path to the `stem_of` its image."""
    stems = set(map(stem_of, images))
    return lambda mask: stem_of(mask) if stem_of(mask) in stems else _MASK_SUFFIX.sub("", stem_of(mask))


def pair_in_folder(folder: Path, listing: Listing, bad: BadFiles) -> MaskPairs:
    """Pair the images and the masks in one folder. Files with no partner are reported to `bad`."""
    if masks := voc_masks(listing.images):  # Most of VOC's images have boxes alone.
        images = [name for name in listing.images if _lies_in(name, "jpegimages")]
        pairs, unpaired_masks = pair_files(folder, images, masks)
        _require_partners(folder, [], unpaired_masks, bad)
    else:
        images, masks = tell_masks_from_images(listing.images)
        if not images or not masks:
            raise FileNotFoundError(
                f"{folder} holds no {'masks' if images else 'images with masks'}. It needs folders such as images/ "
                "and masks/ whose files have the same names, masks named like X_mask.png, Pascal VOC's layout or a "
                "COCO file. For any two folders, give --images and --masks."
            )
        pairs, unpaired_masks = pair_files(folder, images, masks, mask_to_image_stem(images))
        _require_partners(folder, [image for image in images if image not in pairs], unpaired_masks, bad)
    listed = splits_by_list(folder, find_split_lists(listing.others, "segmentation"), images, bad)
    _require_partners(folder, [image for image in listed if image not in pairs], [], bad)
    splits = {image: split for image, split in listed.items() if image in pairs} or splits_by_folder(folder, pairs)
    unused = [image for image in images if image not in splits and image not in bad.skipped]
    notes = [f"Images with no mask or in no list, which are not used: {some_of(unused, 2)}."] if unused else []
    return MaskPairs(folder, {image: pairs[image] for image in splits}, splits, listing.others, notes)


def pair_two_folders(image_folder: Path, mask_folder: Path, bad: BadFiles) -> MaskPairs:
    """Pair images and masks by name, or else by name without the words that only one folder uses."""
    folder = Path(os.path.commonpath([image_folder, mask_folder]))
    images, beside_images = list_from(folder, image_folder)
    masks, beside_masks = list_from(folder, mask_folder)
    if not images or not masks:
        raise FileNotFoundError(f"{mask_folder if images else image_folder} holds no images.")
    if image_folder == mask_folder:
        return pair_in_folder(folder, Listing(images, beside_images), bad)
    if image_folder == folder:
        images = sorted({*images} - {*masks})
    elif mask_folder == folder:
        masks = sorted({*masks} - {*images})
    pairs, unpaired_masks = pair_files(folder, images, masks, mask_to_image_stem(images))
    if len(pairs) < min(len(images), len(masks)):
        ids = _shared_ids(images, masks)
        pairs_by_id, unpaired_by_id = pair_files(folder, images, masks, ids.__getitem__, ids.__getitem__)
        if len(pairs_by_id) > len(pairs):
            pairs, unpaired_masks = pairs_by_id, unpaired_by_id
    _require_partners(folder, [image for image in images if image not in pairs], unpaired_masks, bad)
    # The two folders' own names say nothing of the splits.
    inner = {image: (folder / image).relative_to(image_folder).as_posix() for image in pairs}
    splits = splits_by_folder(image_folder, {name: name for name in inner.values()})
    others = [*beside_images, *beside_masks, *(path.name for path in folder.iterdir() if path.is_file())]
    return MaskPairs(folder, pairs, {image: splits[name] for image, name in inner.items()}, others, [])


def _shared_ids(images: list[str], masks: list[str]) -> dict[str, str]:
    """Return an ID for each file: `21_training` and `21_manual1` both get `21`, and `img007` and `gt_7` both `7`."""
    image_words = _without_common_ends(images)
    mask_words = _without_common_ends(masks)
    shared = set().union(*image_words.values()) & set().union(*mask_words.values())
    ids = {}
    for name, words in (image_words | mask_words).items():
        ids[name] = " ".join(word.lstrip("0") for word in words if word.isdecimal() or word in shared)
    return ids


def _without_common_ends(names: list[str]) -> dict[str, list[str]]:
    """Return each name's words and numbers, less those that all of the names start or end with."""
    words = [_WORD.findall(stem_of(name)) for name in names]
    if len(names) > 1:
        start = len(os.path.commonprefix(words))  # noqa: RUF071 (of lists, not of paths)
        end = len(os.path.commonprefix([name_words[start:][::-1] for name_words in words]))  # noqa: RUF071
        words = [name_words[start : len(name_words) - end] for name_words in words]
    return dict(zip(names, words, strict=True))


def _lies_in(name: str, folders: str) -> bool:
    return f"/{name_key(name)}".rpartition("/")[0].endswith(f"/{folders}")


def _require_partners(folder: Path, images: list[str], masks: list[str], bad: BadFiles) -> None:
    problems = [f"no {kind} for {some_of(names)}" for kind, names in (("mask", images), ("image", masks)) if names]
    if problems:
        error = FileNotFoundError(
            f"{folder} has {', and '.join(problems)}. Give each pair one name, "
            "or name the two folders with --images and --masks."
        )
        bad.report(error, *images, *masks)
