"""The train, validation and test splits, in memory or streamed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from capsnets.data.annotations import Annotations
from capsnets.data.holdout import divide_training_rows
from capsnets.data.images import survey
from capsnets.data.labels import find_classes, index_labels
from capsnets.data.limits import check_image_size
from capsnets.data.masks import Masks
from capsnets.data.records import Images
from capsnets.data.source import Source
from capsnets.data.stores import origin_of
from capsnets.data.stream import ImageStream, in_order

SPLITS = ("train", "validation", "test")
_MASKS_PER_TASK = 64


class Loading(NamedTuple):
    """How images are to be read. What is `None` is inferred."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    white: int | None = None
    """In 16-bit images."""
    cache_gib: float = 2.0
    """Files whose resized images take more than this are streamed."""
    workers: int | None = None
    max_side: int = 64
    """Of an inferred size."""
    letterbox: bool = False


@dataclass(frozen=True)
class Split:
    """Some rows of one of a source's splits. All fields but `rows` cover the whole of that split."""

    pixels: Tensor | ImageStream
    """uint8 `[count, channels, H, W]`."""
    originals: Images
    rows: Tensor
    """int64 `[count]`."""
    annotations: Annotations | None
    held_targets: Tensor | None
    """Labels, or what `annotations` give for these pixels if that is kept in memory."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        if isinstance(self.pixels, ImageStream):
            return self.pixels.channels or 0, *self.pixels.size
        return self.pixels.shape[1], self.pixels.shape[2], self.pixels.shape[3]

    @property
    def labels(self) -> Tensor:
        """int64 `[count]`, in classification."""
        return next(self.targets([torch.arange(len(self), device=self.rows.device)]))

    def select(self, places: Tensor) -> Self:
        return replace(self, rows=self.rows[places])

    def at_most(self, count: int | None) -> Self:
        """A fixed random draw, in the rows' order."""
        if count is None or count >= len(self):
            return self
        return self.select(torch.from_numpy(np.sort(np.random.RandomState(0).permutation(len(self))[:count])))

    def images(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """uint8 `[batch, channels, H, W]` for each batch of places in this split."""
        rows = (self.rows[places] for places in batches)
        return self.pixels.read(rows) if isinstance(self.pixels, ImageStream) else map(self.pixels.__getitem__, rows)

    def targets(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Labels `[batch]`, or what `Annotations.resized` gives, for each batch of places."""
        rows = (self.rows[places] for places in batches)
        if self.held_targets is not None:
            return map(self.held_targets.__getitem__, rows)
        assert self.annotations
        return in_order(partial(self.annotations.resized, size=self.image_shape[1:]), map(Tensor.tolist, rows))

    def class_counts(self, classes: int) -> Tensor:
        """`[classes]`: the images, pixels or boxes of each."""
        if self.annotations:
            return torch.from_numpy(self.annotations.count(self.rows.tolist()))
        return self.labels.bincount(minlength=classes)

    def origins(self) -> list[str]:
        """Each image's file or row."""
        return [origin_of(self.originals, row) for row in self.rows.tolist()]

    def to(self, device: torch.device) -> Self:
        """A split that is streamed, even in part, stays on the host."""
        if isinstance(self.pixels, ImageStream) or self.held_targets is None:
            return self
        moved = {name: getattr(self, name).to(device) for name in ("pixels", "rows", "held_targets")}
        return replace(self, **moved)


class TrainingData(NamedTuple):
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    white: int
    """The level that 16-bit images were read with."""

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.validation, self.test


def load_training_data(source: Source, holdout: float, loading: Loading) -> TrainingData:
    """All three splits, with every image checked. One that the files lack is `holdout` of each training class."""
    if "train" not in source.splits:
        raise ValueError(
            f"{source.location} has {' and '.join(source.splits)} files, but none to train on. "
            "Add files with train in their names."
        )
    classes, parts = find_classes(source), divide_training_rows(source, holdout)
    # Before the images, which take far longer.
    targets = {split: _find_targets(source, split, classes) for split in source.splits}
    found = survey(source.splits["train"].images, loading.max_side)
    size, white = loading.size or found.size, loading.white or found.white
    check_image_size(size)

    def load(split: str, channels: int | None) -> Split:
        stream = ImageStream(source.splits[split].images, size, channels, white, loading.workers, loading.letterbox)
        fits = len(stream.images) * math.prod(size) * (channels or found.channels) <= loading.cache_gib * 2**30
        rows = torch.arange(len(stream.images))
        whole = Split(stream.load() if fits else stream.checked(), stream.images, rows, *targets[split])
        if fits and isinstance(whole.annotations, Masks):
            return replace(whole, held_targets=torch.cat(list(whole.targets(rows.split(_MASKS_PER_TASK)))))
        return whole

    pool = load("train", loading.channels)
    splits = {split: load(split, pool.image_shape[0]) for split in source.splits if split != "train"}
    splits |= {split: pool.select(rows) for split, rows in parts.items()}
    for split in (split for split in parts if not splits[split].class_counts(len(classes)).any()):
        raise ValueError(f"{source.location} has too few annotated images to leave any for a {split} split.")
    return TrainingData(classes, **splits, white=white)


def stream_split(source: Source, split: str, classes: tuple[str, ...], stream: ImageStream) -> Split:
    """One of the splits that the files have, whole. `stream` reads its images."""
    return Split(stream, stream.images, torch.arange(len(stream.images)), *_find_targets(source, split, classes))


def _find_targets(source: Source, split: str, classes: tuple[str, ...]) -> tuple[Annotations | None, Tensor | None]:
    annotations = source.splits[split].annotations
    return (annotations.with_classes(classes), None) if annotations else (None, index_labels(source, split, classes))
