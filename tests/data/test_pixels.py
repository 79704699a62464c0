"""What is in an image's file reaches the network: its depth, its bands and its thin lines."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import nibabel
import numpy as np
import onnxruntime
import pydicom
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import capsnets
from capsnets.cli import main
from capsnets.data.images.arrays import as_image
from capsnets.data.images.decoding import read_header, read_image
from capsnets.data.images.image_format import ImageFormat
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.data.images.survey import choose_levels, survey
from capsnets.data.splitting.samples import fingerprint
from tests.data.loading import load, pixels
from tests.files import encode, save, stripes, write_class_folders

GENERATOR = np.random.default_rng(0)
NOISE, LABELS = GENERATOR.normal(size=(60, 8, 8, 1)), np.arange(60) % 2


def all_pixels(data):
    """`[count, H, W, channels]`, in the order in which they were given."""
    rows = torch.cat([split.rows for split in data.splits])
    return torch.cat([pixels(split) for split in data.splits])[rows.argsort()].movedim(1, 3).numpy()


@pytest.mark.parametrize(
    "images",
    [
        (32800 + 2000 * NOISE).astype(np.uint16),
        (-500 + 300 * NOISE).astype(np.int16),
        (1e6 + 1e5 * NOISE).astype(np.int32),
        (0.01 + 0.002 * NOISE).astype(np.float32),
        NOISE * np.array([1e-3, 1, 1e4, 5, 70]) + np.array([0, 100, -3e4, 0, 9]),
    ],
    ids=["offset", "signed", "wide", "dark floats", "bands"],
)
@pytest.mark.parametrize("cache_gib", [2, 0])
def test_deep_values_arrive_without_an_8_bit_step(images, cache_gib):
    data = load((images, LABELS), cache_gib=cache_gib)
    preprocessing = Preprocessing.fit([torch.from_numpy(all_pixels(data)).movedim(3, 1)])
    normalized = preprocessing.normalize(torch.from_numpy(all_pixels(data)).movedim(3, 1)).movedim(1, 3)
    expected = (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))
    np.testing.assert_allclose(normalized, expected, atol=1e-3)


def test_8_bit_values_in_any_dtype_are_held_as_bytes():
    images, labels = stripes(30)
    for form in (images, images / 255, images.astype(np.int64)):
        assert load((form, labels)).train.pixels.dtype == torch.uint8


def test_a_hot_pixel_does_not_flatten_the_others():
    images = (170 + 60 * LABELS[:, None, None, None] + 8 * NOISE).astype(np.uint16)
    images[0, 3, 3] = 65535
    levels = all_pixels(load((images, LABELS)))
    assert levels[0, 3, 3] == 255
    assert levels[1::2].mean() - levels[::2].mean() > 50


def test_sparse_images_keep_their_signal():
    images = np.zeros((60, 40, 40, 1), np.uint16)
    images[range(60), 5, np.arange(60) % 40, 0] = 1000 + 10 * np.arange(60)
    assert len(np.unique(all_pixels(load((images, LABELS))))) == 61


def test_the_window_is_stored_and_applied_everywhere(tiny):
    images, labels = stripes(90)
    scans = images * np.int16(8) - 1000
    for index, (scan, label) in enumerate(zip(scans, labels, strict=True)):
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"scans/{label}/{index}.tif", scan)
    main(
        [
            "train",
            "--data",
            "scans",
            "--window",
            "-900",
            "400",
            "--epochs",
            "1",
            "--options",
            str(tiny["options"]),
            "--out",
            "run",
        ]
    )
    predictor = capsnets.load("run")
    assert predictor.preprocessing.window == ((-900, 400),)
    windowed = torch.from_numpy((scans[:4, None].clip(-900, 400) + 900) * (255 / 1300)).float()
    expected = predictor.scores(windowed) / predictor.task.temperature
    assert [result.score for result in predictor.predict(scans[:4])] == pytest.approx(
        expected.softmax(1).amax(1).tolist()
    )
    with pytest.raises(ValueError, match="has 8 bits, but the model's images have more"):
        predictor.predict(images[0])
    capsnets.export("run", "scans.onnx")
    (logits,) = onnxruntime.InferenceSession("scans.onnx").run(None, {"images": scans[:4, None].astype(np.float32)})
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    tuned = capsnets.train(
        data=(stripes(60, seed=1)[0] * np.int16(7) - 900, labels[:60]), weights="run", epochs=1, progress=False
    )
    assert tuned.predictor.preprocessing.window == ((-900, 400),)


def test_values_off_the_training_scale_are_refused(run):
    with pytest.raises(ValueError, match="runs from -1 to 1, but the model's images lie from 0 to 1"):
        run.predict(np.linspace(-1, 1, 12 * 16).reshape(12, 16))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ((2, 0, 1), {"photometric": "minisblack"}),
        ((2, 0, 1), {"photometric": "minisblack", "metadata": None, "compression": "lzw"}),
        ((2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate", "byteorder": ">"}),
        ((0, 1, 2), {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}),
        ((0, 1, 2), {"photometric": "rgb", "extrasamples": [0], "bigtiff": True}),
        ((2, 0, 1), {"imagej": True}),
    ],
    ids=str,
)
def test_a_tiffs_pages_and_bands_are_its_channels(dtype, axes, options):
    bands = GENERATOR.integers(0, 250, (6, 7, 4)).astype(dtype) * (1 if dtype == "u1" else 100)
    tifffile.imwrite("bands.tif", bands.transpose(axes), **options)
    assert np.array_equal(read_image(Path("bands.tif")), bands)
    assert read_header(Path("bands.tif")).size == (6, 7)


def test_pages_that_pillow_wrote_and_a_preview_that_is_none():
    pages = [Image.new("L", (8, 6), level) for level in (10, 100, 200)]
    pages[0].save("stack.tif", save_all=True, append_images=[*pages[1:], Image.new("L", (4, 3))])
    assert read_image(Path("stack.tif"))[0, 0].tolist() == [10, 100, 200]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.zeros((3, 3, 103)), (103, 3, 3)),
        (np.zeros((1, 1, 200)), (200, 1, 1)),
        (np.zeros((1, 64, 32)), (32, 1, 64)),
        (torch.zeros(103, 3, 3), (103, 3, 3)),
    ],
    ids=lambda value: str(getattr(value, "shape", "")),
)
def test_arrays_have_their_channels_last_and_tensors_first(given, expected):
    assert load(([given + index / 30 for index in range(30)], LABELS[:30])).train.image_shape == expected


@pytest.mark.parametrize("image", [np.zeros((3, 8, 8)), torch.zeros(8, 8, 3)], ids=["array", "tensor"])
def test_a_square_picture_in_the_other_order_is_refused(image):
    with pytest.raises(ValueError, match=r"so it would have 8\. Move its axes"):
        load(([image] * 30, LABELS[:30]))


@given(st.tuples(*[st.integers(1, 8)] * 3), st.sampled_from([1, 3, 6]), st.booleans())
def test_resizing_takes_means_along_an_axis_that_shrinks(sizes, channels, turned):
    (rows, growth, factor), columns = sizes, 5
    image = GENERATOR.uniform(0, 1, (1, columns * factor, channels)).repeat(rows, 0)
    expected = 255 * image[:1].reshape(1, columns, factor, channels).mean(2).repeat(rows + growth, 0)
    image, expected = (array.transpose(1, 0, 2) if turned else array for array in (image, expected))
    image_format = ImageFormat(size=expected.shape[:2], channels=channels, deep=True)
    np.testing.assert_allclose(image_format.prepare(image, ""), expected, atol=1e-3)


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def write_png(path, width, height, depth, colour, rows, *chunks):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    body = png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + body)


@pytest.mark.parametrize(
    ("depth", "row", "level", "expected"),
    [(4, b"\x12", 1, [255, 34]), (8, b"\x07\x08", 7, [255, 8]), (16, b"\x01\x00\x00\x09", 256, [65535, 9])],
)
def test_a_grey_pngs_transparent_level_is_white(depth, row, level, expected):
    write_png("grey.png", 2, 1, depth, 0, b"\0" + row, png_chunk(b"tRNS", struct.pack(">H", level)))
    assert read_image(Path("grey.png")).flatten().tolist() == expected


def test_huge_images_are_refused_before_they_are_decoded(monkeypatch):
    write_png("clear.png", 13_500, 13_500, 8, 6, b"")
    tifffile.imwrite("bands.tif", shape=(40_000, 40_000), dtype="u1", bigtiff=True)  # a sparse file
    with Path("bands.tif").open("r+b") as file:
        file.truncate(2**16)
    monkeypatch.setattr(cv2, "imdecode", None)
    with pytest.raises(ValueError, match=r"clear\.png has more than 178 million pixels"):
        read_image(Path("clear.png"))
    with pytest.raises(ValueError, match=r"bands\.tif is 40,000 by 40,000"):
        read_image(Path("bands.tif"))


def test_a_jpeg_that_is_damaged_inside_is_named():
    whole = encode(cv2.resize(GENERATOR.integers(0, 256, (16, 16, 3), np.uint8), (256, 256)), "JPEG")
    Path("hole.jpg").write_bytes(whole[:2000] + bytes(4096) + whole[6096:])
    with pytest.raises(ValueError, match=r"hole\.jpg is damaged inside"):
        read_image(Path("hole.jpg"))
    for name, content in (("whole.jpg", whole), ("padded.jpg", whole[:-2] + bytes(20) + whole[-2:])):
        Path(name).write_bytes(content)
        assert np.array_equal(read_image(Path(name)), Image.open(io.BytesIO(whole)))


def write_dicom(path, stored, patient):
    path.parent.mkdir(parents=True, exist_ok=True)
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.Modality, scan.PatientID = pydicom.uid.CTImageStorage, "CT", patient
    scan.set_pixel_data(stored, "MONOCHROME2", 16)
    scan.RescaleIntercept, scan.RescaleSlope = -1024, 2
    scan.save_as(path, enforce_file_format=True)


def test_dicom_slices_are_in_hounsfield_units_and_a_patient_stays_in_one_split():
    images, labels = stripes(60)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_dicom(Path(f"scans/{label}/{index}.dcm"), image * np.uint16(4), f"{label}-{index // 12}")
    assert np.array_equal(read_image(Path("scans/1/1.dcm"))[..., 0], images[1] * 8.0 - 1024)
    patients = [{(name[0], int(Path(name).stem) // 12) for name in split.origins()} for split in load("scans").splits]
    assert list(map(len, patients)) == [9, 3, 3]


def test_nifti_slices_and_their_masks_are_read_and_volumes_named():
    for index, image in enumerate(stripes(9)[0]):
        for kind, values in (("images", image - 300.5), ("masks", (image > 100).astype(np.float32))):
            Path("scans", kind).mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(values.T[..., None], np.eye(4)).to_filename(f"scans/{kind}/{index}.nii.gz")
    assert np.array_equal(read_image(Path("scans/images/8.nii.gz"))[..., 0], image - 300.5)
    assert np.array_equal(load("scans", task="segmentation").train.annotations[8], image > 100)
    nibabel.Nifti1Image(np.zeros((4, 5, 6)), np.eye(4)).to_filename("volume.nii")
    with pytest.raises(ValueError, match=r"volume\.nii is a volume of 4x5x6"):
        read_image(Path("volume.nii"))


def test_pictures_of_8_and_of_16_bits_are_read_as_a_viewer_shows_them():
    images, labels = stripes(30)
    names = [name for name, _ in write_class_folders(Path("photos"), images, labels)]
    expected = all_pixels(load("photos"))
    for name, image in list(zip(names, images, strict=True))[::2]:
        save(image * np.uint16(257), Path("photos", name))
    assert np.array_equal(all_pixels(load("photos")), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_fourth_band_that_is_tagged_as_alpha_is_kept(dtype):
    bands = GENERATOR.integers(1, 250, (9, 8, 4), dtype)
    tifffile.imwrite("bands.tif", bands, photometric="rgb", extrasamples=["unassalpha"])
    assert np.array_equal(read_image(Path("bands.tif")), bands)


@pytest.mark.parametrize("image", [np.zeros((3, 24, 32)), np.zeros((4, 16, 16)), torch.zeros(24, 32, 3)])
def test_a_picture_with_its_channels_in_the_wrong_place_is_refused(image):
    with pytest.raises(ValueError, match="Move its axes"):
        as_image(image, "It")


def test_faint_images_are_no_copies_of_one_another():
    assert len({fingerprint(image) for image in 1e-8 * GENERATOR.random((5, 4, 4, 1))}) == 5


def test_a_hot_pixel_does_not_decide_the_depth_of_mixed_images():
    images = [*GENERATOR.integers(0, 4000, (9, 16, 16, 1), np.uint16), np.zeros((16, 16, 1), np.uint8)]
    images[0][0, 0] = 65535
    assert choose_levels(survey(images), None, None) == {"white": 4095}
