"""Writing each derived set as one `.npz` file, from the folder of the set that it is made from."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from capsnets.data.derived import digits
from capsnets.data.files.bad_files import BadFiles
from capsnets.data.readers.classification.norb import Views, read_views
from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.settings import DataSettings

Arrays = tuple[np.ndarray, np.ndarray]
"""Images and their labels."""
_AFFNIST_MARGIN = 6  # around a centered digit of 28x28


def write_novel_azimuths(source: Path, folder: Path) -> None:
    _write_novel_views(source, folder, lambda views: (views.azimuths <= 40) | (views.azimuths >= 300))


def write_novel_elevations(source: Path, folder: Path) -> None:
    _write_novel_views(source, folder, lambda views: views.elevations <= 40)


def _write_novel_views(source: Path, folder: Path, is_familiar: Callable[[Views], np.ndarray]) -> None:
    """The training toys from a third of the viewpoints, and the test toys from the others."""
    splits = {}
    for split, views in read_views(source).items():
        rows = is_familiar(views) == (split == "train")
        splits[split] = np.asarray(views.records.images)[rows], views.records.labels[rows]
    _write(folder, splits)


def write_affnist(source: Path, folder: Path) -> None:
    """`source` has affNIST's centered training digits, which are moved at random, and its distorted test digits."""
    splits = _read_digits(source)
    centered, labels = splits["train"]
    inner = slice(_AFFNIST_MARGIN, -_AFFNIST_MARGIN)
    moved = digits.place(centered[:, inner, inner], digits.AFFINE_SIDE, np.random.RandomState(0))
    _write(folder, splits | {"train": (moved, labels)})


def write_affine_mnist(source: Path, folder: Path) -> None:
    splits, random = _read_digits(source), np.random.RandomState(0)  # NumPy promises never to change this stream.
    (train, train_labels), (test, test_labels) = splits["train"], splits["test"]
    moved, distorted = digits.place(train, digits.AFFINE_SIDE, random), digits.distort(test, random)
    _write(folder, {"train": (moved, train_labels), "test": (distorted, test_labels)})


def write_multi_mnist(source: Path, folder: Path) -> None:
    splits, random = _read_digits(source), np.random.RandomState(0)
    _write(folder, {split: digits.overlap(*splits[split], random) for split in ("train", "test")})


def _read_digits(source: Path) -> dict[str, Arrays]:
    splits = ClassificationReader().read_path(source, DataSettings(), BadFiles()).splits
    return {
        split: (np.stack([image[..., 0] for image in records.images]), records.labels)
        for split, records in splits.items()
    }


def _write(folder: Path, splits: dict[str, Arrays]) -> None:
    if not splits.keys() >= {"train", "test"}:
        raise ValueError("the set that it is made from lacks its training or its test files")
    arrays = {
        f"{split}_{kind}": array
        for split, pair in splits.items()
        for kind, array in zip(("images", "labels"), pair, strict=True)
    }
    np.savez(folder / "images.npz", allow_pickle=False, **arrays)
