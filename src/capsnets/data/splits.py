"""A split's images and targets, in memory or streamed."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from capsnets.data.annotations import Annotations
from capsnets.data.images.stores import origin_of
from capsnets.data.images.stream import ImageStream, threaded_map
from capsnets.data.records import Images, Records
from capsnets.data.splitting.samples import find_units

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    """Some rows of one of a source's splits. All fields but `rows` cover the whole of that split."""

    pixels: Tensor | ImageStream
    """`[count, channels, H, W]` from 0 to 255: uint8, or float32 for deeper images."""
    originals: Images
    """The images as the reader gave them, before resizing."""
    all_fingerprints: np.ndarray
    rows: Tensor
    """int64 `[count]`: the rows of the other fields that belong to this split."""
    annotations: Annotations | None
    held_targets: Tensor | None
    """The labels, or the resized masks if they are kept in memory."""
    group_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """As `Records.groups`."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        if isinstance(self.pixels, ImageStream):
            return self.pixels.image_format.channels or 0, *self.pixels.image_format.size
        return self.pixels.shape[1], self.pixels.shape[2], self.pixels.shape[3]

    @property
    def labels(self) -> Tensor:
        """The class indices, as int64 `[count]`. Only classification has them."""
        return next(self.targets([torch.arange(len(self), device=self.rows.device)]))

    @property
    def fingerprints(self) -> np.ndarray:
        """A hash of each image's original pixels, as int64 `[count]`."""
        return self.all_fingerprints[self.rows.cpu().numpy()]

    def select(self, indices: Tensor) -> Self:
        """Return the split of the samples at `indices`."""
        return replace(self, rows=self.rows[indices])

    def at_most(self, count: int | None) -> Self:
        """Return a fixed random draw of at most `count` samples, in their order."""
        if count is None or count >= len(self):
            return self
        return self.select(torch.from_numpy(np.sort(np.random.RandomState(0).permutation(len(self))[:count])))

    def evenly_spaced_batches(self, max_count: int) -> tuple[Tensor, ...]:
        """Return at most `max_count` evenly spaced indices, in batches of 64."""
        return torch.arange(0, len(self), math.ceil(len(self) / max_count)).split(64)

    def images(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield images `[batch, channels, H, W]` from 0 to 255, for each batch of indices into this split."""
        rows = (self.rows[indices] for indices in batches)
        return self.pixels.read(rows) if isinstance(self.pixels, ImageStream) else map(self.pixels.__getitem__, rows)

    def targets(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield labels `[batch]`, or what `Annotations.resized` gives, for each batch of indices."""
        rows = (self.rows[indices] for indices in batches)
        if self.held_targets is not None:
            return map(self.held_targets.__getitem__, rows)
        assert self.annotations
        return threaded_map(partial(self.annotations.resized, size=self.image_shape[1:]), map(Tensor.tolist, rows))

    def class_counts(self, classes: int) -> Tensor:
        """Return the number of images, pixels or boxes of each class: `[classes]`."""
        if self.annotations:
            return torch.from_numpy(self.annotations.count(self.rows.tolist()))
        return self.labels.bincount(minlength=classes)

    def origins(self) -> list[str]:
        """Return each image's file or row."""
        return [origin_of(self.originals, row) for row in self.rows.tolist()]

    def groups(self) -> np.ndarray:
        """Return the name of each image's group as text `[count]`, which is empty for an image that is alone.

        Images that any column of groups connects, and copies of one image, share a name. It is taken from the
        coarsest column, or else it is the origin of the first of them.
        """
        fingerprints, rows = self.all_fingerprints, self.rows.cpu().numpy()
        records = Records(self.originals, fingerprints, groups=self.group_columns, fingerprints=fingerprints)
        units = find_units(records)
        shared = np.flatnonzero(np.bincount(units) > 1).tolist()
        names = {unit: origin_of(self.originals, unit) for unit in shared}
        if self.group_columns:
            column = min(self.group_columns.values(), key=lambda cells: len(set(cells)) + (cells == "").sum())
            names |= {unit: name for unit, name in zip(units.tolist(), column.tolist(), strict=True) if name}
        return np.array([names.get(unit, "") for unit in units[rows].tolist()], str)

    def to(self, device: torch.device) -> Self:
        """Move the split to `device`. One whose images or targets are not all in memory stays on the host."""
        if isinstance(self.pixels, ImageStream) or self.held_targets is None:
            return self
        moved = {name: getattr(self, name).to(device) for name in ("pixels", "rows", "held_targets")}
        return replace(self, **moved)
