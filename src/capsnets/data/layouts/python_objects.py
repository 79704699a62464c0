"""Telling the form of data that is given as Python objects: a pair of sequences, or a Dataset."""

import math
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset

IN_PYTHON = "<python>"
"""The location of data that was given as objects."""
_SAMPLED_ITEMS = 200


def first_target(data: Any) -> Any:
    """Return the first label, mask or boxes. It is `None` if there is none, or if looking would use it up."""
    split: Any = next(iter(data.values()), None) if isinstance(data, Mapping) else data
    if is_pair_of_sequences(split):
        return next(iter(split[1]), None)
    if is_map_style_dataset(split) and hasattr(split, "__len__") and len(split):
        return image_and_target(split[0], "the data")[1]
    return None


def sample_targets(split: Any) -> Any:
    """Return all targets of a pair, or an even sample of a Dataset's. Of one that can be read only once, none."""
    if is_pair_of_sequences(split):
        array = as_array(split[1])
        return list(split[1]) if array is None else array
    first = first_target(split)
    if first is None or isinstance(first, int) or math.prod(getattr(first, "shape", [0])) == 1:
        return []  # A number is one label, and each item costs an image.
    rows = range(0, len(split), math.ceil(len(split) / _SAMPLED_ITEMS))
    return [image_and_target(split[row], "the data")[1] for row in rows]


def as_array(targets: Any) -> np.ndarray | None:
    """Return an array, a tensor or a pandas table as a NumPy array, and `None` for anything else."""
    if isinstance(targets, Tensor):
        return targets.numpy(force=True)
    return np.asarray(targets) if isinstance(targets, np.ndarray) or hasattr(targets, "columns") else None


def is_pair_of_sequences(data: Any) -> bool:
    """Whether `data` is `(images, targets)`."""
    return isinstance(data, tuple | list) and len(data) == 2 and all(isinstance(part, Sized) for part in data)


def is_map_style_dataset(data: Any) -> bool:
    """Whether `data` is a Dataset that can be read in any order."""
    return hasattr(data, "__getitem__") and not isinstance(data, np.ndarray | Tensor | IterableDataset | str)


def image_and_target(item: Any, name: str) -> tuple[Any, Any]:
    """Unpack a Dataset's item, which is a pair or a dict. `name` names the Dataset in errors."""
    if isinstance(item, Mapping) and "image" in item:
        if "boxes" in item:
            return item["image"], item
        if key := next((key for key in ("label", "mask", "labels", "tags") if key in item), None):
            return item["image"], item[key]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ValueError(f"Each item of {name} must be a pair (image, label), or a dict with those keys.")
    return item[0], item[1]
