"""Finding a data set's files, and the split that each belongs to."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from capsnets.data.listing import is_clutter

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}
_MAX_DEPTH = 3  # deep enough for `MNIST/raw/` and `mnist/train/`, shallow enough not to crawl a disk


def find_files(folder: Path, wanted: Callable[[str], object]) -> list[Path]:
    """The least deeply nested files whose lower-case name is `wanted`. Hidden ones do not count."""
    folders = [os.fspath(folder)]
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


def split_named(name: str) -> str | None:
    """The split that a whole name means, such as "Valid" or "test_set"."""
    return _SPLIT_WORDS.get(re.sub(r"[-_ ]?(set|data)$", "", name.strip().lower()))


def splits_mentioned(name: str) -> set[str]:
    """Those that any word of `name` means."""
    return {_SPLIT_WORDS[word] for word in re.findall(r"t10k|[a-z]+", name.lower()) if word in _SPLIT_WORDS}


def split_of(path: Path) -> str | None:
    """The split that a word of the file's name gives, or else the whole name of its folder."""
    splits = splits_mentioned(path.name)
    if len(splits) > 1:
        raise ValueError(f"{path} names the splits {' and '.join(sorted(splits))}. Rename it to name one.")
    return splits.pop() if splits else split_named(path.parent.name)


def require_one_data_set(paths: list[Path]) -> None:
    """The files must lie in one folder, or in its `train`, `test` and like subfolders."""
    homes = {path.parent.parent if split_named(path.parent.name) else path.parent for path in paths}
    if len(homes) > 1:
        raise ValueError(f"There are data sets in {' and '.join(map(str, sorted(homes)))}. Give one of these folders.")
