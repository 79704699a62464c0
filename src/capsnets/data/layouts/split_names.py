"""Finding a data set's files, and the split that each belongs to."""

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
