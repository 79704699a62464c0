"""Reading data as training does."""

import torch

from capsnets.data import source
from capsnets.data.loading import LoadOptions, load_training_data
from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.data.readers.detection.reader import DetectionReader
from capsnets.data.readers.multilabel.reader import MultilabelReader
from capsnets.data.readers.segmentation.reader import SegmentationReader
from capsnets.settings import DataSettings

READERS = {
    reader.task: reader() for reader in (ClassificationReader, MultilabelReader, SegmentationReader, DetectionReader)
}


def open_source(data, label_column=None, task="classification", groups=None, **settings):
    return source.open_source(data, READERS[task], DataSettings(label_column=label_column, **settings), groups)


def load(data, label_column=None, *, task="classification", group_column=None, groups=None, **loading):
    source = open_source(data, label_column, task, group_column=group_column, groups=groups)
    return load_training_data(source, 0.1, LoadOptions(**loading))


def pixels(split):
    return torch.cat(list(split.images(torch.arange(len(split)).split(7))))


def content(data, *splits):
    """Each image's bytes with its class, sorted, from `splits` or else from all."""
    return sorted(
        (image.movedim(0, 2).numpy().tobytes(), data.classes[label])
        for split in splits or data.splits
        for image, label in zip(pixels(split), split.labels, strict=True)
    )


def expected_content(images, labels, names=("level", "plain", "upright")):
    return sorted((image.tobytes(), names[label]) for image, label in zip(images, labels, strict=True))
