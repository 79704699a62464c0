"""The public data sets that are known by name: where each comes from, and what is safe to do to it."""

import hashlib
import io
import os
import re
import tempfile
import zipfile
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
    has_tags: bool = False
    """Whether an image has several labels."""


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


def _derive(base: str, writer: str, folder: Path) -> None:
    """Make a set from the one named `base`, with a function of `derived.sets`."""
    from capsnets.data.derived import sets  # Its readers import this module.

    getattr(sets, writer)(fetch(next(data for data in NAMED_DATA if data.name == base)), folder)


def _download_affnist(folder: Path) -> None:
    """Its publisher gives no checksums, but the archives have their own."""
    from capsnets.data.derived import sets

    with tempfile.TemporaryDirectory(dir=folder.parent) as published:
        for kind, name in (("just_centered", "training.mat"), ("transformed", "test.mat")):
            with urlopen(f"{_AFFNIST}/{kind}/{name}.zip", timeout=TIMEOUT_SECONDS) as response:
                zipfile.ZipFile(io.BytesIO(response.read())).extract(name, published)
        sets.write_affnist(Path(published), folder)


_AFFNIST = "https://www.cs.toronto.edu/~tijmen/affNIST/32x"
_SMALLNORB_FILES = {
    "smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat.gz": "66054832f9accfe74a0f4c36a75bc0a2",
    "smallnorb-5x46789x9x18x6x2x96x96-training-cat.mat.gz": "23c8b86101fbf0904a000b43d3ed2fd9",
    "smallnorb-5x46789x9x18x6x2x96x96-training-info.mat.gz": "51dee1210a742582ff607dfd94e332e3",
    "smallnorb-5x01235x9x18x6x2x96x96-testing-dat.mat.gz": "e4ad715691ed5a3a5f138751a4ceb071",
    "smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat.gz": "5aa791cd7e6016cf957ce9bdb93b8603",
    "smallnorb-5x01235x9x18x6x2x96x96-testing-info.mat.gz": "a9454f3864d7fd4bb3ea7fc3eb84924e",
}
_SVHN_FILES = {
    "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
}
_KMNIST_FILES = {
    "train-images-idx3-ubyte.gz": "bdb82020997e1d708af4cf47b453dcf7",
    "train-labels-idx1-ubyte.gz": "e144d726b3acfaa3e44228e80efcd344",
    "t10k-images-idx3-ubyte.gz": "5c965bf0a639b31b8f53240b1b52f4d7",
    "t10k-labels-idx1-ubyte.gz": "7320c461ea6c1c855c0b718fb2a4b134",
}
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_HIRAGANA = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")
DIGITS = tuple("0123456789")
TOYS = ("animal", "human", "airplane", "truck", "car")

NAMED_DATA = (
    NamedData(SAMPLE, None, True, _CLOTHES, (0x0917C565, 0x379F76FD)),
    NamedData(
        "fashion-mnist", partial(_from_hub, "zalando-datasets/fashion_mnist"), True, _CLOTHES, (0x2ED6E46A, 0x242BC73F)
    ),
    NamedData("mnist", partial(_from_hub, "ylecun/mnist"), False, DIGITS, (0xBA07E8EF, 0xEE8604D9)),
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
    NamedData("svhn", partial(download_checked, "http://ufldl.stanford.edu/housenumbers", _SVHN_FILES), False),
    NamedData(
        "smallnorb",
        partial(download_checked, "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small", _SMALLNORB_FILES),
        False,
    ),
    NamedData("smallnorb-azimuth", partial(_derive, "smallnorb", "write_novel_azimuths"), False, TOYS),
    NamedData("smallnorb-elevation", partial(_derive, "smallnorb", "write_novel_elevations"), False, TOYS),
    NamedData("affnist", _download_affnist, False, DIGITS),
    NamedData("affine-mnist", partial(_derive, "mnist", "write_affine_mnist"), False, DIGITS),
    NamedData("multi-mnist", partial(_derive, "mnist", "write_multi_mnist"), False, DIGITS, has_tags=True),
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
