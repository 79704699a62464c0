"""Decoding a source's images once, and making its splits of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from capsnets.data.annotations import Annotations
from capsnets.data.images.image_format import ImageFormat, Window
from capsnets.data.images.stream import ImageStream
from capsnets.data.images.survey import choose_levels, survey
from capsnets.data.labels import find_classes, index_labels
from capsnets.data.limits import check_image_size
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.source import Source
from capsnets.data.splits import Split
from capsnets.data.splitting.holdout import Division, divide
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.utils.text import some_of

_MASKS_PER_TASK = 64
Targets = tuple[Annotations | None, Tensor | None]


class Loading(NamedTuple):
    """How images are to be read. What is `None` is inferred."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    window: Window | None = None
    cache_gib: float = 2.0
    """Files whose resized images take more than this are streamed."""
    workers: int | None = None
    max_side: int = 64
    """Of an inferred size."""
    letterbox: bool = False
    inherited_window: Window | None = None
    """That of the weights which are fine-tuned."""
    image_format: ImageFormat | None = None
    """That of a run which is resumed. With it, nothing is inferred."""


class TrainingData(NamedTuple):
    classes: tuple[str, ...]
    image_format: ImageFormat
    notes: list[str]
    train: Split
    validation: Split | None = None
    test: Split | None = None

    @property
    def splits(self) -> tuple[Split, ...]:
        return tuple(split for split in (self.train, self.validation, self.test) if split is not None)

    def record(self, earlier: TrainingRecord) -> TrainingRecord:
        """What a model has seen once it has gone on from `earlier` to these splits."""
        none = np.empty(0, np.int64)
        is_drawn = self.test is not None and self.test.originals is self.train.originals
        return earlier.after_run(
            self.train.fingerprints,
            none if self.validation is None else self.validation.fingerprints,
            self.test.fingerprints if self.test is not None and is_drawn else none,
        )

    def checksum(self) -> int:
        """Of the classes, and of every image and every label, mask or box in each split."""
        content = xxhash.xxh3_64(ascii(self.classes).encode())
        for split in self.splits:
            targets = split.annotations.fingerprints(split.rows.tolist()) if split.annotations else split.labels
            content.update(np.concatenate([[len(split)], split.fingerprints, targets], dtype=np.int64).data)
        return int.from_bytes(content.digest(), signed=True)


def load_training_data(
    source: Source,
    holdout: float,
    loading: Loading,
    divide_source: Callable[[Source, float], Division] = divide,
    before_decoding: Callable[[ImageFormat, int], object] = lambda *_: None,
) -> TrainingData:
    """The splits, with every image checked.

    Args:
        divide_source: as `holdout.divide`.
        before_decoding: is told the format and the number of classes before the long work starts.
    """
    if "train" not in source.splits:
        raise ValueError(
            f"{source.location} has {' and '.join(source.splits)} files, but none to train on. "
            "Add files with train in their names."
        )
    classes = find_classes(source)
    targets = {split: find_targets(source, split, classes) for split in source.splits}  # far quicker than the images
    image_format = loading.image_format or _choose_format(source, loading)
    before_decoding(image_format, len(classes))

    wholes = {}
    for split in sorted(source.splits, key=lambda split: split != "train"):
        fits = image_format.bytes_of(len(source.splits[split].labels)) <= loading.cache_gib * 2**30
        source, wholes[split] = load_split(source, split, targets[split], image_format, fits, loading.workers)
        image_format = replace(image_format, channels=wholes["train"].image_shape[0])

    parts, notes = divide_source(source, holdout)
    splits = {split: wholes[files].select(torch.from_numpy(rows)) for split, (files, rows) in parts.items()}
    counts = {split: own.class_counts(len(classes)) for split, own in splits.items()}
    for split, own in counts.items():
        if not own.any():
            raise ValueError(f"{source.location} has too few annotated images to leave any for a {split} split.")
        absent = [
            name for name, count, trained in zip(classes, own, counts["train"], strict=True) if trained > 0 == count
        ]
        if absent:
            notes.append(f"The {split} split has none of {some_of(absent, 10)}, so its scores say nothing of them.")
    return TrainingData(classes, image_format, notes, **splits)


def load_split(
    source: Source, split: str, targets: Targets, image_format: ImageFormat, holds: bool, workers: int | None = None
) -> tuple[Source, Split]:
    """Decode one of the splits that the files have. Returns the source with their fingerprints, and the whole split.

    Args:
        holds: keep the images in memory, and do not stream them.
    """
    records = source.splits[split]
    pixels, fingerprints = ImageStream(records.images, image_format, workers).scan(holds, source.bad)
    rows = torch.arange(len(fingerprints))
    whole = Split(pixels, records.images, fingerprints, rows, *targets)
    if holds and isinstance(whole.annotations, Masks):
        whole = replace(whole, held_targets=torch.cat(list(whole.targets(rows.split(_MASKS_PER_TASK)))))
    return source._replace(splits=source.splits | {split: records._replace(fingerprints=fingerprints)}), whole


def find_targets(source: Source, split: str, classes: tuple[str, ...]) -> Targets:
    annotations = source.splits[split].annotations
    return (annotations.with_classes(classes), None) if annotations else (None, index_labels(source, split, classes))


def _choose_format(source: Source, loading: Loading) -> ImageFormat:
    found = survey(source.splits["train"].images)
    size = loading.size or found.size(loading.max_side)
    check_image_size(size)
    levels: dict[str, Any] = choose_levels(found, loading.window, loading.inherited_window)
    channels = loading.channels or (None if found.channels == 1 else found.channels)
    return ImageFormat(size=size, channels=channels, letterbox=loading.letterbox, **levels)
