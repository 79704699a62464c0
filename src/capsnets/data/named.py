"""The public data sets that are known by name: where each comes from, and what is safe to do to it."""

import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from capsnets.data.records import Records

SAMPLE = "fashion-mnist-sample"
TIMEOUT_SECONDS = 30.0
"""How long a server may stay silent."""


class NamedData(NamedTuple):
    """A public data set that can be asked for by name."""

    name: str
    download: Callable[[Path], object] | None
    """Fills an empty folder with the files. The sample has none, since it ships with the package."""
    mirrors: bool
    """Whether a mirrored image keeps its label."""
    classes: tuple[str, ...] | None = None
    """The names of the classes, for data sets whose files may not have them."""
    label_checksums: tuple[int, ...] = ()
    """The CRC-32 of each split's labels, which identifies a local copy."""
    class_outline: tuple[int, tuple[str, ...]] | None = None
    """The number of classes and the first few, which identify a local copy that names them."""


def _from_hub(repository: str, folder: Path) -> None:
    from huggingface_hub import snapshot_download  # It is slow to import.

    snapshot_download(repository, repo_type="dataset", allow_patterns="*.parquet", local_dir=folder)


def download_checked(address: str, md5_sums: dict[str, str], folder: Path) -> None:
    """Download each of the files that `md5_sums` names from under `address`."""
    for name, expected in md5_sums.items():
        with urlopen(f"{address}/{name}", timeout=TIMEOUT_SECONDS) as response:
            (folder / name).write_bytes(response.read())
        if hashlib.md5((folder / name).read_bytes(), usedforsecurity=False).hexdigest() != expected:
            raise OSError(f"{address}/{name} does not have its published checksum")


_KMNIST_FILES = {
    "train-images-idx3-ubyte.gz": "bdb82020997e1d708af4cf47b453dcf7",
    "train-labels-idx1-ubyte.gz": "e144d726b3acfaa3e44228e80efcd344",
    "t10k-images-idx3-ubyte.gz": "5c965bf0a639b31b8f53240b1b52f4d7",
    "t10k-labels-idx1-ubyte.gz": "7320c461ea6c1c855c0b718fb2a4b134",
}
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_HIRAGANA = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")

NAMED_DATA = (
    NamedData(SAMPLE, None, True, _CLOTHES, (0x0917C565, 0x379F76FD)),
    NamedData(
        "fashion-mnist", partial(_from_hub, "zalando-datasets/fashion_mnist"), True, _CLOTHES, (0x2ED6E46A, 0x242BC73F)
    ),
    NamedData("mnist", partial(_from_hub, "ylecun/mnist"), False, tuple("0123456789"), (0xBA07E8EF, 0xEE8604D9)),
    NamedData(
        "kmnist",
        partial(download_checked, "http://codh.rois.ac.jp/kmnist/dataset/kmnist", _KMNIST_FILES),
        False,
        _HIRAGANA,
    ),
    NamedData(
        "cifar10",
        partial(_from_hub, "uoft-cs/cifar10"),
        True,
        class_outline=(10, ("airplane", "automobile", "bird", "cat")),
    ),
    NamedData(
        "cifar100",
        partial(_from_hub, "uoft-cs/cifar100"),
        True,
        class_outline=(100, ("apple", "aquarium_fish", "baby")),
    ),
)


def find_named(name: str) -> NamedData | None:
    """Return the data set called `name`, if any. Letter case, hyphens, underscores and spaces do not matter."""
    without_separators = partial(re.sub, r"[-_ ]", "")
    return next(
        (data for data in NAMED_DATA if without_separators(data.name) == without_separators(name.lower())), None
    )


def recognize(records: Records) -> NamedData | None:
    """Return the named set that a split comes from, judged by its content and never by its path."""
    checksum = zlib.crc32(records.labels.astype("u1").tobytes()) if records.labels.dtype.kind in "iu" else None
    names = records.names or ()
    for data in NAMED_DATA:
        count, first = data.class_outline or (-1, ())
        if checksum in data.label_checksums or (len(names) == count and names[: len(first)] == first):
            return data
    return None


def fetch(data: NamedData) -> Path:
    """Return the folder that holds `data`, after downloading it if need be. It appears whole or not at all."""
    if data.download is None:
        return Path(__file__).with_name("sample")
    cache = Path(os.environ.get("CAPSNETS_DATA", "~/.cache/capsnets")).expanduser()
    folder = cache / data.name
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix=".download-") as scratch:
            staging = Path(scratch, data.name)
            staging.mkdir()
            try:
                data.download(staging)
            except Exception as error:  # Each client library has its own network errors.
                reason = str(error).strip().partition("\n")[0]
                raise OSError(
                    f"Could not download {data.name} ({reason}). Give a local folder of its files as the data instead."
                ) from error
            if not folder.exists():  # Another run may have been quicker.
                staging.rename(folder)
    return folder
