"""Data sets that are given as Python objects."""

import io
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset

from capsnets.data.images.arrays import as_image
from capsnets.data.images.stores import ImageFiles, ImageStore, SpooledImages
from capsnets.data.layouts.python_objects import as_array, image_and_target, is_map_style_dataset, is_pair_of_sequences
from capsnets.data.layouts.split_names import split_named
from capsnets.data.records import Images, Records

_FORMS = "a path, a name, a pair (images, labels), a Dataset of (image, label) pairs, or a dict of those two by split"
_CHECKED_ITEMS = 16


class Items(NamedTuple):
    """One split of data that is given as Python objects."""

    name: str
    """What messages call this split."""
    images: Images
    target: Callable[[int], Any]
    """Returns a row's label, mask or boxes, as they were given."""
    classes: tuple[str, ...] | None = None
    array: np.ndarray | None = None
    """All targets, if they were given as one array."""


def read_objects(data: Any) -> dict[str, Records]:
    """`data` is a pair `(images, labels)` or a Dataset, or a mapping from split names to those."""
    splits = {}
    for split, items in read_items(data).items():
        labels = _as_labels(map(items.target, range(len(items.images))), items.name)
        splits[split] = Records(items.images, labels, items.classes)
    return splits


def read_items(data: Any) -> dict[str, Items]:
    """Return each split's images and a way to get their targets. `data` is as for `read_objects`."""
    if not isinstance(data, Mapping):
        return {"train": _read_split(data, "the data")}
    splits = {split_named(str(name)): part for name, part in data.items()}
    if None in splits or len(splits) < max(len(data), 1):
        raise ValueError(f"The keys of the data must be train, validation and test, but are {list(data)}.")
    return {str(split): _read_split(part, f"the {split} data") for split, part in splits.items()}


class _IndexedImages(ImageStore):
    """Reads one item at a time, since a Dataset need not be safe for threads."""

    def __init__(self, items: Any, image_of: Callable[[Any], Any], name: str) -> None:
        self._items = items
        self._image_of = image_of
        self._name = name
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return as_image(self._image_of(self.item(index)), self.origin(index))

    def item(self, index: Any) -> Any:
        with self._lock:
            return self._items[int(index)]

    def origin(self, index: int) -> str:
        return f"item {index} of {self._name}"


def _read_split(data: Any, name: str) -> Items:
    if is_pair_of_sequences(data):
        array, columns = as_array(data[1]), getattr(data[1], "columns", ())
        titles = tuple(map(str, columns)) if len(columns) > 1 else None
        # A pandas Series is indexed by label, so it becomes a list.
        images, targets = (list(part) if hasattr(part, "iloc") else part for part in data)
        targets = array if len(columns) and array is not None else targets
        if len(images) != len(targets):
            raise ValueError(f"There are {len(images)} images but {len(targets)} labels in {name}.")
        if len(images) and isinstance(images[0], str | os.PathLike):
            return Items(name, ImageFiles(Path(), list(map(os.fspath, images))), targets.__getitem__, titles, array)
        return Items(name, _IndexedImages(images, lambda image: image, name), targets.__getitem__, titles, array)
    names = getattr(data, "classes", None)
    names = tuple(map(str, names)) if isinstance(names, list | tuple) else None
    if isinstance(data, IterableDataset):
        spool = SpooledImages(lambda content, _: np.load(io.BytesIO(content)))
        return Items(name, spool, list(_spool_images(data, spool, name)).__getitem__, names)
    if not is_map_style_dataset(data):
        raise ValueError(f"The data must be {_FORMS}, but {name} is a {type(data).__name__}.")
    items = _IndexedImages(data, lambda item: image_and_target(item, name)[0], name)
    _check_deterministic(items, name)
    return Items(name, items, lambda row: image_and_target(items.item(row), name)[1], names)


def _check_deterministic(images: Images, name: str) -> None:
    """Refuse random transforms. Images are read once, so one draw would be trained and tested on."""
    if not all(
        np.array_equal(images[index], images[index], equal_nan=True)
        for index in range(min(len(images), _CHECKED_ITEMS))
    ):
        raise ValueError(
            f"An item of {name} is another image each time. Leave out its random transforms, "
            "and ask for shift, rotate, zoom or flip instead."
        )


def _spool_images(items: Iterable[Any], spool: SpooledImages, name: str) -> Iterator[Any]:
    """Append each item's image to `spool`, and yield its target."""
    spool.start_part(name)
    for item in items:
        image, label = image_and_target(item, name)
        content = io.BytesIO()
        np.save(content, as_image(image, spool.origin(len(spool))))
        spool.append(content.getvalue())
        yield label


def _as_labels(labels: Iterable[Any], name: str) -> np.ndarray:
    values: list[int | str] = []
    for label in labels:
        value = label.item() if hasattr(label, "item") and math.prod(label.shape) == 1 else label
        if isinstance(value, int | float) and float(value).is_integer():
            value = int(value)
        elif not isinstance(value, str) or not value.strip():
            advice = ' If an image has several tags, give task="multilabel".' if np.iterable(value) else ""
            raise ValueError(
                f"Label {len(values)} of {name} must be one whole number or a name, but is {value!r}.{advice}"
            )
        values.append(value)
    return np.array(values)


def class_names_of(splits: dict[str, Items]) -> tuple[str, ...] | None:
    return next((items.classes for items in splits.values() if items.classes), None)


def to_numpy(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
