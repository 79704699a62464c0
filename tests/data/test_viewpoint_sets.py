"""smallNORB, SVHN and affNIST, on small files in their published formats; and the sets that are made from others."""

import gzip
import struct
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import capsnets
from capsnets.data import named
from capsnets.data.derived import digits
from tests.data.loading import open_source
from tests.files import write_idx

RANDOM = np.random.RandomState


def write_matrix(path, array):
    sizes = (*array.shape, 1, 1)[: max(array.ndim, 3)]
    header = struct.pack(f"<{2 + len(sizes)}i", 0x1E3D4C55 if array.itemsize == 1 else 0x1E3D4C54, array.ndim, *sizes)
    path.write_bytes(gzip.compress(header + array.tobytes()) if path.suffix == ".gz" else header + array.tobytes())


def write_norb(folder, suffix=".mat.gz"):
    """The left camera's pixels are the azimuth's code, and the right one's the elevation's."""
    folder.mkdir(parents=True)
    info = np.array([(0, up, around, 0) for up, around in product(range(9), range(0, 36, 2))], "<i4")
    images = np.broadcast_to(info[:, [2, 1], None, None], (len(info), 2, 6, 8)).astype("u1")
    for stem in ("5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing"):
        for kind, array in (("dat", images), ("cat", np.arange(len(info), dtype="<i4") % 5), ("info", info)):
            write_matrix(folder / f"smallnorb-{stem}-{kind}{suffix}", array)
    return images


@pytest.mark.parametrize("suffix", [".mat", ".mat.gz"])
def test_smallnorb_has_a_channel_for_each_camera(suffix):
    images = write_norb(Path("norb"), suffix)
    test = open_source("norb").splits["test"]
    assert np.array_equal(test.images, images.transpose(0, 2, 3, 1))
    assert [test.names[label] for label in test.labels[:5]] == ["animal", "human", "airplane", "truck", "car"]


@pytest.mark.parametrize("kept", [0, 6, 20, -1])
def test_a_cut_smallnorb_file_is_named(kept):
    write_norb(Path("norb"), ".mat")
    (path,) = Path("norb").glob("*testing-dat.mat")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"testing-dat\.mat is not a whole smallNORB file"):
        open_source("norb")


@pytest.mark.parametrize(
    ("name", "channel", "familiar", "novel"),
    [("azimuth", 0, [0, 2, 4, 30, 32, 34], list(range(6, 30, 2))), ("elevation", 1, [0, 1, 2], list(range(3, 9)))],
)
def test_the_viewpoints_of_training_and_test_are_apart(name, channel, familiar, novel):
    write_norb(Path("downloads/smallnorb"))
    splits = open_source(f"smallnorb-{name}").splits
    assert [np.unique(splits[split].images[..., channel]).tolist() for split in ("train", "test")] == [familiar, novel]


def test_svhn_writes_zero_as_ten():
    images = RANDOM(0).randint(256, size=(3, 32, 32, 3)).astype("u1")
    Path("svhn").mkdir()
    for name in ("train", "test", "extra"):
        savemat(f"svhn/{name}_32x32.mat", {"X": images.transpose(1, 2, 3, 0), "y": np.array([[10], [1], [9]], "u1")})
    train = open_source("svhn").splits["train"]
    assert np.array_equal(train.images, images)
    assert train.labels.tolist() == [0, 1, 9]


def test_affnist_trains_on_moved_digits_and_tests_on_the_published_ones(tmp_path, monkeypatch):
    images = np.pad(RANDOM(0).randint(1, 256, size=(10, 28, 28)).astype("u1"), ((0, 0), (6, 6), (6, 6)))
    for kind, name in (("just_centered", "training.mat"), ("transformed", "test.mat")):
        savemat(name, {"affNISTdata": {"image": images.reshape(10, -1).T, "label_int": np.arange(10, dtype="u1")}})
        Path("site", kind).mkdir(parents=True)
        with zipfile.ZipFile(f"site/{kind}/{name}.zip", "w") as archive:
            archive.write(name)
    monkeypatch.setattr(named, "_AFFNIST", (tmp_path / "site").as_uri())
    train, test = (open_source("affnist").splits[split].images[..., 0] for split in ("train", "test"))
    assert np.array_equal(test, images)
    assert np.array_equal(train[train > 0], images[images > 0])
    assert not np.array_equal(train, images)


def test_other_matlab_files_beside_images_are_passed_over():
    write_idx(Path(), "train", np.zeros((2, 4, 4), "u1"), np.arange(2, dtype="u1"))
    for folder in map(Path, "ab"):
        folder.mkdir()
        savemat(folder / "test.mat", {"other": np.zeros(3)})
        (folder / "training.mat").write_text("no MATLAB file")
    assert list(open_source(".").splits) == ["train"]


def test_a_distorted_digit_stays_whole_and_within_the_limits():
    squares = np.pad(np.full((300, 20, 20), 200, "u1"), ((0, 0), (4, 4), (4, 4)))
    distorted = digits.distort(squares, RANDOM(0))
    areas = distorted.sum((1, 2)) / squares[0].sum()
    assert 0.8**2 - 0.01 < areas.min() < 0.75
    assert 1.3 < areas.max() < 1.2**2 + 0.01
    assert not distorted[:, [0, -1]].any()
    assert not distorted[:, :, [0, -1]].any()


def test_each_overlap_shows_the_two_digits_of_its_labels():
    labels = np.arange(200) % 10
    dots = np.zeros((200, 28, 28), "u1")
    dots[np.arange(200), 14, 14] = 1 + 10 * labels
    images, tags = digits.overlap(dots, labels, RANDOM(0))
    assert (tags.max(), set(tags.sum(1))) == (1, {2})
    assert np.array_equal(images.sum((1, 2)), tags @ (1 + 10 * np.arange(10)))


def test_affine_mnist_is_made_from_mnists_own_splits():
    Path("downloads/mnist").mkdir(parents=True)
    for stem, count in (("train", 20), ("t10k", 10)):
        write_idx(Path("downloads/mnist"), stem, np.full((count, 28, 28), 9, "u1"), np.arange(count, dtype="u1") % 10)
    splits = open_source("affine-mnist").splits
    assert (splits["train"].images.shape, splits["test"].images.shape) == ((20, 40, 40, 1), (10, 40, 40, 1))
    assert set(splits["train"].images.sum((1, 2, 3))) == {9 * 28 * 28}


@pytest.mark.slow
def test_multi_mnist_trains_as_tags_by_its_name():
    Path("downloads/mnist").mkdir(parents=True)
    for stem in ("train", "t10k"):
        write_idx(
            Path("downloads/mnist"),
            stem,
            RANDOM(len(stem)).randint(99, size=(60, 28, 28)).astype("u1"),
            np.arange(60, dtype="u1") % 10,
        )
    run = capsnets.train(data="multi-mnist", model="fastnet", options={"widths": [4]}, epochs=1, progress=False)
    assert (run.config.task, run.predictor.classes) == ("multilabel", named.DIGITS)
