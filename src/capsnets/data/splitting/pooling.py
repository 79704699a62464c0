"""Joining a source's training and validation files, which cross-validation divides anew."""

from dataclasses import replace
from typing import Any

import numpy as np

from capsnets.data.annotations import Annotations
from capsnets.data.images.stores import ImageFiles, ImageStore
from capsnets.data.labels import find_classes, index_labels
from capsnets.data.readers.detection.boxes import Boxes
from capsnets.data.readers.multilabel.tags import Tags
from capsnets.data.readers.segmentation.masks import Masks
from capsnets.data.records import Images, Records
from capsnets.data.source import Source

_POOLED = ("train", "validation")


class PooledImages(ImageStore):
    """The training images, and then the validation images."""

    def __init__(self, train: Images, validation: Images) -> None:
        self.train = train
        self.validation = validation

    def __len__(self) -> int:
        return len(self.train) + len(self.validation)

    def __getitem__(self, index: Any) -> Any:
        _, images, row = self._locate(index)
        return images[row]

    def origin(self, index: int) -> str:
        split, images, row = self._locate(index)
        return images.origin(row) if isinstance(images, ImageStore) else f"{split} image {row}"

    def _locate(self, index: int) -> tuple[str, Images, int]:
        if index < len(self.train):
            return "train", self.train, index
        return "validation", self.validation, index - len(self.train)


def with_validation_pooled(source: Source) -> Source:
    """Return the source with its validation files, if it has any, among its training files."""
    if not source.splits.keys() >= {*_POOLED}:
        return source
    train, validation = (source.splits[split] for split in _POOLED)
    classes = find_classes(source)
    images = _join_images(train.images, validation.images)
    groups = {
        column: np.concatenate([part.groups.get(column, np.full(len(part.labels), "")) for part in (train, validation)])
        for column in {**train.groups, **validation.groups}
    }
    if isinstance(train.annotations, Tags) and isinstance(validation.annotations, Tags):
        marks = [part.with_classes(classes).marks for part in (train.annotations, validation.annotations)]
        pooled = Tags(np.concatenate(marks), classes, train.annotations.origin).records(images)
    elif train.annotations and validation.annotations:
        annotations = _join_annotations(
            *(part.with_classes(classes) for part in (train.annotations, validation.annotations))
        )
        pooled = Records(images, np.concatenate([train.labels, validation.labels]), annotations=annotations)
    else:
        pooled = Records(images, np.concatenate([index_labels(source, split, classes) for split in _POOLED]), classes)
    others = {split: records for split, records in source.splits.items() if split not in _POOLED}
    note = "The folds are made of the training and the validation files together."
    return source._replace(splits={"train": pooled._replace(groups=groups), **others}, notes=[*source.notes, note])


def _join_images(train: Images, validation: Images) -> Images:
    if isinstance(train, ImageFiles) and isinstance(validation, ImageFiles) and train.folder == validation.folder:
        return ImageFiles(train.folder, train.names + validation.names)
    return PooledImages(train, validation)


def _join_annotations(first: Annotations, second: Annotations) -> Annotations:
    """Both have the same classes."""
    if isinstance(first, Boxes) and isinstance(second, Boxes):
        return replace(first, files=first.files + second.files, objects=first.objects + second.objects)
    if isinstance(first, Masks) and isinstance(second, Masks):
        class_indices = first.encoding.class_indices | second.encoding.class_indices
        return Masks(
            [*first.origins, *second.origins],
            lambda row: first.read(row) if row < len(first) else second.read(row - len(first)),
            [*first.summaries, *second.summaries],
            first.encoding._replace(class_indices=class_indices),
        )
    raise ValueError("These annotations cannot be pooled for folds. Give the validation images as training images.")
