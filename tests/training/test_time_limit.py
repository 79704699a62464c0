"""Runs under a time limit, on a clock that only their steps and evaluations move."""

from types import SimpleNamespace

import pytest
import torch
import yaml

import capsnets
from capsnets.cli import main
from capsnets.settings.duration import to_seconds
from capsnets.training import evaluation, worker
from capsnets.training.engine import time_limit
from capsnets.training.engine.loop import Loop

STEPS_PER_EPOCH = 8


def linear(problem):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(problem.num_classes))


@pytest.fixture
def settings(stripes_folder):
    return {"data": str(stripes_folder), "model": linear, "batch_size": 16, "progress": False}


@pytest.fixture
def clock(monkeypatch):
    """Reading the data takes 5 s, a first step 3 s more than the others' 1 s, and scoring an image 0.1 s."""
    clock = SimpleNamespace(now=1000.0, slowness=lambda: 1, steps=[], interrupt_at=None)
    train_on_batch, evaluate_batches, prepare = Loop._train_on_batch, evaluation.evaluate_batches, worker.prepare

    def timed_step(loop, images, targets, progress):
        if loop.steps_done == clock.interrupt_at:
            raise KeyboardInterrupt
        clock.now += clock.slowness() + (0 if clock.steps else 3)
        rate = loop.optimizers.optimizers[0].param_groups[0]["lr"] / loop.config.learning_rate
        clock.steps.append(
            SimpleNamespace(
                progress=progress.item(), rate=rate, is_plain=torch.allclose(images, images.round(), atol=0.01)
            )
        )
        return train_on_batch(loop, images, targets, progress)

    def timed_evaluation(predictor, split, cluster):
        clock.now += 0.1 * len(split) * clock.slowness()
        return evaluate_batches(predictor, split, cluster)

    def timed_preparation(*arguments):
        clock.now += 5
        return prepare(*arguments)

    monkeypatch.setattr(time_limit, "now", lambda: clock.now)
    monkeypatch.setattr(Loop, "_train_on_batch", timed_step)
    monkeypatch.setattr(worker, "prepare", timed_preparation)
    monkeypatch.setattr(worker, "write_report", lambda *_: None)
    for module in (evaluation, time_limit, worker):
        monkeypatch.setattr(module, "evaluate_batches", timed_evaluation)
    return clock


def assert_whole_schedule(steps, slowness=1):
    progress = [step.progress for step in steps]
    assert progress == sorted(set(progress))
    assert progress[-1] > 0.97
    assert max(step.rate for step in steps) > 0.9
    assert steps[-1].rate < 0.06 * max(1, slowness)  # slower steps leave fewer for the descent


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("1h", 3600),
        ("1h30m", 5400),
        ("1.5H", 5400),
        ("2 min 5 s", 125),
        ("45", 45),
        (2.5, 2.5),
    ],
)
def test_durations(duration, seconds):
    assert to_seconds(duration) == seconds


@pytest.mark.parametrize("duration", ["", "0s", "-5", "m", "1h30", "30m1h", "10ms", "1:30", 0, -1, True, float("inf")])
def test_other_durations_are_refused(duration):
    with pytest.raises(ValueError, match="time_limit must be a time such as"):
        capsnets.train(time_limit=duration)


@pytest.mark.parametrize("later_slowness", [1, 3, 0.5])
def test_the_schedule_fills_the_time_as_the_machine_changes_speed(settings, clock, later_slowness):
    clock.slowness = lambda: later_slowness if clock.now > 1060 else 1
    run = capsnets.train(**settings, time_limit="2m", rotate=20.0, settle=0.25)
    assert 120 - 8 * max(1, later_slowness) - 3 < clock.now - 1000 <= 120
    assert_whole_schedule(clock.steps, later_slowness)
    before = [0.0, *(step.progress for step in clock.steps[:-1])]
    assert [step.is_plain for step in clock.steps] == [progress >= 0.75 for progress in before]
    assert len(run.history) == -(-len(clock.steps) // STEPS_PER_EPOCH)
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["epochs"] is None


def test_a_fast_machine_goes_beyond_the_recipe(settings, clock, monkeypatch):
    monkeypatch.setattr("capsnets.training.setup.sizing.MIN_STEPS", 1)
    capsnets.train(**settings, time_limit=150)
    assert len(clock.steps) > 10 * STEPS_PER_EPOCH
    assert_whole_schedule(clock.steps)


def test_a_limit_within_the_first_epoch(settings, clock):
    run = capsnets.train(**settings | {"batch_size": 2}, time_limit=60, epochs=3)
    assert clock.now - 1000 <= 60
    assert 30 < len(clock.steps) < 135 // 2
    assert_whole_schedule(clock.steps)
    assert (run.metrics["epoch"], run.metrics["test"]["count"]) == (1, 30)
    assert run.history[0].train_loss > 0


def test_a_limit_that_the_setup_uses_up_gives_one_step_and_says_so(settings, clock, capsys):
    run = capsnets.train(**settings | {"progress": True}, time_limit=1)
    assert (len(clock.steps), len(run.history)) == (1, 1)
    assert "before its schedule did" in capsys.readouterr().err


def test_given_epochs_are_never_exceeded_and_ample_time_changes_nothing(settings, clock):
    limited, free = (capsnets.train(**settings, epochs=2, time_limit=limit) for limit in ("1h", None))
    assert len(clock.steps) == 4 * STEPS_PER_EPOCH
    torch.testing.assert_close(limited.predictor.model.state_dict(), free.predictor.model.state_dict(), rtol=0, atol=0)


def test_a_resumed_run_has_the_time_that_was_left(settings, clock):
    clock.interrupt_at = 3 * STEPS_PER_EPOCH + 1
    with pytest.raises(KeyboardInterrupt):
        capsnets.train(**settings, time_limit=120, out="run")
    clock.now += 5000
    clock.interrupt_at = None
    capsnets.train(model=linear, out="run", resume=True, progress=False)
    assert 109 < clock.now - 6000 <= 120
    assert_whole_schedule(clock.steps)


def racing_clock(problem):
    """A builder, so that it runs in each process. There it starts a clock whose speed depends on the rank."""
    if torch.distributed.is_initialized():
        clock = SimpleNamespace(now=time_limit.now())
        step = Loop._step

        def timed_step(loop, *batch):
            clock.now = max(clock.now, loop.time_limit._started) + 100 * (1 + 4 * loop.cluster.rank)
            return step(loop, *batch)

        if step.__name__ != timed_step.__name__:
            Loop._step = timed_step
            time_limit.now = lambda: clock.now
    return linear(problem)


@pytest.mark.slow
def test_processes_follow_the_first_ones_clock_and_share_a_teacher(settings):
    teacher = capsnets.train(**settings, epochs=1)
    run = capsnets.train(
        **settings | {"model": racing_clock}, teacher=teacher, time_limit=2050, devices=2, device="cpu"
    )
    assert torch.load(run.folder / "resume.pt")["loop"]["steps_done"] in (19, 20)


def test_the_flag(clock, tiny):
    main(["train", "--data", tiny["data"], "--options", str(tiny["options"]), "--time-limit", "25", "--quiet"])
    assert clock.now - 1000 <= 25
