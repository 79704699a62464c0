"""Data sets that are given as Python objects."""

import io
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from capsnets.data.arrays import as_image
from capsnets.data.files import split_named
from capsnets.data.records import Images, Records
from capsnets.data.stores import ImageFiles, ImageStore, SpooledImages

_FORMS = "a path, a name, a pair (images, labels), a Dataset of (image, label) pairs, or a dict of those two by split"
_REPEATED_ITEMS = 16


def read_objects(data: Any) -> dict[str, Records]:
    """`data` is a pair `(images, labels)` or a Dataset, or a mapping from split names to those."""
    if not isinstance(data, Mapping):
        return {"train": _read_split(data, "the data")}
    splits = {split_named(str(name)): part for name, part in data.items()}
    if None in splits or len(splits) < max(len(data), 1):
        raise ValueError(f"The keys of the data must be train, validation and test, but are {list(data)}.")
    return {str(split): _read_split(part, f"the {split} data") for split, part in splits.items()}


class _Items(ImageStore):
    """Reads one item at a time, since a Dataset need not be safe for threads."""

    def __init__(self, items: Any, pick: Callable[[Any], Any], name: str) -> None:
        self._items, self._pick, self._name, self._lock = items, pick, name, threading.Lock()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        with self._lock:
            item = self._items[int(index)]
        return as_image(self._pick(item), self.origin(index))

    def origin(self, index: int) -> str:
        return f"item {index} of {self._name}"


def _read_split(data: Any, name: str) -> Records:
    if isinstance(data, tuple | list) and len(data) == 2 and all(isinstance(part, Sized) for part in data):
        images, labels = (list(part) if hasattr(part, "iloc") else part for part in data)  # pandas indexes by label
        if len(images) != len(labels):
            raise ValueError(f"There are {len(images)} images but {len(labels)} labels in {name}.")
        if len(images) and isinstance(images[0], str | os.PathLike):
            return Records(ImageFiles(Path(), list(map(os.fspath, images))), _as_labels(labels, name))
        return Records(_Items(images, lambda image: image, name), _as_labels(labels, name))
    if isinstance(data, np.ndarray | Tensor | DataLoader | str) or not hasattr(data, "__getitem__"):
        raise ValueError(f"The data must be {_FORMS}, but {name} is a {type(data).__name__}.")

    names = getattr(data, "classes", None)
    names = tuple(map(str, names)) if isinstance(names, list | tuple) else None
    if not isinstance(data, IterableDataset):
        labels = (_as_pair(data[index], name)[1] for index in range(len(data)))
        records = Records(_Items(data, lambda item: _as_pair(item, name)[0], name), _as_labels(labels, name), names)
        _check_repeats(records.images, name)
        return records
    spool = SpooledImages(lambda content, _: np.load(io.BytesIO(content)))
    return Records(spool, _as_labels(_spool_images(data, spool, name), name), names)


def _check_repeats(images: Images, name: str) -> None:
    """Images are read once and some are held out, so a random transform would be frozen, and would be tested on."""
    if not all(np.array_equal(images[index], images[index]) for index in range(min(len(images), _REPEATED_ITEMS))):
        raise ValueError(
            f"An item of {name} is another image each time. Leave out its random transforms, "
            "and ask for shift, rotate, zoom or flip instead."
        )


def _spool_images(items: Iterable[Any], spool: SpooledImages, name: str) -> Iterator[Any]:
    """Yields the labels."""
    spool.start_part(name)
    for item in items:
        (image, label), content = _as_pair(item, name), io.BytesIO()
        np.save(content, as_image(image, spool.origin(len(spool))))
        spool.append(content.getvalue())
        yield label


def _as_pair(item: Any, name: str) -> tuple[Any, Any]:
    if isinstance(item, Mapping) and {"image", "label"} <= item.keys():
        return itemgetter("image", "label")(item)
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ValueError(f"Each item of {name} must be a pair (image, label), or a dict with those keys.")
    return item[0], item[1]


def _as_labels(labels: Iterable[Any], name: str) -> np.ndarray:
    values: list[int | str] = []
    for label in labels:
        value = label.item() if hasattr(label, "item") and math.prod(label.shape) == 1 else label
        if isinstance(value, int | float) and float(value).is_integer():
            value = int(value)
        elif not isinstance(value, str) or not value.strip():
            raise ValueError(f"Label {len(values)} of {name} must be one whole number or a name, but is {value!r}.")
        values.append(value)
    return np.array(values)
