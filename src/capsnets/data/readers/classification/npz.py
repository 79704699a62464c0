"""NumPy archives with the images and the labels of each split, as MedMNIST's and Keras' are."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.files.listing import find_files
from capsnets.data.images.arrays import has_channels_first
from capsnets.data.layouts.split_names import split_named
from capsnets.data.limits import MAX_WHOLE_FILE_BYTES
from capsnets.data.records import Records

_MEDMNIST_KEY = re.compile(r"(?P<split>\w+)_(?P<kind>images|labels)")
_KERAS_KEY = re.compile(r"(?P<kind>[xy])_(?P<split>\w+)")


def find_archive(path: Path) -> Path | None:
    """Return `path` if it is a `.npz` file, or else the only one in that folder, if any."""
    if path.is_file():
        return path if path.suffix.lower() == ".npz" else None
    archives = find_files(path, lambda name: name.endswith(".npz"))
    return archives[0] if len(archives) == 1 else None


def read_npz(path: Path) -> dict[str, Records]:
    """Read arrays such as `train_images`, `[count, H, W]` or `[count, H, W, channels]`, and `train_labels`."""
    return {split: _as_records(path, split, **arrays) for split, arrays in read_arrays(path).items()}


def read_arrays(path: Path, kinds: Collection[str] = ("images", "labels")) -> dict[str, dict[str, np.ndarray]]:
    """Return each split's arrays of these `kinds`."""
    arrays: dict[str, dict[str, np.ndarray]] = {}
    with _opened(path) as content:
        for key in content.files:
            match = _MEDMNIST_KEY.fullmatch(key.lower()) or _KERAS_KEY.fullmatch(key.lower())
            if match and (split := split_named(match["split"])):
                kind = "images" if match["kind"] in ("images", "x") else "labels"
                if kind in kinds:
                    arrays.setdefault(split, {})[kind] = np.atleast_1d(content[key])
    if not arrays or any(len(found) < len(kinds) for found in arrays.values()):
        raise ValueError(f"{path} needs train_images and train_labels, and may have the same for val and test.")
    return arrays


def read_names(path: Path) -> tuple[str, ...] | None:
    """Return the entries of the array `classes`, if there is one."""
    with _opened(path) as content:
        return tuple(content["classes"].astype(str).ravel().tolist()) if "classes" in content.files else None


def checked_images(path: Path, split: str, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a split's images as `[count, H, W, channels]`, or raise an error if they do not suit its `labels`."""
    about = _describe(path, split, images, labels)
    if images.ndim not in (3, 4) or len(images) != len(labels) or images.dtype.kind not in "bfiu":
        raise ValueError(f"{about}, but needs numbers [count, H, W] or [count, H, W, channels], and a label for each.")
    if images.ndim == 4 and (
        has_channels_first(images.shape[1:]) or min(images.shape[1:]) == max(images.shape[1:]) > 4
    ):
        raise ValueError(f"{about}: volumes, or channels that come first. It needs [count, H, W, channels].")
    return images if images.ndim == 4 else images[..., None]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_WHOLE_FILE_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.0f} GiB, and the limit is {MAX_WHOLE_FILE_BYTES // 2**30}")
        with np.load(path, allow_pickle=False) as content:
            yield content
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"Could not read {path} as a NumPy archive ({error}).") from error


def _as_records(path: Path, split: str, images: np.ndarray, labels: np.ndarray) -> Records:
    about = _describe(path, split, images, labels)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all() or (labels.sum(1) != 1).any():
            raise ValueError(f"{about}: several for an image, or none. For tags, give --task multilabel.")
        labels = labels.argmax(1)
    labels = labels.reshape(-1)
    is_whole = labels.dtype.kind in "biu" or (labels.dtype.kind == "f" and (labels == np.rint(labels)).all())
    images = checked_images(path, split, images, labels)
    if not is_whole and labels.dtype.kind != "U":
        raise ValueError(f"{about}, which must be whole numbers or names.")
    return Records(images, labels.astype(np.int64) if is_whole else labels)


def _describe(path: Path, split: str, images: np.ndarray, labels: np.ndarray) -> str:
    return f"The {split} split of {path} has images {list(images.shape)} and labels {list(labels.shape)}"
