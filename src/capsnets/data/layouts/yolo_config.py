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
    """The names of the classes, or `None` if they are only numbered."""
    split_paths: dict[Path, str]
    """The split of each folder or list of images."""
    class_count: int | None = None
    """The number of classes, if it is known."""
    has_keypoints: bool = False


def find_yolo_config(folder: Path, files: list[str]) -> YoloConfig | None:
    """Read the YOLO file among `files` that lies at the top of `folder` or one level below, if any."""
    names = [name for name in files if name.lower().endswith(YAML_SUFFIXES) and name.count("/") < 2]
    all_configs = {name: config for name in names if (config := read_yolo_config(folder / name))}
    for depth in (0, 1):
        configs = {name: config for name, config in all_configs.items() if name.count("/") == depth}
        first = next(iter(configs.values()), None)
        if (
            first
            and depth
            and not any(config.split_paths or config.classes != first.classes for config in configs.values())
        ):
            return first._replace(root=folder)  # Each split's folder may have a copy of the names.
        if any(config != first for config in configs.values()):
            raise ValueError(f"{folder} has several YOLO files: {some_of(configs)}. Give one of them as the data.")
        if first:
            return first if first.split_paths else first._replace(root=folder)
    return None


def read_yolo_config(path: Path) -> YoloConfig | None:
    """Read a YOLO data set's file. Return `None` for YAML that has neither `names` nor `nc`."""
    content = read_yaml(path, yaml.BaseLoader)  # This loader keeps a class called "no" as text.
    if not isinstance(content, dict) or not (content.get("names") or content.get("nc")):
        return None
    classes, count = _read_classes(path, content)
    root = _find_root(path, str(content.get("path") or ""))
    split_paths: dict[Path, str] = {}
    seen: set[str] = set()
    for key, split in _SPLIT_KEYS.items():
        entries = content[key] if isinstance(content.get(key), list) else [content.get(key)]
        for entry in entries:
            if entry not in (None, "", "null", "~") and str(entry) not in seen:  # `val` may repeat `train`.
                seen.add(str(entry))
                split_paths.setdefault(_find_split_path(path, root, key, str(entry), split_paths.keys()), split)
    return YoloConfig(root, classes, split_paths, count, "kpt_shape" in content)


def _read_classes(path: Path, content: dict[str, Any]) -> tuple[tuple[str, ...] | None, int]:
    names = content.get("names")
    count = content.get("nc")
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
    """Resolve the key `path` from the file's folder or the current one. If that fails, use the file's folder."""
    path = Path(stated.replace("\\", "/")).expanduser()
    options = (file.parent / path, path, file.parent / path.name, file.parent)
    return _normalized(next(option for option in options if option.is_dir()))


def _find_split_path(file: Path, root: Path, key: str, stated: str, taken: Container[Path]) -> Path:
    """Find a split's folder or list as it is written, or else by the longest end of its path that exists.

    Roboflow writes `../train/images`, for example. A shortened path must not be one that another split has `taken`.
    """
    parts = Path(stated.replace("\\", "/")).parts
    shortened = [root.joinpath(*parts[start:]) for start in range(1, len(parts) - 1)]
    if len(parts) == 2 or (parts and parts[-1].lower().endswith(".txt")):
        shortened.append(root / parts[-1])
    options = [root.joinpath(*parts), *(option for option in shortened if _normalized(option) not in taken)]
    for option in options:
        if option.exists():
            return _normalized(option)
    raise FileNotFoundError(
        f"{file} gives {stated!r} as {key}, but there is no such folder or list in {root}. Mend or remove it."
    )


def _normalized(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (keeps links, since labels lie beside them)
