import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
import torch

from capsnets.data import DataSettings, Records, register_format
from capsnets.data.readers import reader
from tests.data.loading import content, expected_content, load, open_source
from tests.files import stripes, write_class_folders

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 1), np.uint8)
LABELS = np.arange(30) % 3
NAMES = np.array(["level", "plain", "upright"])
REGISTERED = {(task, name): read for task, formats in reader._FORMATS.items() for name, read in formats.items()}


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr("capsnets.data.readers.reader._FORMATS", defaultdict(dict))


def register(splits, name="mine"):
    register_format("classification", name)(lambda path, settings: splits)


def test_a_format_for_files_is_used(tmp_path):
    @register_format("classification", "npy")
    def read_npy(path, settings):
        return {"train": Records(np.load(path), NAMES[LABELS])} if path.suffix == ".npy" else {}

    np.save(tmp_path / "images.npy", IMAGES)
    assert content(load(tmp_path / "images.npy")) == expected_content(IMAGES, LABELS)
    with pytest.raises(FileNotFoundError, match="holds no data set"):
        load(tmp_path)


def test_a_format_for_folders_is_used(tmp_path):
    @register_format("classification", "npy")
    def read_npy_folder(path, settings):
        return {file.stem: Records(np.load(file), LABELS, tuple(NAMES.tolist())) for file in path.glob("*.npy")}

    np.save(tmp_path / "train.npy", IMAGES)
    np.save(tmp_path / "test.npy", 255 - IMAGES)
    data = load(tmp_path)
    assert content(data, data.train, data.validation) == expected_content(IMAGES, LABELS)
    assert content(data, data.test) == expected_content(255 - IMAGES, LABELS)


def test_two_formats_may_not_claim_one_folder(tmp_path):
    for name in ("first", "second"):
        register({"train": Records(IMAGES, LABELS)}, name)
    with pytest.raises(ValueError, match="holds both first and second files"):
        open_source(tmp_path)


def test_a_name_is_registered_once_for_each_task():
    register({})
    register_format("detection", "mine")(lambda path, settings: {})
    with pytest.raises(ValueError, match="'mine' is registered already"):
        register({})


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("as_images", [np.asarray, list, lambda images: images[:, ::-1]])
@pytest.mark.parametrize(
    "labels", [LABELS, LABELS.astype(np.uint8), LABELS.tolist(), LABELS.astype(str), LABELS.astype(str).astype(object)]
)
def test_images_of_any_channels_with_integer_or_text_labels(tmp_path, channels, as_images, labels):
    images = as_images(np.random.default_rng(0).integers(0, 256, (30, 8, 6, channels), np.uint8))
    register({"train": Records(images, labels)})
    assert content(load(tmp_path, channels=channels)) == expected_content(images, LABELS, "012")


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"trian": Records(IMAGES, LABELS)}, "the split 'trian'.* Did you mean train?"),
        ({"val": Records(IMAGES, LABELS)}, "the split 'val'.* Did you mean validation?"),
        ({"train": Records(IMAGES[..., 0], LABELS)}, "add the last axis"),
        ({"train": Records(list(IMAGES[..., 0]), LABELS)}, "add the last axis"),
        ({"train": Records(np.zeros((30, 3, 8, 8), np.uint8), LABELS)}, "Move the channels last"),
        ({"train": Records(torch.tensor(IMAGES), LABELS)}, "as a Tensor"),
        ({"train": Records(IMAGES, LABELS[:-1])}, "30 train images but 29 labels"),
        ({"train": Records(IMAGES, LABELS[:, None])}, "integers or text"),
        ({"train": Records(IMAGES, LABELS / 2)}, "integers or text"),
        ({"train": (IMAGES, LABELS)}, "must return Records by split"),
        (Records(IMAGES, LABELS), "must return Records by split"),
    ],
)
def test_an_authors_mistake_is_named(tmp_path, splits, message):
    register(splits)
    with pytest.raises(ValueError, match=f"The format 'mine'.*{message}"):
        open_source(tmp_path)


def test_augmentation_is_imported_without_the_readers():
    code = "import sys, capsnets.data.augment; print(*(name for name in sys.modules if 'capsnets.data.' in name))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["capsnets.data.augment"]


@pytest.mark.parametrize(("task", "name"), REGISTERED)
@pytest.mark.parametrize("kind", ["empty folder", "class folders", "other file"])
def test_a_registered_format_leaves_other_data_alone(task, name, kind, tmp_path):
    path = tmp_path / "data"
    if kind == "other file":
        path.write_text("image,label")
    elif kind == "class folders":
        write_class_folders(path, *stripes(6))
    else:
        path.mkdir()
    assert REGISTERED[task, name](path, DataSettings()) == {}
