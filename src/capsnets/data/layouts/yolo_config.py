"""The YAML file of a YOLO data set, which gives its root, its splits and its classes."""

import os
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from capsnets.data.files.yaml_files import read_yaml
from capsnets.utils.text import some_of

YAML_SUFFIXES = (".yaml", ".yml")
_SPLIT_KEYS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
_MAX_CLASSES = 100_000


class YoloConfig(NamedTuple):
    root: Path
    classes: tuple[str, ...] | None
    """`None` where they are only numbered."""
    split_paths: dict[Path, str]
    """The split of each folder or list of images."""
    class_count: int | None = None
    """Where it is known."""
    has_keypoints: bool = False


def find_yolo_config(folder: Path, files: list[str]) -> YoloConfig | None:
    """That of the YAML file at the top of `folder` or one below, if there is one."""
    names = [name for name in files if name.lower().endswith(YAML_SUFFIXES) and name.count("/") < 2]
    found = {name: setup for name in names if (setup := read_yolo_config(folder / name))}
    for depth in (0, 1):
        setups = {name: setup for name, setup in found.items() if name.count("/") == depth}
        first = next(iter(setups.values()), None)
        if (
            first
            and depth
            and not any(setup.split_paths or setup.classes != first.classes for setup in setups.values())
        ):
            return first._replace(root=folder)  # each split's folder may have a copy of the names
        if any(setup != first for setup in setups.values()):
            raise ValueError(f"{folder} has several YOLO files: {some_of(setups)}. Give one of them as the data.")
        if first:
            return first if first.split_paths else first._replace(root=folder)
    return None


def read_yolo_config(path: Path) -> YoloConfig | None:
    """`None` for a file that has neither `names` nor `nc`."""
    content = read_yaml(path, yaml.BaseLoader)  # a class called "no" stays text
    if not isinstance(content, dict) or not (content.get("names") or content.get("nc")):
        return None
    classes, count = _read_classes(path, content)
    root, split_paths = _find_root(path, str(content.get("path") or "")), dict[Path, str]()
    found = dict[str, Path]()
    for key, split in _SPLIT_KEYS.items():
        for path_in_file in content[key] if isinstance(content.get(key), list) else [content.get(key)]:
            if path_in_file not in (None, "", "null", "~") and str(path_in_file) not in found:  # val may repeat train
                found[str(path_in_file)] = _find_place(path, root, key, str(path_in_file), split_paths.keys())
                split_paths.setdefault(found[str(path_in_file)], split)
    return YoloConfig(root, classes, split_paths, count, "kpt_shape" in content)


def _read_classes(path: Path, content: dict[str, Any]) -> tuple[tuple[str, ...] | None, int]:
    names, count = content.get("names"), content.get("nc")
    if count and not (isinstance(count, str) and count.isdecimal() and 0 < int(count[:20]) <= _MAX_CLASSES):
        raise ValueError(f"nc in {path} must be the number of classes, of at most {_MAX_CLASSES:,}.")
    if not names:
        return None, int(str(count))
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
        raise ValueError(f"The names in {path} must be a list, or have a line `N: name` for each N from 0.")
    if count and int(count) != len(names):
        raise ValueError(f"{path} has nc {count}, but {len(names)} names. Make them agree.")
    return tuple(names), len(names)


def _find_root(file: Path, stated: str) -> Path:
    """`path` is absolute, or starts from the file's folder or the current one. Another machine's means the file's."""
    path = Path(stated.replace("\\", "/")).expanduser()
    options = (file.parent / path, path, file.parent / path.name, file.parent)
    return _normalized(next(option for option in options if option.is_dir()))


def _find_place(file: Path, root: Path, key: str, stated: str, taken: Container[Path]) -> Path:
    """As it is written, or else by the longest end of it that exists, as with Roboflow's `../train/images`."""
    parts = Path(stated.replace("\\", "/")).parts
    ends = (root.joinpath(*parts[start:]) for start in range(max(1, len(parts) - 1)))
    options = [*ends, *[root / parts[-1]] * bool(parts and (len(parts) == 2 or parts[-1].lower().endswith(".txt")))]
    options[1:] = (option for option in options[1:] if _normalized(option) not in taken)
    if (path_in_file := next((option for option in options if option.exists()), None)) is None:
        raise FileNotFoundError(
            f"{file} gives {stated!r} as {key}, but there is no such folder or list in {root}. Mend or remove it."
        )
    return _normalized(path_in_file)


def _normalized(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (keeps links, since labels lie beside them)
