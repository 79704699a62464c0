"""The files under a folder of images, and how their names are compared."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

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
_OTHER_IMAGE_SUFFIXES = (".arw", ".avif", ".cr2", ".cr3", ".dcm", ".dng", ".heic", ".heif", ".jp2", ".jxl", ".nef")
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini"}


class Listing(NamedTuple):
    """Sorted paths from the folder, with forward slashes. Hidden files and the systems' own are in neither list."""

    images: list[str]
    """Those in formats that cannot be decoded too, so that they are refused and not passed over."""
    others: list[str]


def list_files(folder: Path) -> Listing:
    listing = Listing([], [])
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        here = Path(parent)
        folders[:] = [name for name in folders if not is_clutter(name) and not _leads_back(here / name)]
        prefix = "" if here == folder else f"{here.relative_to(folder).as_posix()}/"
        for name in names:
            if not is_clutter(name):
                (listing.images if is_image_name(name) else listing.others).append(prefix + name)
    return Listing(*(sorted(names, key=composed) for names in listing))


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + _OTHER_IMAGE_SUFFIXES)


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards do not."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """The same for all spellings that a person would take for one name."""
    return composed(name).strip().casefold()


def some_of(names: Iterable[str], most: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder that it lies in."""
    return folder.is_symlink() and any(parent.resolve().is_relative_to(folder.resolve()) for parent in folder.parents)


def _fail(error: OSError) -> NoReturn:
    raise error
