"""Images that are read when they are asked for, from any thread."""

import tempfile
import threading
import weakref
from abc import abstractmethod
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsnets.data.images.decoding import decode_image, read_image
from capsnets.data.records import Images

SPOOL_BYTES = 2**28


class ImageStore(Sequence[np.ndarray]):
    """A sequence of images `[H, W, channels]` that can say where each came from."""

    @abstractmethod
    def origin(self, index: int) -> str:
        """Return where an image came from, for messages."""


def origin_of(images: Images, index: int) -> str:
    return images.origin(index) if isinstance(images, ImageStore) else f"image {index}"


class ImageFiles(ImageStore):
    """Image files, by their paths from `folder`."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self.folder = folder
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        return read_image(self.folder / self.names[index])

    def origin(self, index: int) -> str:
        return self.names[index]


class SpooledImages(ImageStore):
    """Images that could only be read in order. Their bytes are kept in memory while few, then in a temporary file."""

    def __init__(self, decode: Callable[[bytes, str], np.ndarray] = decode_image) -> None:
        self._decode = decode
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        self._parts: list[tuple[int, str]] = []

    def start_part(self, name: str) -> None:
        """The images that follow are the rows of `name`."""
        self._parts.append((len(self), name))

    def append(self, content: bytes) -> None:
        self._file.seek(self._offsets[-1])
        self._offsets.append(self._offsets[-1] + self._file.write(content))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        start, stop = self._offsets[index], self._offsets[index + 1]
        with self._lock:
            self._file.seek(start)
            content = self._file.read(stop - start)
        return self._decode(content, self.origin(index))

    def origin(self, index: int) -> str:
        first, name = next(part for part in reversed(self._parts) if part[0] <= index)
        return f"row {index - first} of {name}"
