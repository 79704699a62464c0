"""The MATLAB files in which SVHN and affNIST are published."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.files.listing import find_files
from capsnets.data.layouts.split_names import require_one_data_set
from capsnets.data.named import DIGITS
from capsnets.data.readers.reader import register_format
from capsnets.data.records import Records
from capsnets.settings import DataSettings

_SVHN_FILES = {"train_32x32.mat": "train", "test_32x32.mat": "test"}
_AFFNIST_FILES = {"training.mat": "train", "validation.mat": "validation", "test.mat": "test"}
_AFFNIST_SIDE = 40


@register_format("classification", "SVHN")
def read_svhn_folder(folder: Path, settings: DataSettings | None = None) -> dict[str, Records]:
    """Return the cropped digits' two splits. The extra training images are not used, as in the capsule papers."""

    def extract(content: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2)), content["y"].ravel() % 10  # 10 stands for 0

    return {split: _read(path, "SVHN", extract) for split, path in _find(folder, _SVHN_FILES).items()}


@register_format("classification", "affNIST")
def read_affnist_folder(folder: Path, settings: DataSettings | None = None) -> dict[str, Records]:
    """Return the splits among `training.mat`, `validation.mat` and `test.mat`, if those hold affNIST's digits."""

    def extract(content: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        digits = content["affNISTdata"][0, 0]
        return digits["image"].T.reshape(-1, _AFFNIST_SIDE, _AFFNIST_SIDE, 1), digits["label_int"].ravel()

    paths = _find(folder, _AFFNIST_FILES, _holds_affnist)
    return {split: _read(path, "affNIST", extract) for split, path in paths.items()}


def _find(folder: Path, splits: dict[str, str], belongs: Callable[[Path], bool] = Path.is_file) -> dict[str, Path]:
    paths = list(filter(belongs, find_files(folder, splits.__contains__)))
    require_one_data_set(paths)
    return {splits[path.name.lower()]: path for path in paths}


def _holds_affnist(path: Path) -> bool:
    """Other data sets have files of these names too, perhaps in a version of the format that SciPy does not read."""
    from scipy.io import whosmat

    try:
        return any(name == "affNISTdata" for name, *_ in whosmat(path))
    except Exception:
        return False


def _read(path: Path, title: str, extract: Callable[[dict[str, Any]], tuple[np.ndarray, np.ndarray]]) -> Records:
    from scipy.io import loadmat

    try:
        images, labels = extract(loadmat(path))
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything.
        raise ValueError(f"{path} is not a whole {title} file ({error!r:.100}). Download it again.") from error
    if len(images) != len(labels) or not np.isin(labels, range(10)).all():
        raise ValueError(f"{path} does not have a digit for each of its images. Download it again.")
    return Records(images, labels.astype(np.int64), DIGITS)
