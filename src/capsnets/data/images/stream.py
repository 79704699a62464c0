"""Decoding and resizing on worker threads, a bounded number of batches ahead."""

import os
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from capsnets.data.files.bad_files import BadFiles, BrokenImageError
from capsnets.data.images.image_format import ImageFormat
from capsnets.data.images.stores import origin_of
from capsnets.data.records import Images
from capsnets.data.splitting.samples import UNREADABLE, fingerprint
from capsnets.utils.text import some_of

_MAX_WORKERS = 16
_ROWS_PER_TASK = 64


def threaded_map[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Yield `work(item)` for each item, in order, while threads work a bounded number of items ahead.

    Reading, decoding and resizing all release the interpreter's lock. By default there is a thread for each core.
    """
    workers = workers or min(os.cpu_count() or 1, _MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, "capsnets-data")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _Batch(NamedTuple):
    pixels: Tensor
    fingerprints: list[int]
    errors: dict[str, ValueError | OSError]


@dataclass(frozen=True)
class ImageStream:
    """Images as `[count, channels, H, W]`, read again whenever they are needed."""

    images: Images
    image_format: ImageFormat
    workers: int | None = None

    def read(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Return the images at each batch of rows."""
        return threaded_map(self._read, batches, self.workers)

    def scan(self, in_memory: bool, bad: BadFiles) -> tuple[Tensor | Self, np.ndarray]:
        """Decode every image once. Return them, as a tensor if `in_memory` or else as a stream, and their hashes."""
        if in_memory and self._needs_no_conversion():
            fingerprints = np.fromiter(map(fingerprint, self.images), np.int64)
            return torch.tensor(self.images).movedim(3, 1), fingerprints
        batches: list[Tensor] = []
        channels = 0
        all_fingerprints = array("q")
        errors: dict[str, ValueError | OSError] = {}
        starts = range(0, len(self.images), _ROWS_PER_TASK)
        for batch in threaded_map(self._scan_from, starts, self.workers):
            channels = max(channels, batch.pixels.shape[1])
            all_fingerprints.extend(batch.fingerprints)
            errors |= batch.errors
            if in_memory:
                batches.append(batch.pixels)
        _report_errors(errors, bad)
        if not in_memory:
            return replace(self, image_format=replace(self.image_format, channels=channels)), np.array(all_fingerprints)
        pixels = batches[0].new_empty(len(self.images), *self.image_format.size, channels).movedim(3, 1)
        for rows in reversed(pixels.split(_ROWS_PER_TASK)):  # Each batch is freed once it is copied.
            rows.copy_(batches.pop())
        return pixels, np.array(all_fingerprints)

    def _needs_no_conversion(self) -> bool:
        images = self.images
        image_format = self.image_format
        is_bytes = (
            isinstance(images, np.ndarray)
            and images.dtype == image_format.dtype == np.uint8
            and not image_format.window
        )
        return is_bytes and np.shape(images)[1:] == (*image_format.size, image_format.channels or 1)

    def _read(self, rows: Tensor) -> Tensor:
        images = self.images
        image_format = self.image_format
        return image_format.stack(image_format.prepare(images[row], origin_of(images, row)) for row in rows.tolist())

    def _scan_from(self, start: int) -> _Batch:
        image_format = self.image_format
        prepared = []
        fingerprints = []
        errors: dict[str, ValueError | OSError] = {}
        for row in range(start, min(start + _ROWS_PER_TASK, len(self.images))):
            origin = origin_of(self.images, row)
            try:
                prepared.append(image_format.prepare(image := self.images[row], origin))
                fingerprints.append(fingerprint(image))
            except (BrokenImageError, OSError) as error:
                prepared.append(np.zeros((*image_format.size, image_format.channels or 1), image_format.dtype))
                fingerprints.append(UNREADABLE)
                errors[origin] = error.with_traceback(None)  # The traceback would keep the image in memory.
        return _Batch(image_format.stack(prepared), fingerprints, errors)


def _report_errors(errors: dict[str, ValueError | OSError], bad: BadFiles) -> None:
    """Report all unreadable images at once, so that the user does not find them one run at a time."""
    if len(errors) > 1 and not bad.skip:
        first, *others = errors
        bad.report(ValueError(f"{errors[first]} Nor could {some_of(others, 20)} be read."))
    for origin, error in errors.items():
        bad.report(error, origin)
