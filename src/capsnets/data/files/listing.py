"""Listing the files under a folder, without hidden files and the clutter that operating systems leave."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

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
"""The name of a file that marks each folder of pictures that capsnets writes."""
_OUTPUT_FILES = ({OUTPUT_MARK}, {"config.yaml", "resume.pt"}, {"config.yaml", "history.csv"}, {"study.txt", "cells"})
_MAX_SEARCH_DEPTH = 3  # This reaches into `MNIST/raw/` and `mnist/train/`, but does not crawl a whole disk.


class Listing(NamedTuple):
    """The files under a folder, as sorted paths from that folder with forward slashes."""

    images: list[str]
    """This includes formats that cannot be decoded, so that they are reported and not silently ignored."""
    others: list[str]


def list_files(folder: Path) -> Listing:
    """List the files at any depth under `folder`, following links.

    Hidden files, clutter, and the runs, studies and pictures that capsnets wrote are left out.
    """
    images: list[str] = []
    others: list[str] = []
    for level in _walk(folder, may_enter=lambda path: not _links_to_ancestor(Path(path)), skip_output=True):
        for prefix, names in level.items():
            for name in names:
                (images if is_image_name(name) else others).append(prefix + name)
    return Listing(sorted(images, key=normalize_unicode), sorted(others, key=normalize_unicode))


def find_files(folder: Path, matches: Callable[[str], object]) -> list[Path]:
    """Find the least deeply nested files whose lower-case name `matches`, at most two folders below `folder`.

    Hidden files and unreadable subfolders are ignored, and nothing deeper than the first match is listed.
    """
    if not folder.is_dir():
        return []
    levels = _walk(folder, may_enter=lambda path: os.access(path, os.R_OK), skip_output=False)
    for level in islice(levels, _MAX_SEARCH_DEPTH):
        paths: list[Path] = []
        for prefix, names in level.items():
            paths += [folder / (prefix + name) for name in names if matches(name.lower())]
        if paths:
            return sorted(paths)
    return []


def list_from(folder: Path, subfolder: Path) -> Listing:
    """List the files under `subfolder`, by their paths from `folder`."""
    prefix = "" if subfolder == folder else f"{subfolder.relative_to(folder).as_posix()}/"
    images, others = list_files(subfolder)
    return Listing([prefix + name for name in images], [prefix + name for name in others])


def _walk(folder: Path, may_enter: Callable[[str], bool], skip_output: bool) -> Iterator[dict[str, list[str]]]:
    """Yield the file names at each depth, by their folder's prefix, such as "" or "train/cat/".

    A depth is read only when it is asked for.

    Args:
        may_enter: says whether a subfolder is read.
        skip_output: leave out the subfolders that capsnets wrote.
    """
    root = os.fspath(folder)  # Joining strings is far quicker than joining Paths.
    prefixes = [""]
    while prefixes:
        level = {}
        deeper: list[str] = []
        for prefix in prefixes:
            path = f"{root}/{prefix[:-1]}" if prefix else root
            if prefix and not may_enter(path):
                continue
            files, subfolders = _read_folder(path)
            if prefix and skip_output and _is_output({*files, *subfolders}):
                continue
            level[prefix] = [name for name in files if not is_clutter(name)]
            deeper += [f"{prefix}{name}/" for name in subfolders if not is_clutter(name)]
        yield level
        prefixes = deeper


def _read_folder(folder: str) -> tuple[list[str], list[str]]:
    """Return the names of a folder's files and those of its subfolders. A broken link counts as a file."""
    files: list[str] = []
    subfolders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                is_folder = entry.is_dir()
            except OSError:
                is_folder = False
            (subfolders if is_folder else files).append(entry.name)
    return files, subfolders


def _is_output(names: set[str]) -> bool:
    """Whether a folder with these entries is a run, a study, or pictures that capsnets drew."""
    return any(marks <= names for marks in _OUTPUT_FILES)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + MEDICAL_SUFFIXES + _OTHER_IMAGE_SUFFIXES)


def without_suffix(name: str) -> str:
    return (name[:-3] if name.lower().endswith(".nii.gz") else name).rpartition(".")[0]


def _links_to_ancestor(folder: Path) -> bool:
    """Whether `folder` is a link to a folder above it, which would be walked forever."""
    return folder.is_symlink() and any(parent.resolve().is_relative_to(folder.resolve()) for parent in folder.parents)
