from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tests.data.loading import content, expected_content, load, pixels
from tests.files import stripes, write_class_folders

IMAGES, LABELS = stripes(30)
TENSORS = torch.from_numpy(IMAGES)[:, None], torch.from_numpy(LABELS)
NAMES = ("level", "plain", "upright")


class Folder:
    classes = NAMES

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return {"image": Image.fromarray(IMAGES[index]), "label": int(LABELS[index])}


class Column(list):
    """Like a shuffled pandas Series, which iterates by position and indexes by label."""

    iloc = None

    def __getitem__(self, label):
        return super().__getitem__(-1 - label)


class Jittered(Folder):
    def __getitem__(self, index):
        return torch.rand(1, 4, 4), index % 2


class OnePass(IterableDataset):
    def __init__(self):
        self.items = zip(IMAGES, map(str, LABELS), strict=True)

    def __iter__(self):
        return self.items


@pytest.mark.parametrize(
    "build",
    [
        lambda: (IMAGES, LABELS),
        lambda: (IMAGES[..., None] / 255, LABELS.astype(float)[:, None]),
        lambda: (IMAGES[..., None], list(map(str, LABELS))),
        lambda: (IMAGES.astype(int), LABELS.tolist()),
        lambda: TENSORS,
        lambda: TensorDataset(TENSORS[0] / 255, TENSORS[1]),
        lambda: list(zip(IMAGES, LABELS, strict=True)),
        OnePass,
        lambda: (Column(IMAGES), Column(LABELS)),
        lambda: ([Path(name) for name, _ in write_class_folders(Path(), IMAGES, LABELS)], LABELS),
    ],
)
def test_every_form_gives_the_same_images(build):
    assert content(load(build())) == expected_content(IMAGES, LABELS, "012")


def test_a_datasets_classes_name_its_labels_and_splits_may_be_given():
    data = load({"Train": Folder(), "val": stripes(4, seed=1)})
    assert content(data, data.train, data.test) == expected_content(IMAGES, LABELS)
    assert content(data, data.validation) == expected_content(*stripes(4, seed=1))


def test_any_number_of_channels_is_kept_through_resizing():
    bands = np.tile(np.arange(0, 210, 30, dtype=np.uint8), (30, 9, 10, 1))
    bands[:, 0, 0, 0] = range(30)
    assert pixels(load((bands, LABELS), size=(4, 3)).test)[0, :, 2, 1].tolist() == list(range(0, 210, 30))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES * np.nan, LABELS), "item 0 of the data has values that are not numbers"),
        ((IMAGES, LABELS[1:]), "30 images but 29 labels"),
        ((IMAGES, np.eye(3)[LABELS]), "Label 0 of the data must be one whole number or a name"),
        ((IMAGES, LABELS / 2), "Label 1 .* but is 0.5"),
        ((IMAGES.reshape(30, -1), LABELS), r"has the shape \[192\]"),
        (Jittered(), "Leave out its random transforms"),
        (IMAGES, "is a ndarray"),
        (DataLoader(TensorDataset(*TENSORS)), "is a DataLoader"),
        (TensorDataset(TENSORS[0]), r"must be a pair \(image, label\)"),
        ({"images": IMAGES, "labels": LABELS}, "must be train, validation and test"),
    ],
)
def test_mistakes_are_explained(data, message):
    with pytest.raises(ValueError, match=message):
        load(data)
