"""The first thing that a user does, through the installed command."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import onnxruntime
import pytest

from capsnets.data.named import SAMPLE, fetch, find_named
from capsnets.data.readers.classification.idx import read_idx_folder


@pytest.mark.slow
def test_the_demo_learns_on_the_kernels_and_exports():
    command = Path(sysconfig.get_path("scripts"), "capsnets")
    variables = os.environ | {"PYTHONWARNINGS": "error:capsnets could not build"}
    for arguments in (["train", "--out", "run"], ["export", "run", "--out", "model.onnx"]):
        subprocess.run([command, *arguments], env=variables, check=True)
    accuracy = json.loads(Path("run/metrics.json").read_text())["test"]["accuracy"]
    assert accuracy >= 0.87

    test = read_idx_folder(fetch(find_named(SAMPLE)))["test"]
    images = test.images.reshape(-1, 1, 28, 28).astype("float32")
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
    assert (logits.argmax(1) == test.labels).mean() == pytest.approx(accuracy, abs=1e-3)
