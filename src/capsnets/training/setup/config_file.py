"""Settings from a YAML file and from arguments."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from capsnets.data.files.yaml_files import read_yaml


class SettingsLoader(yaml.SafeLoader):
    """Reads `1e-3` as a number, as YAML 1.2 does, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [_setting_name(key.value) for key, _ in node.value]
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


SettingsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d[eE][-+]?\d+$"), list("-+.0123456789")
)


def combine_settings(path: str | os.PathLike[str] | None, given: dict[str, Any]) -> dict[str, Any]:
    """The settings in the file at `path`, if any, overridden by those `given`. Unset ones are left out."""
    from_file = {} if path is None else read_settings(path)
    # Through JSON, paths become text, and tuples and NumPy's numbers become what YAML can store.
    given = json.loads(
        json.dumps({name: value for name, value in given.items() if value is not None}, default=_to_plain_data)
    )
    from_file, given = move_images_to_data(from_file), move_images_to_data(given)
    if "data" in given:  # the file's masks are those of its own data
        from_file.pop("masks", None)
    if is_run_config(from_file):
        for name in ("model", "recipe"):
            if given.get(name, from_file[name]) != from_file[name]:
                raise ValueError(
                    f"{path} holds every setting of the {name} {from_file[name]!r}, which would override those of "
                    f"{given[name]!r}. Leave the file out, or keep only the lines that you want in a copy of it."
                )
    merged = {name: value for name, value in from_file.items() if value is not None} | given
    if isinstance(from_file.get("options"), dict) and isinstance(given.get("options"), dict):
        merged["options"] = from_file["options"] | given["options"]
    return merged


def move_images_to_data(settings: dict[str, Any]) -> dict[str, Any]:
    """The same settings, with any `images` as their `data`."""
    if settings.get("images") is None:
        return settings
    if settings.get("data") is not None or settings.get("masks") is None:
        raise ValueError("images goes with masks, in place of data. For any other layout, give data alone.")
    return {name: value for name, value in settings.items() if name != "images"} | {"data": settings["images"]}


def is_run_config(settings: dict[str, Any]) -> bool:
    """Whether a run wrote these, and not a person, who would leave some of them out."""
    return {"model", "recipe", "options", "image_size", "seed", "holdout", "device", "precision"} <= settings.keys()


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Give a YAML file of settings, such as a run's config.yaml.")
    settings = read_yaml(path, SettingsLoader)
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold lines such as `epochs: 10`, with a space after each colon.")
    return {_setting_name(name): value for name, value in settings.items()}


def _to_plain_data(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise ValueError(f"Settings are numbers, text, paths, lists and mappings, but got a {type(value).__name__}.")
    return value.tolist()


def _setting_name(key: object) -> str:
    """Keys may be spelt as the flags are, and in any letter case."""
    return str(key).lower().replace("-", "_")
