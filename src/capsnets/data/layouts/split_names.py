"""Telling a split from the name of a file or a folder."""

import re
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


def split_named(name: str) -> str | None:
    """Return the split that a whole name means, such as "Valid" or "test_set"."""
    return _SPLIT_WORDS.get(re.sub(r"[-_ ]?(set|data)$", "", name.strip().lower()))


def splits_mentioned(name: str) -> set[str]:
    """Return the splits that any word of `name` means."""
    return {_SPLIT_WORDS[word] for word in re.findall(r"t10k|[a-z]+", name.lower()) if word in _SPLIT_WORDS}


def split_of(path: Path) -> str | None:
    """Return the split that a word of the file's name gives, or else the whole name of its folder."""
    splits = splits_mentioned(path.name)
    if len(splits) > 1:
        raise ValueError(f"{path} names the splits {' and '.join(sorted(splits))}. Rename it to name one.")
    return splits.pop() if splits else split_named(path.parent.name)


def require_one_data_set(paths: list[Path]) -> None:
    """Raise an error unless the files lie in one folder, or in that folder's split folders."""
    roots = {path.parent.parent if split_named(path.parent.name) else path.parent for path in paths}
    if len(roots) > 1:
        raise ValueError(f"There are data sets in {' and '.join(map(str, sorted(roots)))}. Give one of these folders.")


def split_in_path(name: str) -> str | None:
    """Return the split of the innermost folder of a path that mentions exactly one."""
    for folder in reversed(name.split("/")[:-1]):
        splits = splits_mentioned(folder)
        if len(splits) == 1:
            return splits.pop()
    return None


def shards_by_split(paths: list[Path]) -> dict[str, list[Path]]:
    """Group files by the split that they name. If none names one, all are training files."""
    unnamed = [path for path in paths if split_of(path) is None]
    if unnamed and len(unnamed) < len(paths):
        raise ValueError(
            f"The split of {unnamed[0]} is unclear. Put train, validation or test in its name, or move it."
        )
    shards: dict[str, list[Path]] = {}
    for path in paths:
        shards.setdefault(split_of(path) or "train", []).append(path)
    return shards
