"""The first thing that a user does, through the installed command."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from capsnets.data.named import SAMPLE, fetch, find_named
from capsnets.data.readers.classification.idx import read_idx_folder


def run_command(*arguments):
    variables = os.environ | {"PYTHONWARNINGS": "error:capsnets could not build"}
    subprocess.run([Path(sysconfig.get_path("scripts"), "capsnets"), *arguments], env=variables, check=True)


@pytest.mark.slow
def test_the_demo_learns_on_the_kernels_and_exports():
    run_command("train", "--out", "run")
    accuracy = json.loads(Path("run/metrics.json").read_text())["test"]["accuracy"]
    assert accuracy >= 0.87

    test = read_idx_folder(fetch(find_named(SAMPLE)))["test"]
    images = test.images.reshape(-1, 1, 28, 28).astype("float32")
    run_command("export", "run", "--out", "model.pt2")
    results = [torch.export.load("model.pt2").module()(torch.from_numpy(images)).detach().numpy()]
    if sys.version_info < (3, 15):  # ONNX Runtime has no later build
        import onnxruntime

        run_command("export", "run", "--out", "model.onnx")
        results += onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
    for logits in results:
        assert (logits.argmax(1) == test.labels).mean() == pytest.approx(accuracy, abs=1e-3)
