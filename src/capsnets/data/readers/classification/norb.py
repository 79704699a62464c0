"""smallNORB's own files: stereo pairs of toys, with the viewpoint of each."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnets.data.files.listing import find_files
from capsnets.data.layouts.split_names import require_one_data_set
from capsnets.data.limits import check_idx_size
from capsnets.data.named import TOYS
from capsnets.data.readers.reader import register_format
from capsnets.data.records import Records
from capsnets.settings import DataSettings

_NAME = re.compile(r"smallnorb-.*-(?P<split>training|testing)-(?P<kind>dat|cat|info)\.mat(\.gz)?")
_SPLITS = {"training": "train", "testing": "test"}
_DTYPES: dict[int, np.dtype] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}
_MIN_STORED_AXES, _MAX_AXES = 3, 4  # the header has three sizes even for fewer axes


class Views(NamedTuple):
    """One split's pictures, and where each was taken from."""

    records: Records
    """The two cameras are the images' two channels."""
    elevations: np.ndarray
    """`[count]` degrees above the horizon, from 30 to 70."""
    azimuths: np.ndarray
    """`[count]` degrees, from 0 to 340."""


@register_format("classification", "smallNORB")
def read_norb_folder(folder: Path, settings: DataSettings | None = None) -> dict[str, Records]:
    """Return the splits among files such as `smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat.gz`."""
    return {split: _read_records(files) for split, files in _find_splits(folder).items()}


def read_views(folder: Path) -> dict[str, Views]:
    """`read_norb_folder`, with the viewpoints."""
    splits = {}
    for split, files in _find_splits(folder).items():
        records = _read_records(files)
        info = _read_matrix(_beside(files, "info"))
        if info.shape != (len(records.labels), 4):
            raise ValueError(f"{files['info']} does not have four numbers for each picture. Download it again.")
        splits[split] = Views(records, 30 + 5 * info[:, 1], 10 * info[:, 2])
    return splits


def _find_splits(folder: Path) -> dict[str, dict[str, Path]]:
    paths = find_files(folder, _NAME.fullmatch)
    require_one_data_set(paths)
    splits: dict[str, dict[str, Path]] = {}
    for path in paths:
        name = _NAME.fullmatch(path.name.lower())
        assert name is not None
        splits.setdefault(_SPLITS[name["split"]], {}).setdefault(name["kind"], path)
    return splits


def _beside(files: dict[str, Path], kind: str) -> Path:
    if kind not in files:
        raise FileNotFoundError(f"{next(iter(files.values()))} needs the file that ends in -{kind}.mat.gz beside it.")
    return files[kind]


def _read_records(files: dict[str, Path]) -> Records:
    images, labels = (_read_matrix(_beside(files, kind)) for kind in ("dat", "cat"))
    if images.ndim != 4 or labels.shape != images.shape[:1] or not np.isin(labels, range(len(TOYS))).all():
        raise ValueError(f"{files['cat']} does not have a class for each picture of {files['dat'].name}.")
    return Records(images.transpose(0, 2, 3, 1), labels, TOYS)


def _read_matrix(path: Path) -> np.ndarray:
    damaged = f"{path} is not a whole smallNORB file. Download it again."
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, axes = struct.unpack("<2I", file.read(8))
            if magic not in _DTYPES or not 1 <= axes <= _MAX_AXES:
                raise ValueError(damaged)
            stored = max(axes, _MIN_STORED_AXES)
            shape = struct.unpack(f"<{stored}I", file.read(4 * stored))[:axes]
            check_idx_size(path, *shape)
            size = math.prod(shape) * _DTYPES[magic].itemsize
            content = file.read(size + 1)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(damaged) from error
    if len(content) != size:
        raise ValueError(damaged)
    return np.frombuffer(content, _DTYPES[magic]).reshape(shape)
