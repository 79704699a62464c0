"""Files of every format version open with the same outputs. The fixtures are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import capsnets

VERSION_1 = Path(__file__).with_name("version_1")
IMAGES = (torch.arange(3 * 12 * 16) * 37 % 256).to(torch.uint8).view(3, 1, 12, 16)


def test_version_1_weights():
    predictor = capsnets.load(VERSION_1)
    assert predictor.classes == ("0", "1", "2")
    expected = torch.tensor(json.loads((VERSION_1 / "logits.json").read_text()))
    torch.testing.assert_close(predictor.scores(IMAGES), expected, atol=1e-4, rtol=1e-4)


def test_version_1_config(stripes_folder):
    run = capsnets.train(config=VERSION_1 / "config.yaml", data=stripes_folder, progress=False)
    assert (run.config.epochs, run.config.options["channels"], run.metrics["test"]["accuracy"]) == (4, [8], 1)


def test_version_1_resume_state(stripes_folder):
    """It stopped within its third epoch."""
    shutil.copytree(VERSION_1 / "interrupted", "run")
    run = capsnets.train(out="run", data=stripes_folder, resume=True, progress=False)
    expected = json.loads((VERSION_1 / "unbroken_losses.json").read_text())
    assert [record.train_loss for record in run.history] == pytest.approx(expected, rel=1e-2)


def test_one_wrong_bit_in_the_weights_is_noticed(run):
    content = bytearray((run.folder / "model.safetensors").read_bytes())
    content[-20] ^= 1
    Path("model.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=r"is damaged.*checksum"):
        capsnets.load(".")
