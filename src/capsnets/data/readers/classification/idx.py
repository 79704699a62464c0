"""IDX, the format of MNIST, Fashion-MNIST and KMNIST."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from capsnets.data.files.listing import find_files
from capsnets.data.layouts.split_names import require_one_data_set, split_of
from capsnets.data.limits import check_idx_size
from capsnets.data.readers.reader import register_format
from capsnets.data.records import Records
from capsnets.settings import DataSettings

_NAME = re.compile(r"(?P<stem>.*)(?P<kind>images|labels)[-._]idx\d[-._]ubyte(\.gz)?")
_UNSIGNED_BYTES = b"\x00\x00\x08"


@register_format("classification", "IDX")
def read_idx_folder(folder: Path, settings: DataSettings | None = None) -> dict[str, Records]:
    """Return the splits among files such as `train-images-idx3-ubyte.gz`, gzipped or not."""
    paths = find_files(folder, _NAME.fullmatch)
    require_one_data_set(paths)
    pairs: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in paths:
        name = _NAME.fullmatch(path.name.lower())
        assert name is not None
        pairs.setdefault((path.parent, name["stem"]), {}).setdefault(name["kind"], path)

    splits = {}
    for pair in pairs.values():
        path = next(iter(pair.values()))
        if len(pair) < 2:
            missing = "labels-idx1-ubyte" if "images" in pair else "images-idx3-ubyte"
            stem = re.split("images|labels", path.name, flags=re.IGNORECASE)[0]
            raise FileNotFoundError(f"{path} needs {stem}{missing} or {stem}{missing}.gz beside it.")
        split = split_of(path) or "train"
        if split in splits:
            raise ValueError(f"{path} is a second set of {split} images. Give each data set a folder of its own.")
        images = read_idx(pair["images"], axes=3)
        labels = read_idx(pair["labels"], axes=1)
        if len(images) != len(labels):
            raise ValueError(
                f"{pair['images']} has {len(images)} images, but {pair['labels']} has {len(labels)} labels."
            )
        splits[split] = Records(images[..., None], labels)
    return splits


def read_idx(path: Path, axes: int) -> np.ndarray:
    """Return an array of unsigned bytes with `axes` axes."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            header = file.read(4 + 4 * axes)
            if len(header) < 4 + 4 * axes or header[:4] != _UNSIGNED_BYTES + bytes([axes]):
                raise ValueError(
                    f"{path} does not start as an IDX file of bytes with {axes} axes does. Download it again."
                )
            shape = np.frombuffer(header, ">u4", offset=4).tolist()
            check_idx_size(path, *shape)
            content = file.read(math.prod(shape) + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a whole gzip file ({error}). Download it again, or drop the .gz if it is unpacked."
        ) from error
    if len(content) != math.prod(shape):
        held = f"{len(content):,}" if len(content) < math.prod(shape) else "more"
        raise ValueError(
            f"{path} is truncated or damaged: its header promises {math.prod(shape):,} values, "
            f"but it holds {held}. Download it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)
