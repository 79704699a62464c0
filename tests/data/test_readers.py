import gzip
import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.loading import load, pixels
from tests.files import encode, stripes, write_cifar, write_idx, write_parquet

TRAIN, TEST = stripes(30), stripes(9, seed=1)


def assert_holds(data, train=TRAIN, test=TEST):
    """The test split is exactly `test`, and the other two divide `train`."""

    def rows(images, labels):
        return [(image.tobytes(), label) for image, label in zip(images, labels.tolist(), strict=True)]

    def loaded(split):
        return rows(pixels(split).permute(0, 2, 3, 1).numpy(), split.labels)

    assert data.test.image_shape[1:] == test[0].shape[1:3]
    assert loaded(data.test) == rows(*test)
    assert sorted(loaded(data.train) + loaded(data.validation)) == sorted(rows(*train))


@pytest.fixture
def idx(tmp_path):
    write_idx(tmp_path / "idx", "train", *TRAIN)
    write_idx(tmp_path / "idx", "t10k", *TEST)
    return tmp_path / "idx"


@pytest.fixture
def parquet(tmp_path):
    write_parquet(tmp_path / "tables/train.parquet", *TRAIN)
    write_parquet(tmp_path / "tables/test.parquet", *TEST)
    return tmp_path / "tables"


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    "rename", [str, str.upper, lambda name: name.replace("-idx", ".idx"), "emnist-digits-{}".format]
)
def test_idx_as_people_have_it(tmp_path, packed, rename):
    folder = tmp_path / "data/MNIST/raw"
    write_idx(folder, "train", *TRAIN, packed)
    write_idx(folder, "t10k", *TEST, packed)
    for path in list(folder.iterdir()):
        path.rename(path.with_name(rename(path.name)))
        path.with_name(f"._{path.name}").write_bytes(b"resource fork")
    data = load(tmp_path / "data")
    assert data.classes == ("0", "1", "2")
    assert_holds(data)


def test_idx_both_packed_and_unpacked(idx):
    write_idx(idx, "train", *TRAIN, packed=False)
    assert_holds(load(idx))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-20], "train-images-idx3-ubyte.gz is not a whole gzip file"),
        (lambda content: b"<html>Not found</html>", "is not a whole gzip file"),
        (lambda content: b"", "does not start as an IDX file"),
        (lambda content: gzip.compress(gzip.decompress(content)[:-5]), "promises 5,760 values, but it holds 5,755"),
    ],
)
def test_damaged_idx(idx, damage, message):
    path = idx / "train-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(idx)


def test_missing_or_mismatched_idx(idx):
    write_idx(idx, "t10k", TEST[0], TEST[1][:-1])
    with pytest.raises(ValueError, match=r"has 9 images, but .* has 8 labels"):
        load(idx)
    (idx / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(FileNotFoundError, match="needs t10k-labels-idx1-ubyte"):
        load(idx)


def test_a_folder_of_two_data_sets_is_refused(tmp_path):
    write_idx(tmp_path / "a", "train", *TRAIN)
    write_idx(tmp_path / "b", "t10k", *TEST)
    with pytest.raises(ValueError, match="Give one of these folders"):
        load(tmp_path)


def test_splits_may_have_a_folder_each(tmp_path):
    write_idx(tmp_path / "idx/Train", "data", *TRAIN)
    write_idx(tmp_path / "idx/Test", "data", *TEST)
    write_parquet(tmp_path / "tables/train/0000.parquet", *TRAIN)
    write_parquet(tmp_path / "tables/test/0000.parquet", *TEST)
    assert_holds(load(tmp_path / "idx"))
    assert_holds(load(tmp_path / "tables"))


@pytest.mark.parametrize("hundred", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_cifars_own_files(tmp_path, hundred, binary):
    train, test = write_cifar(tmp_path / "data/unpacked", ["ant", "bee", "cow"], hundred, binary)
    data = load(tmp_path / "data")
    assert data.classes == ("ant", "bee", "cow")
    assert_holds(data, train, test)


@pytest.mark.parametrize(("binary", "name"), [(False, "data_batch_3"), (True, "data_batch_3.bin")])
def test_damaged_cifar(tmp_path, binary, name):
    write_cifar(tmp_path / "cifar", ["ant", "bee"], False, binary)
    path = tmp_path / "cifar" / name
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"{name} is (truncated|not a whole)"):
        load(path.parent)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"lacks {name}"):
        load(path.parent)


def test_a_cifar_pickle_cannot_call_functions(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    write_cifar(tmp_path / "cifar", ["ant", "bee"], False, False)
    (tmp_path / "cifar/test_batch").write_bytes(pickle.dumps(MakesAFile()))
    with pytest.raises(ValueError, match=r"refers to _?io\.open"):
        load(tmp_path / "cifar")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("columns", [("image", "label"), ("img", "fine_label")])
def test_the_hubs_sharded_parquet(tmp_path, columns):
    names = ["level", "upright", "plain"]
    for shard, rows in enumerate([slice(20), slice(20, None)]):
        write_parquet(
            tmp_path / f"hub/plain_text/train-0000{shard}-of-00002.parquet",
            TRAIN[0][rows],
            TRAIN[1][rows],
            columns,
            names,
        )
    write_parquet(tmp_path / "hub/plain_text/test-00000-of-00001.parquet", *TEST, columns, names)
    data = load(tmp_path / "hub")
    assert data.classes == tuple(names)
    assert_holds(data)


@pytest.mark.parametrize("names", [["bee ", "cow", "émeu"], [3, 7, 12]])
def test_labels_may_be_names_or_any_integers(tmp_path, names):
    for stem, (images, labels) in (("Train", TRAIN), ("TEST", TEST)):
        write_parquet(tmp_path / f"{stem}.PARQUET", images, [names[label] for label in labels], ("Image", " Label"))
    data = load(tmp_path)
    assert data.classes == tuple(str(name).strip() for name in names)
    assert_holds(data)


@pytest.mark.parametrize(
    "content", [b"a b\nc\nd", b"\xef\xbb\xbfa b\r\nc\r\nd\r\n", b"\n a b \n\nc\t\nd\n\n", b"a b\rc\rd\r"]
)
def test_class_lists_as_people_save_them(parquet, content):
    (parquet / "Classes.TXT").write_bytes(content)
    assert load(parquet).classes == ("a b", "c", "d")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"My classes\na\nb\nc\n", "lists 4 names, but the labels run up to 2"),
        (b"a,b,c\n", "lists 1 names.* one name per line"),
        (b"", "lists 0 names"),
        ("a\nb\nc".encode("utf-16-le"), "is not UTF-8 text"),
        (b"a\nb\na\n", "has the classes 'a' and 'a'"),
    ],
)
def test_ambiguous_class_lists_are_refused(parquet, content, message):
    (parquet / "classes.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load(parquet)


@pytest.mark.parametrize(
    ("images", "labels", "columns", "message"),
    [
        (TEST[0], TEST[1], ("image", "kind"), "has the columns image, kind, but needs one named label"),
        (TEST[0][:2], [0, None], ("image", "label"), "Row 1 of .*test.parquet has no label"),
        ([encode(TEST[0][0]), None], [0, 1], ("image", "label"), "Row 1 of .* has no image"),
        ([encode(TEST[0][0]), encode(TEST[0][0])[:60]], [0, 1], ("image", "label"), "Could not decode row 1 of .*test"),
        (TEST[0][:2], [0.5, 1.0], ("image", "label"), "holds double, but must hold integers or names"),
        (TEST[0][:2], [0, 5], ("image", "label"), "test split .* has the class '5', which is not among"),
    ],
)
def test_bad_tables(parquet, images, labels, columns, message):
    write_parquet(parquet / "test.parquet", images, labels, columns)
    with pytest.raises(ValueError, match=message):
        load(parquet)


def test_truncated_or_unclear_parquet(parquet):
    (parquet / "test.parquet").write_bytes((parquet / "test.parquet").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"test\.parquet is not a whole parquet file"):
        load(parquet)
    (parquet / "test.parquet").rename(parquet / "latest.parquet")
    with pytest.raises(ValueError, match=r"split of .*latest\.parquet is unclear"):
        load(parquet)


def test_names_that_differ_only_in_case_are_refused(tmp_path):
    write_parquet(tmp_path / "pets.parquet", TRAIN[0], ["cat", "dog", "Cat"] * 10)
    with pytest.raises(ValueError, match="has the classes 'Cat' and 'cat'"):
        load(tmp_path / "pets.parquet")


def test_one_colour_image_makes_all_colour_and_odd_sizes_are_resized(tmp_path):
    orange = np.full((40, 7, 3), (250, 120, 10), np.uint8)
    write_parquet(tmp_path / "train.parquet", [*TRAIN[0], orange], [*TRAIN[1], 0])
    write_parquet(tmp_path / "test.parquet", [TEST[0][0], orange], [0, 1])
    grey, colour = pixels(load(tmp_path).test)
    assert torch.equal(grey, torch.from_numpy(TEST[0][0]).expand(3, 12, 16))
    assert torch.equal(colour, torch.tensor([250, 120, 10], dtype=torch.uint8)[:, None, None].expand(3, 12, 16))


def test_a_truncated_jpeg_is_refused(parquet):
    whole = encode(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8), "JPEG")
    write_parquet(parquet / "test.parquet", [whole[: len(whole) // 2]], [0])
    with pytest.raises(ValueError, match="Could not decode row 0"):
        load(parquet)


def test_photos_are_turned_upright(parquet):
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6  # stored a quarter turn anticlockwise
    Image.fromarray(np.rot90(TEST[0][0])).save(buffer, "JPEG", exif=exif, quality=100)
    write_parquet(parquet / "test.parquet", [buffer.getvalue()], [0])
    assert (pixels(load(parquet).test)[0, 0].numpy().astype(int) - TEST[0][0]).std() < 2


def test_paths_that_hold_no_data(tmp_path):
    (tmp_path / "cifar-10-python.tar.gz").touch()
    with pytest.raises(FileNotFoundError, match=r"holds no data set. It needs a folder of images per class"):
        load(tmp_path)
    with pytest.raises(ValueError, match="unpacking any archive"):
        load(tmp_path / "cifar-10-python.tar.gz")
    with pytest.raises(
        FileNotFoundError, match=r"'mnsit' is neither .* fashion-mnist, mnist, kmnist, cifar10, cifar100"
    ):
        load("mnsit")
