"""Files of every format version open with the same outputs. The fixtures are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import capsnets
from tests.files import stripes

VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version_{number}") for number in (1, 2))
each_version = pytest.mark.parametrize("stored", [VERSION_1, VERSION_2], ids=lambda folder: folder.name)
IMAGES = (torch.arange(3 * 12 * 16) * 37 % 256).to(torch.uint8).view(3, 1, 12, 16)


@each_version
def test_stored_weights(stored):
    predictor = capsnets.load(stored)
    assert predictor.classes == ("0", "1", "2")
    expected = torch.tensor(json.loads((stored / "logits.json").read_text()))
    torch.testing.assert_close(predictor.scores(IMAGES), expected, atol=1e-4, rtol=1e-4)


@each_version
def test_a_stored_config(stored, stripes_folder):
    run = capsnets.train(config=stored / "config.yaml", data=stripes_folder, progress=False)
    assert (run.config.epochs, run.config.options["channels"], run.metrics["test"]["accuracy"]) == (4, [8], 1)


@each_version
def test_a_stored_resume_state(stored, stripes_folder):
    """It stopped within its third epoch."""
    shutil.copytree(stored / "interrupted", "run")
    run = capsnets.train(out="run", data=stripes_folder, resume=True, progress=False)
    expected = json.loads((stored / "unbroken_losses.json").read_text())
    assert [record.train_loss for record in run.history] == pytest.approx(expected, rel=1e-2)


def test_version_2_weights_know_their_training_images(stripes_folder):
    with pytest.raises(ValueError, match="has seen all of these images"):
        capsnets.evaluate(VERSION_2, {"test": stripes(150, seed=0)})
    assert capsnets.evaluate(VERSION_2, stripes_folder, "validation")["count"] == 15


def test_one_wrong_bit_in_the_weights_is_noticed(run):
    content = bytearray((run.folder / "model.safetensors").read_bytes())
    content[-20] ^= 1
    Path("model.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=r"is damaged.*checksum"):
        capsnets.load(".")
