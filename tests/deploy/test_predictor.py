import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import capsnets
from capsnets.deploy import weights
from tests.files import stripes

IMAGES, LABELS = stripes(6, seed=9)
EXPECTED = [str(label) for label in LABELS]


def test_the_weights_file_stands_alone(run):
    shutil.copy(run.folder / "model.safetensors", "moved.safetensors")
    predictor = capsnets.load("moved.safetensors")
    assert predictor.predict(list(IMAGES)) == run.predict(list(IMAGES))
    assert [prediction.label for prediction in predictor.predict(list(IMAGES))] == EXPECTED
    with pytest.raises(FileNotFoundError, match=r"name their data\. Give the data"):
        capsnets.evaluate("moved.safetensors")


def test_files_of_any_size_and_colour_are_preprocessed_as_in_training(run):
    Path("photos/été 2").mkdir(parents=True)
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).resize((48, 36), Image.Resampling.NEAREST).convert("RGB").save(
            f"photos/été 2/{index}.PNG"
        )
    for stray in ("._0.png", "notes.txt", "Thumbs.db"):
        Path("photos", stray).write_text("not an image")
    predictions = capsnets.predict(run, "photos")
    assert [prediction.path for prediction in predictions] == [str(Path(f"photos/été 2/{n}.PNG")) for n in range(6)]
    assert [prediction[1:] for prediction in predictions] == [
        prediction[1:] for prediction in run.predict(list(IMAGES))
    ]


def test_transparent_parts_are_white(run):
    ink = np.zeros((*IMAGES[0].shape, 4), np.uint8)
    ink[..., 3] = 255 - IMAGES[0]
    Image.fromarray(ink).save("drawing.png")
    assert run.predict("drawing.png")[0][1:] == run.predict(IMAGES[0])[0][1:]


def test_scores_are_the_models_on_normalized_images(run):
    predictor = capsnets.load(run, "cpu")
    (mean,), (std,) = predictor.preprocessing.mean, predictor.preprocessing.std
    logits = predictor.model((torch.from_numpy(IMAGES[0])[None, None] / 255 - mean) / std)
    expected = (logits / predictor.task.calibration["temperature"]).softmax(1).max()
    assert predictor.predict(IMAGES[0])[0].score == pytest.approx(expected.item(), abs=1e-5)


def test_many_images_come_back_in_order(run):
    assert [prediction.label for prediction in run.predict(np.tile(IMAGES, (50, 1, 1))[..., None])] == EXPECTED * 50


def test_bad_inputs_are_named(run):
    Path("empty").mkdir()
    Path("broken.png").write_bytes(b"")
    for images, kind, message in (
        ("missing.png", FileNotFoundError, "missing.png does not exist"),
        ("empty", FileNotFoundError, "empty holds no images"),
        ("broken.png", ValueError, "Could not decode broken.png"),
        (IMAGES[0] / 1, ValueError, r"float64 and runs from 0 to 2\d\d, but the model's images lie from 0 to 1"),
        (np.zeros((1, 12, 16, 5), np.uint8), ValueError, "has 5 channels, but 1 are needed"),
        (np.zeros(12, np.uint8), ValueError, r"but has the shape \[12\]"),
        (7, ValueError, "must be an array, a tensor or a Pillow image, but is a int"),
    ):
        with pytest.raises(kind, match=message):
            run.predict(images)


def test_damaged_foreign_and_newer_files_are_refused(run):
    Path("cut.safetensors").write_bytes((run.folder / "model.safetensors").read_bytes()[:-10])
    safetensors.torch.save_file({"x": torch.zeros(1)}, "foreign.safetensors")
    safetensors.torch.save_file({}, "newer.safetensors", {"capsnets": json.dumps({"format_version": 99})})
    for name, message in (
        ("cut", "is damaged"),
        ("foreign", "is not a model"),
        ("newer", "format version 99, .* Upgrade"),
    ):
        with pytest.raises(ValueError, match=message):
            capsnets.load(f"{name}.safetensors")
    with pytest.raises(FileNotFoundError, match="Give a folder that `capsnets train` wrote"):
        capsnets.load("nowhere")


def test_a_failed_write_leaves_the_old_weights(run, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    Path("model.safetensors").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        weights.save(run.predictor, Path("model.safetensors"))
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"model.safetensors": b"old"}


def test_tensors_floats_and_pillow_images_are_read_as_arrays_are(run):
    expected, tensors = run.predict(list(IMAGES)), torch.from_numpy(IMAGES)[:, None]
    for images in (tensors, tensors / 255, [Image.fromarray(image).convert("P") for image in IMAGES]):
        assert run.predict(images) == expected


@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_stack_of_grey_images_is_a_batch(run, count):
    assert [prediction.label for prediction in run.predict(IMAGES[:count])] == EXPECTED[:count]


def test_inference_mode_and_pickling(run):
    expected = run.predict(IMAGES)
    with torch.inference_mode():
        assert capsnets.predict(run, IMAGES) == expected
    assert pickle.loads(pickle.dumps(run.predictor)).predict(IMAGES) == expected


def test_the_range_of_16_bit_images_is_remembered(tiny):
    images, labels = stripes(90)
    run = capsnets.train(**tiny | {"data": (images * np.uint16(16) + 30_000, labels)})
    assert [prediction.label for prediction in run.predict(IMAGES * np.uint16(16) + 30_000)] == EXPECTED
