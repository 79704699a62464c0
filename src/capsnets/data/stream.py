"""Decoding and resizing on worker threads, a bounded number of batches ahead."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from capsnets.data.images import BrokenImageError, check_channels, stack_images
from capsnets.data.listing import some_of
from capsnets.data.records import Images
from capsnets.data.stores import origin_of

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_WORKERS, _ROWS_PER_TASK = 16, 64


def in_order(work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None) -> Iterator[Result]:
    """`map`, run ahead on threads. Reading, decoding and resizing all release the interpreter's lock."""
    workers = workers or min(os.cpu_count() or 1, _MAX_WORKERS)
    pool, pending = ThreadPoolExecutor(workers, "capsnets-data"), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class ImageStream:
    """Images as uint8 `[count, channels, *size]`, read again whenever they are needed."""

    images: Images
    size: tuple[int, int]
    channels: int | None
    """`None` until `checked` has seen whether any image is in colour."""
    white: int
    workers: int | None = None
    letterbox: bool = False

    def read(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """The images at each batch of rows."""
        return in_order(self._read, batches, self.workers)

    def checked(self) -> Self:
        """Decode every image once, so that a broken one is found now."""
        return replace(self, channels=max(batch.shape[1] for batch in self._read_all()))

    def load(self) -> Tensor:
        if isinstance(self.images, np.ndarray) and self.images.shape[1:] == (
            *self.size,
            self.channels or self.images.shape[3],
        ):
            return torch.tensor(self.images).movedim(3, 1)
        batches = list(self._read_all())
        channels = max(batch.shape[1] for batch in batches)
        pixels = torch.empty(len(self.images), *self.size, channels, dtype=torch.uint8).movedim(3, 1)
        for rows in reversed(pixels.split(_ROWS_PER_TASK)):  # a batch is freed as its copy is made
            rows.copy_(batches.pop())
        return pixels

    def _read(self, rows: Tensor) -> Tensor:
        images = (self.images[row] for row in rows.tolist())
        return stack_images(images, self.size, self.channels, self.white, self.letterbox)

    def _read_all(self) -> Iterator[Tensor]:
        batches, seen = torch.arange(len(self.images)).split(_ROWS_PER_TASK), set()
        try:
            for batch in self.read(batches):
                seen.add(batch.shape[1])
                yield batch
        except (BrokenImageError, OSError) as error:
            # Name them all at once, or the user would find them a run at a time.
            others = [name for name in in_order(self._name_if_broken, range(len(self.images)), self.workers) if name][
                1:
            ]
            raise ValueError(str(error) + (f" Nor could {some_of(others, 20)} be read." if others else "")) from error
        check_channels(seen)

    def _name_if_broken(self, row: int) -> str | None:
        try:
            self.images[row]
        except (BrokenImageError, OSError):
            return origin_of(self.images, row)
        return None
