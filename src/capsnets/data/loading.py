"""Decoding a source's images once, and making its splits of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from capsnets.data.annotations import Annotations
from capsnets.data.files.bad_files import BadFiles
from capsnets.data.images.image_format import ImageFormat, LevelWindow
from capsnets.data.images.stream import ImageStream
from capsnets.data.images.survey import choose_levels, survey
from capsnets.data.labels import find_classes, index_labels
from capsnets.data.limits import check_image_size
from capsnets.data.patches import cut_patches
from capsnets.data.readers.multilabel.tags import Tags
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.records import Records
from capsnets.data.source import Source
from capsnets.data.splits import Split
from capsnets.data.splitting.holdout import Division, divide
from capsnets.data.splitting.training_record import TrainingRecord
from capsnets.utils.text import some_of

_MASKS_PER_TASK = 64
Targets = tuple[Annotations | None, Tensor | None]


class LoadOptions(NamedTuple):
    """How images are to be read. What is `None` is inferred."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    window: LevelWindow | None = None
    cache_gib: float = 2.0
    """Files whose resized images take more than this are streamed."""
    workers: int | None = None
    max_side: int = 64
    """The longest side that an inferred size may have."""
    letterbox: bool = False
    patch_size: int | None = None
    """The side of the tiles, if images are to keep their resolution. It wins over `size`."""
    inherited_window: LevelWindow | None = None
    """The window of the weights that are fine-tuned."""
    image_format: ImageFormat | None = None
    """The format of a run that is resumed. With it, nothing is inferred."""


class TrainingData(NamedTuple):
    """The splits of a run, with what was inferred about them and notes for the user."""

    classes: tuple[str, ...]
    image_format: ImageFormat
    notes: list[str]
    train: Split
    validation: Split | None = None
    test: Split | None = None

    @property
    def splits(self) -> tuple[Split, ...]:
        return tuple(split for split in (self.train, self.validation, self.test) if split is not None)

    def with_training_samples(self, max_images: int | None, loading: LoadOptions) -> Self:
        """Return a copy whose training split is what the steps draw from: at most `max_images`, or their patches."""
        train = self.train.at_most(max_images)
        image_format = self.image_format
        if not image_format.tiled:
            return self._replace(train=train)
        records = cut_patches(train, image_format.size)
        in_memory = image_format.bytes_of(len(records.labels)) <= loading.cache_gib * 2**30
        patches = _decode(records, (records.annotations, None), image_format, in_memory, loading.workers, BadFiles())
        note = (
            f"The patches are cut from {len(train):,} images at full resolution. "
            "Other images are measured and predicted in tiles of that size."
        )
        return self._replace(train=_holding_masks(patches) if in_memory else patches, notes=[*self.notes, note])

    def record(self, earlier: TrainingRecord) -> TrainingRecord:
        """Return what a model has seen after training on these splits, if it had seen `earlier` before."""
        empty = np.empty(0, np.int64)
        is_test_held_out = self.test is not None and self.test.originals is self.train.originals
        return earlier.after_run(
            self.train.fingerprints,
            empty if self.validation is None else self.validation.fingerprints,
            self.test.fingerprints if self.test is not None and is_test_held_out else empty,
        )

    def checksum(self) -> int:
        """Hash the classes, and every image and every label, mask or box in each split."""
        content = xxhash.xxh3_64(ascii(self.classes).encode())
        for split in self.splits:
            targets = split.annotations.fingerprints(split.rows.tolist()) if split.annotations else split.labels
            content.update(np.concatenate([[len(split)], split.fingerprints, targets], dtype=np.int64).data)
        return int.from_bytes(content.digest(), signed=True)


def load_training_data(
    source: Source,
    holdout: float,
    loading: LoadOptions,
    divide_source: Callable[[Source, float], Division] = divide,
    before_decoding: Callable[[ImageFormat, int], object] = lambda *_: None,
) -> TrainingData:
    """Decode and check every image, and make the splits.

    Args:
        holdout: the fraction of the training images that makes each split that the source lacks.
        divide_source: assigns the samples to splits, as `splitting.holdout.divide` does.
        before_decoding: is called with the image format and the number of classes before the long work starts.
    """
    if "train" not in source.splits:
        raise ValueError(
            f"{source.location} has {' and '.join(source.splits)} files, but none to train on. "
            "Add files with train in their names."
        )
    classes = find_classes(source)
    targets = {
        split: find_targets(source, split, classes) for split in source.splits
    }  # Labels fail faster than images.
    image_format = loading.image_format or _choose_format(source, loading)
    before_decoding(image_format, len(classes))

    loaded = {}
    for split in sorted(source.splits, key=lambda split: split != "train"):
        in_memory = image_format.bytes_of(len(source.splits[split].labels)) <= loading.cache_gib * 2**30
        source, loaded[split] = load_split(source, split, targets[split], image_format, in_memory, loading.workers)
        image_format = replace(image_format, channels=loaded["train"].image_shape[0])

    parts, notes = divide_source(source, holdout)
    splits = {split: loaded[files].select(torch.from_numpy(rows)) for split, (files, rows) in parts.items()}
    counts = {split: splits[split].class_counts(len(classes)) for split in splits}
    for split, class_counts in counts.items():
        if not class_counts.any():
            raise ValueError(f"{source.location} has too few annotated images to leave any for a {split} split.")
        is_absent = (class_counts == 0) & (counts["train"] > 0)
        absent = [classes[index] for index in is_absent.nonzero().flatten().tolist()]
        if absent:
            notes.append(f"The {split} split has none of {some_of(absent, 10)}, so its scores say nothing of them.")
    return TrainingData(classes, image_format, notes, **splits)


def load_split(
    source: Source, split: str, targets: Targets, image_format: ImageFormat, in_memory: bool, workers: int | None = None
) -> tuple[Source, Split]:
    """Decode one of the source's splits. Return the source with that split's fingerprints, and the split.

    Args:
        targets: what `find_targets` returns for this split.
        in_memory: keep the images in memory. Otherwise they are streamed.
        workers: the number of threads that decode, by default one for each core.
    """
    records = source.splits[split]
    whole = _decode(records, targets, image_format, in_memory, workers, source.bad)
    if in_memory and isinstance(whole.annotations, Masks | Tags) and not image_format.tiled:
        whole = _holding_masks(whole)
    records = records._replace(fingerprints=whole.all_fingerprints)
    return source._replace(splits=source.splits | {split: records}), whole


def _decode(
    records: Records, targets: Targets, image_format: ImageFormat, in_memory: bool, workers: int | None, bad: BadFiles
) -> Split:
    pixels, fingerprints = ImageStream(records.images, image_format, workers).scan(in_memory, bad)
    return Split(pixels, records.images, fingerprints, torch.arange(len(fingerprints)), *targets, dict(records.groups))


def _holding_masks(whole: Split) -> Split:
    return replace(whole, held_targets=torch.cat(list(whole.targets(whole.rows.split(_MASKS_PER_TASK)))))


def find_targets(source: Source, split: str, classes: tuple[str, ...]) -> Targets:
    """Return `(annotations, None)` or `(None, labels)` for a split, with class indices as in `classes`."""
    annotations = source.splits[split].annotations
    return (annotations.with_classes(classes), None) if annotations else (None, index_labels(source, split, classes))


def _choose_format(source: Source, loading: LoadOptions) -> ImageFormat:
    sample = survey(source.splits["train"].images)
    patch = loading.patch_size
    size = (patch, patch) if patch else loading.size or sample.size(loading.max_side)
    check_image_size(size)
    levels: dict[str, Any] = choose_levels(sample, loading.window, loading.inherited_window)
    channels = loading.channels or (None if sample.channels == 1 else sample.channels)
    return ImageFormat(size=size, channels=channels, letterbox=loading.letterbox, tiled=bool(patch), **levels)
