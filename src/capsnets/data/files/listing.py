"""The files under a folder of images, and how their names are compared."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from capsnets.data.files.names import normalize_unicode

IMAGE_SUFFIXES = (
    ".bmp",
    ".gif",
    ".jfif",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
MEDICAL_SUFFIXES = (".dcm", ".nii", ".nii.gz")
_OTHER_IMAGE_SUFFIXES = (".arw", ".avif", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jp2", ".jxl", ".nef")
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini"}
OUTPUT_MARK = ".capsnets"
"""A file in each folder of pictures that capsnets writes."""
_OUTPUT_FILES = ({OUTPUT_MARK}, {"config.yaml", "resume.pt"}, {"config.yaml", "history.csv"}, {"study.txt", "cells"})


class Listing(NamedTuple):
    """Sorted paths from the folder, with forward slashes. Hidden files, clutter and our own output are left out."""

    images: list[str]
    """Those in formats that cannot be decoded too, so that they are refused and not passed over."""
    others: list[str]


def list_files(folder: Path) -> Listing:
    listing = Listing([], [])
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        here = Path(parent)
        if here != folder and _is_output({*names, *folders}):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not is_clutter(name) and not _leads_back(here / name)]
        prefix = "" if here == folder else f"{here.relative_to(folder).as_posix()}/"
        for name in names:
            if not is_clutter(name):
                (listing.images if is_image_name(name) else listing.others).append(prefix + name)
    return Listing(*(sorted(names, key=normalize_unicode) for names in listing))


def list_from(folder: Path, inner: Path) -> Listing:
    """The files under `inner`, by their paths from `folder`, which it lies in."""
    prefix = "" if inner == folder else f"{inner.relative_to(folder).as_posix()}/"
    return Listing(*([prefix + name for name in names] for names in list_files(inner)))


def _is_output(names: set[str]) -> bool:
    """Whether a folder with these entries is a run, a study, or pictures that capsnets drew."""
    return any(marks <= names for marks in _OUTPUT_FILES)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + MEDICAL_SUFFIXES + _OTHER_IMAGE_SUFFIXES)


def without_suffix(name: str) -> str:
    return (name[:-3] if name.lower().endswith(".nii.gz") else name).rpartition(".")[0]


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder that it lies in."""
    return folder.is_symlink() and any(parent.resolve().is_relative_to(folder.resolve()) for parent in folder.parents)


def _fail(error: OSError) -> NoReturn:
    raise error


_MAX_DEPTH = 3  # deep enough for `MNIST/raw/` and `mnist/train/`, shallow enough not to crawl a disk


def find_files(folder: Path, wanted: Callable[[str], object]) -> list[Path]:
    """The least deeply nested files in `folder` whose lower-case name is `wanted`. Hidden ones do not count."""
    folders = [os.fspath(folder)] if folder.is_dir() else []
    for _ in range(_MAX_DEPTH):
        found, inner = [], []
        for entry in (entry for parent in folders for entry in os.scandir(parent) if not is_clutter(entry.name)):
            if entry.is_dir():
                inner += [entry.path] * os.access(entry, os.R_OK)
            elif wanted(entry.name.lower()):
                found.append(Path(entry))
        if found:
            return sorted(found)
        folders = inner
    return []
