"""Folders of images, as people have them."""

import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capsnets.data.images.decoding import read_image
from tests.data.loading import content, expected_content, load, open_source, pixels
from tests.files import encode, stripes, write_class_folders

TRAIN, TEST = stripes(30), stripes(9, seed=1)


@pytest.fixture
def photos():
    write_class_folders(Path("photos"), *TRAIN)
    return Path("photos")


def test_class_folders_are_split_by_class(photos):
    data = load(photos)
    assert content(data) == expected_content(*TRAIN)
    assert [split.labels.bincount().tolist() for split in data.splits] == [[8, 8, 8], [1, 1, 1], [1, 1, 1]]
    assert load(photos).test.origins() == data.test.origins()


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Train", "VALID", "Test"),
        ("training_set", "Validation", "test set"),
        ("seg_train/seg_train", "seg_val", "seg_test"),
    ],
)
def test_split_folders(names):
    parts = [TRAIN, stripes(6, seed=2), TEST]
    for name, part, spell in zip(names, parts, (str, str.upper, str.title), strict=True):
        write_class_folders(Path("archive/photos", name), *part, names=[*map(spell, ("level", "plain", "upright"))])
    write_class_folders(Path("archive/__MACOSX"), *TEST)
    data = load("archive")
    assert [content(data, split) for split in data.splits] == [expected_content(*part) for part in parts]


def test_stray_files_odd_names_and_links_change_nothing(photos):
    for stray in (".DS_Store", "level/._000.png", "level/Thumbs.db", "plain/desktop.ini", ".ipynb_checkpoints/a.png"):
        (photos / stray).parent.mkdir(exist_ok=True)
        (photos / stray).write_text("not an image")
    (photos / "plain/notes.txt").write_text("taken in May")
    (photos / "level/été 2024").mkdir()
    (photos / "level/000.png").rename(photos / "level/été 2024/Café 1.PNG")
    (photos / "level/loop").symlink_to(photos.resolve())
    (photos / "upright").rename("elsewhere")
    (photos / "upright").symlink_to(Path("elsewhere").resolve())
    assert content(load(photos)) == expected_content(*TRAIN)
    assert open_source(photos).notes == ["Not images, and not used: plain/notes.txt."]


def test_an_accent_is_one_class_however_it_is_stored():
    for split, part, form in (("train", TRAIN, "NFD"), ("test", TEST, "NFC")):
        write_class_folders(Path("photos", split), *part, names=[unicodedata.normalize(form, "épée"), "b", "c"])
    assert load("photos").classes == ("b", "c", "épée")


def test_split_folders_inside_the_class_folders():
    for split, part in (("train", TRAIN), ("Test", TEST)):
        write_class_folders(Path("photos"), *part, names=[f"{name}/{split}" for name in ("level", "plain", "upright")])
    data = load("photos")
    assert content(data, data.test) == expected_content(*TEST)


def test_a_new_file_moves_no_training_image_to_the_test_split():
    write_class_folders(Path("photos"), *stripes(120))
    trained = set(load("photos").train.origins())
    for index in range(6):
        Image.fromarray(stripes(1, seed=50 + index)[0][0]).save(f"photos/level/new {index}.png")
        assert trained.isdisjoint(load("photos").test.origins())


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_16_bit_files_keep_their_contrast_however_many_bits_they_fill(white):
    write_class_folders(Path("photos"), np.rint(TRAIN[0] * (white / 255)).astype(np.uint16), TRAIN[1])
    test = load("photos").test
    expected = TRAIN[0][[int(Path(name).stem) for name in test.origins()]]
    assert np.corrcoef(pixels(test).flatten(), expected.flatten())[0, 1] > 0.99999
    assert pixels(test).max() > 190


def test_train_may_be_a_vehicle():
    write_class_folders(Path("photos"), *TRAIN, names=["bus", "car", "train"])
    write_class_folders(Path("rail"), *TRAIN, names=["bullet train", "steam_train", "tram"])
    assert load("photos").classes == ("bus", "car", "train")
    assert len(load("rail").classes) == 3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("loose.png", "in no class folder: loose.png"),
        ("test/1.png", "has test beside level, plain, upright, so it is unclear"),
        ("train/level/1.png", "has train beside level"),
        ("Level/1.png", "the classes 'Level' and 'level'"),
    ],
)
def test_unclear_layouts_are_explained(photos, path, message):
    (photos / path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(photos / "level/000.png", photos / path)
    with pytest.raises(ValueError, match=message):
        load(photos)


@pytest.mark.parametrize("cache_gib", [2, 0])
def test_every_unreadable_image_is_named(photos, cache_gib):
    (photos / "level/000.png").write_bytes(encode(TRAIN[0][0])[:70])
    (photos / "plain/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (photos / "upright/gone.jpg").symlink_to("nowhere")
    with pytest.raises(ValueError, match=r"decode photos/level/000.png\..* plain/phone.HEIC, upright/gone.jpg be read"):
        load(photos, cache_gib=cache_gib)


def test_an_image_past_the_pixel_limit_is_refused_by_its_header():
    png = bytearray(encode(TRAIN[0][0]))
    png[16:24] = struct.pack(">II", 40_000, 40_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("huge.png").write_bytes(png)
    with pytest.raises(ValueError, match=r"huge\.png.* at most a gigapixel"):
        read_image(Path("huge.png"))


def test_the_size_is_the_median_and_at_most_64(photos):
    for index, path in enumerate(sorted(photos.glob("*/*"))):
        Image.open(path).resize((200 + index % 3 * 2 - 2, 150 + index % 3 - 1)).save(path)
    Image.new("RGB", (900, 5), "red").save(photos / "upright/999.png")
    data = load(photos)
    assert data.train.image_shape == (3, 48, 64)
    assert sum(bool((image[0] != image[1]).any()) for split in data.splits for image in pixels(split)) == 1


def test_each_kind_of_image_gives_the_pixels_that_it_shows():
    blocks = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
    shown = blocks.repeat(16, 0).repeat(16, 1)
    image, turned = Image.fromarray(shown), Image.Exif()
    turned[0x0112] = 6
    image.convert("CMYK").save("cmyk.jpg", quality=100, subsampling=0)
    image.convert("CMYK").save("cmyk.tif")
    image.quantize(8).save("palette.png")
    image.quantize(8).save("palette.gif")
    image.convert("RGBA").save("opaque.webp", lossless=True)
    image.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=turned)
    image.transpose(Image.Transpose.ROTATE_90).save("turned.tif", exif=turned)
    Image.fromarray(shown[..., 0] * np.uint16(257)).save("deep.png")
    half = Image.fromarray(np.dstack([shown, np.full(shown.shape[:2], 102, np.uint8)]))
    half.save("half.png")
    half.save("half.tif")
    half.transpose(Image.Transpose.ROTATE_90).save("half-turned.png", exif=turned)
    for path in Path().iterdir():
        expected = (
            shown[..., :1] * 257.0 if path.stem == "deep" else 0.4 * shown + 153 if "half" in path.stem else shown
        )
        assert np.abs(read_image(path) - expected.astype(float)).max() <= 2.5, path
