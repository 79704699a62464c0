"""CIFAR-10's and CIFAR-100's own files, in the Python and the binary version."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsnets.data.files.listing import find_files
from capsnets.data.files.text import read_class_names
from capsnets.data.layouts.split_names import require_one_data_set
from capsnets.data.readers.reader import register_format
from capsnets.data.records import Records
from capsnets.settings import DataSettings

_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32


class _Release(NamedTuple):
    train: tuple[str, ...]
    test: str
    label_bytes: int
    labels_key: str
    names_key: str


_CIFAR10 = _Release(tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch", 1, "labels", "label_names")
_CIFAR100 = _Release(("train",), "test", 2, "fine_labels", "fine_label_names")
# Each download is known by its file of class names; those that end in .txt are binary versions.
_RELEASES = {
    "batches.meta": _CIFAR10,
    "meta": _CIFAR100,
    "batches.meta.txt": _CIFAR10,
    "fine_label_names.txt": _CIFAR100,
}


@register_format("classification", "CIFAR")
def read_cifar_folder(folder: Path, settings: DataSettings | None = None) -> dict[str, Records]:
    """Return the splits of an unpacked CIFAR archive."""
    meta_files = find_files(folder, _RELEASES.__contains__)
    if not meta_files:
        return {}
    require_one_data_set(meta_files)
    meta = meta_files[0]
    release = _RELEASES[meta.name.lower()]
    is_binary = meta.suffix.lower() == ".txt"
    names = read_class_names(meta) if is_binary else _unpickle(meta, lambda content: tuple(content[release.names_key]))

    suffix = ".bin" if is_binary else ""
    read_batch = _read_binary if is_binary else _read_pickled
    splits = {}
    for split, stems in (("train", release.train), ("test", (release.test,))):
        paths = [meta.with_name(stem + suffix) for stem in stems]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise FileNotFoundError(f"{meta.parent} lacks {', '.join(missing)}. Unpack the whole CIFAR archive.")
        pixels, labels = zip(*(read_batch(path, release) for path in paths), strict=True)
        splits[split] = Records(
            np.concatenate(pixels).transpose(0, 2, 3, 1), np.concatenate(labels), names, meta if is_binary else None
        )
    return splits


def _read_binary(path: Path, release: _Release) -> tuple[np.ndarray, np.ndarray]:
    content = np.fromfile(path, np.uint8)
    record_size = release.label_bytes + _IMAGE_BYTES
    if not content.size or content.size % record_size:
        raise ValueError(
            f"{path} is truncated: {content.size:,} bytes are not whole records of {record_size}. Download it again."
        )
    records = content.reshape(-1, record_size)
    return records[:, release.label_bytes :].reshape(-1, *_IMAGE_SHAPE), records[:, release.label_bytes - 1]


def _read_pickled(path: Path, release: _Release) -> tuple[np.ndarray, np.ndarray]:
    def extract(content: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        labels = np.array(content[release.labels_key], np.int64)
        return content["data"].reshape(len(labels), *_IMAGE_SHAPE), labels

    return _unpickle(path, extract)


class _ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and nothing else, so that a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "_reconstruct" and module in ("numpy.core.multiarray", "numpy._core.multiarray"):
            return np.empty(0).__reduce__()[0]
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _unpickle(path: Path, extract: Callable[[dict[str, Any]], Any]) -> Any:
    with path.open("rb") as file:
        try:
            return extract(_ArraysOnly(file, encoding="latin1").load())
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise ValueError(f"{path} is not a whole CIFAR file ({error!r}). Download it again.") from error
