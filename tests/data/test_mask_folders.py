from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from capsnets.data.images.decoding import read_header, read_image
from capsnets.data.loading import LoadOptions, load_training_data
from capsnets.tasks.segmentation.drawing import mask_picture
from tests.data.loading import open_source
from tests.files import save, write_masks, write_text

DATA, COLOURS = Path("data"), np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)


def read(ignore_label=None):
    return open_source(DATA, task="segmentation", ignore_label=ignore_label)


def masks_of(source, split="train"):
    annotations = source.splits[split].annotations
    return np.stack([annotations[row] for row in range(len(annotations))])


def with_palette(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def white(mask):
    return (mask > 0) * np.uint8(255)


@pytest.mark.parametrize(
    "encode",
    [
        white,
        lambda mask: mask.clip(max=1),
        lambda mask: mask > 0,
        lambda mask: np.dstack([white(mask)] * 3),
        lambda mask: np.dstack([np.full_like(mask, 255)] * 3 + [white(mask)]),
        lambda mask: with_palette((mask == 0).astype(np.uint8), [[255] * 3, [0] * 3]),
    ],
)
def test_binary_masks(encode):
    expected = write_masks(DATA, 4, encode)
    source = read()
    assert source.splits["train"].annotations.classes == ("background", "foreground")
    assert np.array_equal(masks_of(source), np.stack(expected) > 0)
    assert " as foreground" in source.notes[-1]


def test_jpeg_masks_are_thresholded():
    expected = write_masks(DATA, 4, white, mask="masks/{}.jpg")
    assert np.array_equal(masks_of(read()), np.stack(expected) > 0)


@pytest.mark.parametrize(
    ("encode", "classes"),
    [
        (np.asarray, ("0", "1", "2")),
        (with_palette, ("0", "1", "2")),
        (lambda mask: mask * np.uint16(300), ("0", "300", "600")),
        (COLOURS.__getitem__, ("#000000", "#008000", "#800000")),
    ],
)
def test_several_classes(encode, classes):
    expected = write_masks(DATA, 4, encode)
    source = read()
    assert source.splits["train"].annotations.classes == classes
    assert np.array_equal(masks_of(source), expected)


@pytest.mark.parametrize(("value", "given"), [(255, None), (9, 9)])
def test_the_ignored_value_is_no_class_and_a_list_names_the_others(value, given):
    def encode(mask):
        return np.where(np.arange(56) < 3, value, mask).astype(np.uint8)

    expected = np.stack(write_masks(DATA, 4, encode))
    write_text(DATA / "Classes.txt", "\ufeffsky\r\n\r\nred\r\ngreen\r\nunseen\r\n")
    source, expected[..., :3] = read(given), 255
    assert source.splits["train"].annotations.classes == ("sky", "red", "green", "unseen")
    assert np.array_equal(masks_of(source), expected)
    assert source.notes[0].endswith(f"{value} is ignored.")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/images/{{}}.png", "{split}/Masks/{{}}.PNG"),
        ("set/images/{split}/{{}}.png", "set/annotations/{split}/{{}}.png"),
        (
            "ISIC2018_Task1-2_{split}_Input/ISIC_{{}}.png",
            "ISIC2018_Task1_{split}_GroundTruth/ISIC_{{}}_segmentation.png",
        ),
        ("{split}/{{}}.png", "{split}/{{}}_mask.png"),
        ("lesion_masks/{split}_images/{{}}.png", "lesion_masks/{split}_masks/{{}}.png"),
    ],
)
def test_layouts_with_the_same_names_in_each_split(image, mask):
    expected = {
        split: write_masks(DATA, count, encode, image.format(split=word), mask.format(split=word))
        for split, word, count, encode in (("train", "Training", 4, np.asarray), ("test", "Test", 2, np.flipud))
    }
    source = read()
    assert np.array_equal(masks_of(source), expected["train"])
    assert np.array_equal(masks_of(source, "test"), np.flip(expected["test"], 1))


def test_pascal_voc():
    expected = write_masks(DATA, 5, with_palette, "VOC/JPEGImages/{}.jpg", "VOC/SegmentationClass/{}.png")
    write_masks(DATA, 5, white, "VOC/JPEGImages/{}.jpg", "VOC/SegmentationObject/{}.png", first=1)
    for name, text in {"train": "000\n001\n002\n", "val": "003\r\n\r\n004", "trainval": "000\n003\n"}.items():
        write_text(DATA / f"VOC/ImageSets/Segmentation/{name}.txt", text)
    source = read()
    assert np.array_equal(masks_of(source), expected[:3])
    assert np.array_equal(masks_of(source, "validation"), expected[3:])
    assert "005.jpg" in source.notes[0]
    write_text(DATA / "VOC/ImageSets/Segmentation/val.txt", "003\n001\n")
    with pytest.raises(ValueError, match=r"Line 2 of .*val.txt names '001', which is in the train split too"):
        read()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: (DATA / "masks/001.png").unlink(), "no mask for images/001.png"),
        (lambda: (DATA / "images/001.png").unlink(), "no image for masks/001.png"),
        (lambda: save(np.zeros((40, 56, 3), np.uint8), DATA / "images/001.jpg"), "how images/001.jpg, images/001.png"),
        (lambda: save(np.zeros((9, 8), np.uint8), DATA / "masks/001.png"), "001.png is 8 wide and 9 high, but"),
        (lambda: (DATA / "masks/001.png").write_bytes(b"?"), "Could not decode the mask .*001.png"),
        (lambda: save(np.eye(40, 56, dtype=np.uint8), DATA / "masks/001.png"), "masks/001.png has 1, so 255 may be"),
        (lambda: save(128 * np.eye(40, 56, dtype=np.uint8), DATA / "masks/001.png"), "001.png has 128, so 255 may"),
        (
            lambda: save(np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8), DATA / "masks/001.png"),
            "colours, and masks/001.png",
        ),
    ],
)
def test_faults_name_the_file_and_the_cause(spoil, message):
    write_masks(DATA, 3, white)
    spoil()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read()


def test_the_user_settles_whether_255_is_a_class():
    expected = write_masks(DATA, 3, np.array([0, 128, 255], np.uint8).__getitem__)
    assert np.array_equal(masks_of(read(-1)), expected)
    assert np.array_equal(masks_of(read(255)), np.where(np.equal(expected, 2), 255, expected))


def test_palettes_that_disagree_are_refused():
    masks = write_masks(DATA, 3, with_palette)
    save(with_palette(masks[2], COLOURS[[0, 2, 1]]), DATA / "masks/002.png")
    with pytest.raises(ValueError, match=r"masks/000.png and masks/002.png .* different colours"):
        read()


def test_other_data_is_numbered_as_the_models_classes():
    expected = write_masks(DATA, 3, lambda mask: (mask == 2) * np.uint8(2))
    annotations = read().splits["train"].annotations
    assert np.array_equal(annotations.with_classes(("sky", "red", "green"))[1], (expected[1] == 2) * 2)
    with pytest.raises(ValueError, match=r"001.png has the class '2', which is not among"):
        annotations.with_classes(("0", "1", "3"))


def test_streamed_masks_equal_those_in_memory():
    write_masks(DATA, 12)
    held, streamed = (load_training_data(read(), 0.1, LoadOptions((20, 30), cache_gib=gib)).train for gib in (1, 0))
    assert streamed.held_targets is None
    assert torch.equal(*(next(split.targets([torch.tensor([3, 0])])) for split in (held, streamed)))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_header_gives_the_size_that_decoding_does(suffix, orientation):
    exif, path = Image.Exif(), Path(f"turned.{suffix}")
    exif[0x0112] = orientation
    Image.new("RGB", (8, 5)).save(path, exif=exif)
    assert read_header(path) == (read_image(path).shape[:2], orientation > 1)


def smoothed(mask):
    return Image.fromarray(COLOURS[mask]).resize((30, 30)).resize((56, 40))


@pytest.mark.parametrize(
    ("encode", "suffix", "message"),
    [
        (np.array([0, 255, 128], np.uint8).__getitem__, "jpg", "is a JPEG"),
        (lambda mask: mask.clip(max=1), "jpg", "is a JPEG"),
        (smoothed, "png", "no smoothing"),
        (np.array([0, 29, 255], np.uint8).__getitem__, "png", "255 may be a class"),
    ],
)
def test_values_that_may_not_be_classes_are_refused(encode, suffix, message):
    write_masks(DATA, 3, encode, mask=f"masks/{{}}.{suffix}")
    with pytest.raises(ValueError, match=message):
        read()


def test_lists_give_the_splits_and_white_may_be_the_background():
    colours = np.array([[255, 255, 255], [255, 0, 0], [255, 0, 0]], np.uint8)
    expected = np.stack(write_masks(DATA, 3, colours.__getitem__)) > 0
    write_text(DATA / "train.txt", "images/000.png masks/000.png\nimages/001.png masks/001.png")
    write_text(DATA / "test.txt", "002")
    assert np.array_equal(masks_of(read()), expected[:2])
    assert np.array_equal(masks_of(read(), "test"), expected[2:])


@pytest.mark.parametrize("values", [np.array([1, 2, 7], np.uint8), np.array([0, 300, 600], np.uint16), COLOURS])
def test_a_predicted_mask_is_written_as_the_training_masks_were(values):
    expected = write_masks(DATA, 2, values.__getitem__)
    annotations = read().splits["train"].annotations
    assert np.array_equal(mask_picture(annotations[1], annotations.classes), values[expected[1]])
