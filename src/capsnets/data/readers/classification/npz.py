"""NumPy archives with the images and the labels of each split, as MedMNIST's and Keras' are."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from capsnets.data.images.arrays import has_channels_first
from capsnets.data.layouts.split_names import split_named
from capsnets.data.limits import MAX_WHOLE_FILE_BYTES
from capsnets.data.records import Records

_MEDMNIST_KEY = re.compile(r"(?P<split>\w+)_(?P<kind>images|labels)")
_KERAS_KEY = re.compile(r"(?P<kind>[xy])_(?P<split>\w+)")


def read_npz(path: Path) -> dict[str, Records]:
    """Read arrays such as `train_images`, `[count, H, W]` or `[count, H, W, channels]`, and `train_labels`."""
    arrays: dict[str, dict[str, np.ndarray]] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_WHOLE_FILE_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.0f} GiB, and the limit is {MAX_WHOLE_FILE_BYTES // 2**30}")
        with np.load(path, allow_pickle=False) as content:
            for key in content.files:
                match = _MEDMNIST_KEY.fullmatch(key.lower()) or _KERAS_KEY.fullmatch(key.lower())
                if match and (split := split_named(match["split"])):
                    kind = "images" if match["kind"] in ("images", "x") else "labels"
                    arrays.setdefault(split, {})[kind] = content[key]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"Could not read {path} as a NumPy archive ({error}).") from error
    if not arrays or any(len(pair) < 2 for pair in arrays.values()):
        raise ValueError(f"{path} needs train_images and train_labels, and may have the same for val and test.")
    return {split: _as_records(path, split, pair["images"], pair["labels"]) for split, pair in arrays.items()}


def _as_records(path: Path, split: str, images: np.ndarray, labels: np.ndarray) -> Records:
    about = f"The {split} split of {path} has images {list(images.shape)} and labels {list(labels.shape)}"
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all() or (labels.sum(1) != 1).any():
            raise ValueError(f"{about}: several for an image, but a classifier takes one.")
        labels = labels.argmax(1)
    labels = labels.reshape(-1)
    is_whole = labels.dtype.kind in "biu" or (labels.dtype.kind == "f" and (labels == np.rint(labels)).all())
    if images.ndim not in (3, 4) or len(images) != len(labels) or images.dtype.kind not in "bfiu":
        raise ValueError(f"{about}, but needs numbers [count, H, W] or [count, H, W, channels], and a label for each.")
    if images.ndim == 4 and (
        has_channels_first(images.shape[1:]) or min(images.shape[1:]) == max(images.shape[1:]) > 4
    ):
        raise ValueError(f"{about}: volumes, or channels that come first. It needs [count, H, W, channels].")
    if not is_whole and labels.dtype.kind != "U":
        raise ValueError(f"{about}, which must be whole numbers or names.")
    return Records(images if images.ndim == 4 else images[..., None], labels.astype(np.int64) if is_whole else labels)
