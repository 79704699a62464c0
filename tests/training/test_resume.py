"""Runs that are interrupted."""

import csv
import errno
import multiprocessing
import os
import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import capsnets
from capsnets.training.engine.loop import Loop
from capsnets.training.storage.folder import claim_folder
from tests.files import stripes, write_idx


@pytest.fixture(autouse=True)
def _frequent_checkpoints(monkeypatch):
    monkeypatch.setattr("capsnets.training.engine.loop.STEPS_BETWEEN_CHECKS", 3)
    monkeypatch.setattr("capsnets.training.engine.trainer.SECONDS_BETWEEN_CHECKPOINTS", 0)


@pytest.fixture
def run(tiny, _frequent_checkpoints):
    """Unbroken, and with its losses summed between the same checks."""
    return capsnets.train(**tiny, out="unbroken")


def outcome(folder):
    """All that must not depend on interruptions."""
    history = [row[:-1] for row in csv.reader(Path(folder, "history.csv").read_text().splitlines())]
    files = [Path(folder, name).read_bytes() for name in ("model.safetensors", "metrics.json", "test_predictions.csv")]
    logged = EventAccumulator(f"{folder}/tensorboard").Reload().Scalars("validation/loss")
    assert [(str(event.step), pytest.approx(event.value, rel=1e-5)) for event in logged] == [
        (row[0], float(row[2])) for row in history[1:]
    ]
    return history, files


def interrupt(monkeypatch, at_step, **settings):
    step = Loop._step

    def interrupted_step(loop, *batch):
        if loop.steps_done == at_step:
            raise KeyboardInterrupt
        return step(loop, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_step", interrupted_step)
        with pytest.raises(KeyboardInterrupt):
            capsnets.train(**settings)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.slow
def test_twenty_kills_at_random_moments_each_resume_to_the_same_weights(tiny, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # a forked process cannot use its parent's threads
    capsnets.train(**tiny, out="warm")
    started = time.monotonic()
    expected = outcome(capsnets.train(**tiny, out="unbroken").folder)
    seconds, moments, unfinished = time.monotonic() - started, random.Random(0), 0
    for attempt in range(20):
        settings = tiny | {"out": f"killed{attempt}"}
        process = multiprocessing.get_context("fork").Process(target=capsnets.train, kwargs=settings)
        process.start()
        time.sleep(moments.uniform(0, seconds))
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        unfinished += not Path(settings["out"], "metrics.json").exists()
        assert outcome(capsnets.train(**settings, resume=True).folder) == expected
    assert unfinished


@pytest.mark.parametrize("at_step", [0, 5, 8, 31])
def test_after_ctrl_c_the_folder_alone_is_enough(run, tiny, monkeypatch, at_step):
    interrupt(monkeypatch, at_step, **tiny, out="stopped")
    capsnets.train(out="stopped", resume=True, progress=False)
    assert outcome("stopped") == outcome(run.folder)


def test_adam_and_a_decoder_resume_too(tiny, monkeypatch):
    options = {"width": 8, "capsules": 2, "dim": 4, "decoder": "transposed"}
    settings = tiny | {"model": "mixcaps_simple", "options": options, "epochs": 2, "loss": "spread"}
    interrupt(monkeypatch, 13, **settings, out="stopped")
    assert outcome(capsnets.train(**settings, out="stopped", resume=True).folder) == outcome(
        capsnets.train(**settings).folder
    )


@pytest.mark.slow
def test_a_full_disk_at_any_write_leaves_a_run_that_resumes(run, tiny, monkeypatch):
    fsync, writes = os.fsync, []

    def fill_up(descriptor):
        writes.append(descriptor)
        if len(writes) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr("os.fsync", fill_up)
    for failing in (1, 3, 4, 5, 6, 23, 24, 25):
        writes.clear()
        with pytest.raises(OSError, match=r"Could not write .*No space left"):
            capsnets.train(**tiny, out=f"full{failing}")
        assert outcome(capsnets.train(**tiny, out=f"full{failing}", resume=True).folder) == outcome(run.folder)


def test_without_out_it_finds_the_unfinished_run_with_these_settings(tiny, monkeypatch):
    interrupt(monkeypatch, 9, **tiny)
    interrupt(monkeypatch, 9, **tiny, seed=1)
    finished = capsnets.train(**tiny)
    resumed = capsnets.train(**tiny, seed=0, resume=True)
    assert (resumed.folder.name, outcome(resumed.folder)) == (
        finished.folder.name.removesuffix("-3"),
        outcome(finished.folder),
    )


def test_a_finished_run_is_left_as_it_is(run):
    before = {path: path.stat().st_mtime_ns for path in run.folder.rglob("*")}
    assert capsnets.train(out=run.folder, resume=True).metrics == run.metrics
    for other, message in (({"data": stripes(60)}, "is not the data"), ({"weights": run}, "has weights None")):
        with pytest.raises(ValueError, match=message):
            capsnets.train(out=run.folder, resume=True, **other)
    assert {path: path.stat().st_mtime_ns for path in run.folder.rglob("*")} == before


def test_the_data_may_move_but_not_change(run, tiny, monkeypatch):
    interrupt(monkeypatch, 9, **tiny, out="stopped")
    shutil.copytree(tiny["data"], "moved")
    write_idx(Path("moved"), "train", *stripes(150, seed=4))
    with pytest.raises(ValueError, match=r"is not the data that the run .* started on"):
        capsnets.train(data="moved", out="stopped", resume=True)
    shutil.copytree(tiny["data"], "moved", dirs_exist_ok=True)
    assert outcome(capsnets.train(data="moved", out="stopped", resume=True, progress=False).folder) == outcome(
        run.folder
    )


def test_what_cannot_be_resumed_is_explained_and_kept(run, tiny, monkeypatch):
    with pytest.raises(FileNotFoundError, match="There is no run to resume in typo"):
        capsnets.train(out="typo", resume=True)
    interrupt(monkeypatch, 9, **tiny, out="stopped")
    weights, resume = (
        Path("stopped/model.safetensors").read_bytes(),
        partial(capsnets.train, out="stopped", resume=True),
    )
    with pytest.raises(FileExistsError, match="go on with that run with --resume"):
        capsnets.train(**tiny, out="stopped")
    with pytest.raises(ValueError, match="has epochs 4, not 9"):
        resume(epochs=9)
    with (
        claim_folder(run.config.to_dict() | {"out": "stopped", "flip": None}, "", True),
        pytest.raises(FileExistsError, match="Another process"),
    ):
        resume()

    path = Path("stopped/resume.pt")
    content = bytearray(path.read_bytes())
    torch.save(torch.load(path) | {"format_version": 99}, path)
    with pytest.raises(ValueError, match=r"format version 99, .* Upgrade"):
        resume()
    content[1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"resume\.pt is damaged"):
        resume()
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"has no resume\.pt"):
        resume()
    assert Path("stopped/model.safetensors").read_bytes() == weights


def test_a_loss_that_stops_being_finite_leaves_the_last_good_weights(tiny, monkeypatch):
    step = Loop._step
    monkeypatch.setattr(Loop, "_step", lambda loop, images, labels: step(loop, images / (loop.steps_done < 18), labels))
    with pytest.raises(FloatingPointError, match=r"stopped being finite by step 21. .* epoch 2 are kept in diverged"):
        capsnets.train(**tiny, out="diverged")
    assert all(weight.isfinite().all() for weight in capsnets.load("diverged").model.state_dict().values())
    assert all(weight.isfinite().all() for weight in torch.load("diverged/resume.pt")["loop"]["model"].values())


def test_soap_resumes_to_the_same_weights(tiny, monkeypatch):
    settings = tiny | {"optimizer": "soap", "learning_rate": 0.01}
    interrupt(monkeypatch, 13, **settings, out="broken")
    resumed, unbroken = capsnets.train(**settings, out="broken", resume=True), capsnets.train(**settings, out="whole")
    assert outcome(resumed.folder) == outcome(unbroken.folder)
