"""Two real gloo processes against one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import capsnets
from capsnets.training.distributed import cluster
from capsnets.training.storage.checkpoint import Checkpoint
from tests.agreement import assert_near
from tests.files import stripes

# One step on an odd batch. Without weight decay, SGD's momentum is then the gradient itself.
ONE_STEP = {"epochs": 1, "batch_size": 135, "optimizer": "sgd", "weight_decay": 0.0, "class_weights": {"1": 3}}
MODELS = {"pt_resnet110": {"depth": 8}, "sr_capsnet": {"width": 8, "capsules": 2, "dim": 4}}


def assert_same_step(together, alone):
    ours, expected = (Checkpoint.load(Path(folder)) for folder in (together, alone))
    grads, expected_grads = (state.loop["optimisation"][0].values() for state in (ours, expected))
    assert_near(
        *(
            torch.cat([state["momentum_buffer"].flatten() for state in states]) * 100
            for states in (grads, expected_grads)
        ),
        1e-4,
    )
    for name, tensor in ours.loop["model"].items():
        if tensor.is_floating_point():
            assert_near(tensor, expected.loop["model"][name], 1e-4, name)
    assert ours.history[0].train_loss == pytest.approx(expected.history[0].train_loss, rel=1e-5)

    metrics = json.loads(Path(together, "metrics.json").read_text())
    for split in ("validation", "test"):  # 15 images, which do not halve, and 30
        again = capsnets.evaluate(together, split=split)
        # Other batches round the logits in another way, which only these scores show.
        again["intervals"]["ece"] = pytest.approx(again["intervals"]["ece"], rel=1e-5)
        assert metrics[split] == again | {key: pytest.approx(again[key], rel=1e-5) for key in ("loss", "ece")}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_devices_take_the_step_that_one_process_takes(tiny, model):
    settings = tiny | ONE_STEP | {"model": model, "options": MODELS[model], "device": "cpu"}
    settings["seed"] = 1  # where a ReLU's input is within rounding of 0, its gradient may go either way
    assert_same_step(capsnets.train(**settings, devices=2), capsnets.train(**settings))


@pytest.mark.parametrize("launcher", ["torchrun", "srun", "srun on two machines"])
@pytest.mark.slow
def test_launchers(tiny, launcher):
    alone = capsnets.train(**tiny | ONE_STEP, device="cpu")
    arguments = ["-m", "capsnets", "train", "--config", str(alone.folder / "config.yaml"), "--out", "together"]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    if launcher == "torchrun":
        prefix = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        variables = [{}]
    else:  # what `srun -n 2` sets, on one machine or on two
        shared = {
            "SLURM_NTASKS": "2",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_NODELIST": "127.0.0.1",
            "MASTER_PORT": port,
        }
        shared["SLURM_STEP_NUM_NODES"] = "1" if launcher == "srun" else "2"
        local_ranks = "01" if launcher == "srun" else "00"
        prefix, variables = (
            [],
            [shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": local_ranks[int(rank)]} for rank in "01"],
        )
    command = [sys.executable, *prefix, *arguments]
    processes = [
        subprocess.Popen(command, env=os.environ | added, stdout=subprocess.PIPE, text=True) for added in variables
    ]
    printed = "".join(process.communicate(timeout=300)[0] for process in processes)
    assert [process.returncode for process in processes] == [0] * len(processes)
    assert printed.count("Test accuracy") == 1
    assert_same_step("together", alone)


@pytest.mark.slow
def test_an_error_in_the_processes_is_raised_as_it_is(tiny):
    with pytest.raises(FloatingPointError, match=r"^The .* finite"):
        capsnets.train(**tiny | {"data": stripes(60)}, learning_rate=1e12, device="cpu", devices=2)


def test_a_slurm_allocation_without_srun_is_one_process(tiny, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert capsnets.train(**tiny | {"epochs": 1}).metrics["test"]["count"] == 30


@pytest.mark.parametrize(("visible", "expected"), [(4, 2), (1, 0)], ids=["all GPUs", "--gpus-per-task=1"])
def test_a_slurm_task_finds_its_gpu(visible, expected, monkeypatch):
    for name, value in {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "6", "SLURM_LOCALID": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    fabric = cluster._make_fabric("cuda", "srun", processes=8, nodes=2)
    assert (fabric.device, fabric.global_rank, fabric.world_size) == (torch.device("cuda", expected), 6, 8)
