"""The files under a folder of images, and how their names are compared."""

import os
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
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
MEDICAL_SUFFIXES = (".dcm", ".nii", ".nii.gz")
_OTHER_IMAGE_SUFFIXES = (".arw", ".avif", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jp2", ".jxl", ".nef")
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini"}
OUTPUT_MARK = ".capsnets"
"""A file in each folder of pictures that capsnets writes."""
_OUTPUT_FILES = ({OUTPUT_MARK}, {"config.yaml", "resume.pt"}, {"config.yaml", "history.csv"}, {"study.txt", "cells"})
_WHOLE_NUMBER = re.compile(r"\d{1,99}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+\d\d")
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))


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
    return Listing(*(sorted(names, key=composed) for names in listing))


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


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards do not."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """The same for all spellings that a person would take for one name."""
    return tidied(name).casefold()


def plain_number(name: str) -> str:
    """A whole number such as "01", "1.0" or NumPy's "1.000e+00" as "1". Other text stays as it is."""
    if _WHOLE_NUMBER.fullmatch(name) and (number := Decimal(name.replace(",", "."))) == int(number):
        return str(int(number))
    return name


def tidied(name: str) -> str:
    """Without the differences that a person cannot see, such as a space that does not break."""
    return " ".join((name if name.isascii() else composed(name).translate(_INVISIBLE)).split())


def some_of(names: Iterable[str], most: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder that it lies in."""
    return folder.is_symlink() and any(parent.resolve().is_relative_to(folder.resolve()) for parent in folder.parents)


def _fail(error: OSError) -> NoReturn:
    raise error
