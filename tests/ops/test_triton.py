"""The Triton kernels without a GPU: run in Triton's interpreter, and compiled for real chips."""

import os
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch

from benchmarks.gpu_agreement import CASES, TOLERANCES, relative_errors
from capsnets import nn, ops

pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "programs"), [(torch.float32, 1), (torch.float32, 4), (torch.bfloat16, 2)], ids=str)
@pytest.mark.slow
def test_kernels_agree_with_the_definition(gpu, name, dtype, programs, monkeypatch):
    """So few programs that each takes several steps, and the last of them runs past the end."""
    monkeypatch.setattr("capsnets.ops.gpu.launching.PROGRAMS", programs)
    monkeypatch.setattr("capsnets.ops.votes.gpu._MAX_BLOCK", 4)
    monkeypatch.setattr("capsnets.ops.batch_norm.gpu._TILE", 512)
    monkeypatch.setattr("capsnets.ops.pt.pixels_gpu._TILE", 4096)
    errors = dict(relative_errors(CASES[name], 5, gpu, dtype, kernels=True))
    assert {part: error for part, error in errors.items() if not error < TOLERANCES[dtype]} == {}


def test_they_run_only_when_asked_for(gpu):
    layers = torch.nn.Sequential(
        nn.PTLinear(3, 2, 4, 2), nn.CapsuleBatchNorm(4), nn.DynamicLinear(4, 2, 3, 2), nn.MixLinear(3, 2, 4, 4)
    ).to(gpu)

    def operators():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            layers(torch.randn(2, 3, 2, device=gpu))
        return {event.key.removeprefix("capsnets::") for event in profile.key_averages() if "capsnets::" in event.key}

    assert operators() == set()
    with ops.use_kernels(gpu=True):
        assert operators() == {"predict_and_tune", "moments", "normalize", "vote_pass", "mix"}


def test_operators_follow_torch_library_rules_in_half_precision(gpu):
    def leaf(*shape):
        return torch.randn(shape, device=gpu, requires_grad=True)

    capsules = torch.randn(2, 3, 4, 3, 2, device=gpu, dtype=torch.bfloat16, requires_grad=True)
    norm = (leaf(3), leaf(3), leaf(3).detach(), leaf(3).detach().exp(), False, 1e-5)
    layer, operators = (leaf(3, 4, 2), leaf(2, 7, 3, 3, 3), [2, 1], [1, 1], [1, 1]), torch.ops.capsnets
    for operator, operands in (
        (operators.predict_and_tune, (capsules, *layer)),
        (operators.moments, (capsules.detach(),)),
        (operators.normalize, (None, capsules, *norm, "relu")),
        (operators.preactivated_pt, (capsules, *norm, *layer)),
        (operators.mix, (capsules[..., 0].detach().requires_grad_(), leaf(4, 7), leaf(9, 6))),
    ):
        assert set(torch.library.opcheck(operator, operands).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_every_kernel_compiles_for_ampere_and_hopper():
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.ops.compile_triton"]
    printed = subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("src/capsnets/ops/*/*gpu.py"))
    kernels = set(re.findall(r"launch\(\s*(\w+)", sources))
    assert {tuple(line.split()[:2]) for line in printed.splitlines()} == set(product(kernels, ("80", "90")))
