"""Finding a data set's files, and the split that each belongs to."""

import re
from collections.abc import Callable
from pathlib import Path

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
# Deep enough for `MNIST/raw/` and `mnist/train/`, shallow enough not to crawl a disk.
_DEPTHS = ("*", "*/*", "*/*/*")


def find_files(folder: Path, wanted: Callable[[str], object]) -> list[Path]:
    """The least deeply nested files whose lower-case name is `wanted`. Hidden ones do not count."""
    for pattern in _DEPTHS:
        found = [
            path for path in sorted(folder.glob(pattern)) if wanted(path.name.lower()) and is_visible_file(path, folder)
        ]
        if found:
            return found
    return []


def is_visible_file(path: Path, folder: Path) -> bool:
    """False for folders, and for the likes of `._x.jpg` and `.cache/x.jpg` under `folder`."""
    return not any(part.startswith(".") for part in path.relative_to(folder).parts) and path.is_file()


def split_of(path: Path) -> str | None:
    """The split that a word of the file's name gives, or else the whole name of its folder."""
    splits = {_SPLIT_WORDS[word] for word in re.findall(r"t10k|[a-z]+", path.name.lower()) if word in _SPLIT_WORDS}
    if len(splits) > 1:
        raise ValueError(f"{path} names the splits {' and '.join(sorted(splits))}. Rename it to name one.")
    return splits.pop() if splits else _SPLIT_WORDS.get(path.parent.name.lower())


def require_one_data_set(paths: list[Path]) -> None:
    """The files must lie in one folder, or in its `train`, `test` and like subfolders."""
    homes = {path.parent.parent if path.parent.name.lower() in _SPLIT_WORDS else path.parent for path in paths}
    if len(homes) > 1:
        raise ValueError(f"There are data sets in {' and '.join(map(str, sorted(homes)))}. Give one of these folders.")
