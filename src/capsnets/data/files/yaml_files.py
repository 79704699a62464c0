"""YAML files, whose aliases can make a few bytes stand for billions of values."""

from pathlib import Path
from typing import Any

import yaml

from capsnets.data.files.text import read_text
from capsnets.data.limits import MAX_YAML_BYTES, MAX_YAML_VALUES


def read_yaml(path: Path, loader_type: type[yaml.BaseLoader | yaml.SafeLoader]) -> Any:
    """Return a file's content as `loader_type` reads it, or raise `ValueError` if it is invalid or too large."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"{path} is larger than {MAX_YAML_BYTES // 2**20} MiB, the limit for a YAML file.")
    try:
        loader = loader_type(read_text(path))
        root = loader.get_single_node()
        if root is not None and _count_values(root, {}) > MAX_YAML_VALUES:
            raise ValueError(f"{path} has more than {MAX_YAML_VALUES:,} values once its aliases are written out.")
        return None if root is None else loader.construct_document(root)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply, or has an alias within itself.") from None


def _count_values(node: yaml.Node, counted: dict[yaml.Node, int]) -> int:
    """Count the values under `node` with its aliases written out. A long text counts as several."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // 100
    if node not in counted:
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        counted[node] = 1 + sum(_count_values(part, counted) for part in parts)
    return counted[node]
