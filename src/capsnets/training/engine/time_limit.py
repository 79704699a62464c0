"""How many more steps fit into a run's time."""

import math
import statistics
import time
from collections import deque

import torch

from capsnets.data.loading import TrainingData
from capsnets.deploy.predictor import Predictor
from capsnets.training.distributed.cluster import Cluster
from capsnets.training.evaluation import evaluate_batches

REPORT_SECONDS = 3.0
"""Kept back for saving the weights, loading them again, and drawing the report."""
_TIMED_BATCHES = 4


def now() -> float:
    """Seconds on a clock that all processes of a machine share."""
    return time.monotonic()


class TimeLimit:
    """Times a run's steps and the pauses between its epochs, and says how many more steps there is time for.

    Args:
        seconds: for the whole run.
        started: `now()` at the start of this call of `train`.
        may_lengthen: whether the run may take more steps than its recipe has.
    """

    def __init__(self, seconds: float, started: float, may_lengthen: bool) -> None:
        self.seconds = seconds
        self.may_lengthen = may_lengthen
        self._started = started
        self._step_seconds: deque[float] = deque(maxlen=3)
        """A step's mean time in each of the last stretches. Their median passes over a single stall."""
        self._fastest_step = math.inf
        self._pause_seconds = 0.0
        """For validating and saving after an epoch, like `_test_seconds` at the machine's best speed."""
        self._test_seconds = 0.0
        self._timed_at = started
        self._timed_step: int | None = None

    @property
    def seconds_used(self) -> float:
        return now() - self._started

    def resume(self, seconds_used: float) -> None:
        """Count the time that the run took before it was interrupted."""
        self._started -= seconds_used

    def time_evaluation(self, predictor: Predictor, splits: TrainingData, cluster: Cluster) -> None:
        """Estimate the validation and the test from a few batches, whose results are dropped."""
        split = splits.validation or splits.test
        if split is None:
            return
        is_tiled = predictor.preprocessing.tiled  # each image is then many batches
        batch_size = (1 if is_tiled else predictor.batch_size) * cluster.size
        evaluate_batches(predictor, split.select(torch.arange(min(len(split), batch_size))), cluster)  # it compiles
        sample = split.select(torch.arange(min(len(split), (1 if is_tiled else _TIMED_BATCHES) * batch_size)))
        started = now()
        evaluate_batches(predictor, sample, cluster)
        seconds = now() - started
        # Each evaluation also fuses the model and checks the result, which takes about as long as the sample.
        self._pause_seconds, self._test_seconds = (
            seconds * (len(part) / len(sample) + 1) if part else 0.0 for part in (splits.validation, splits.test)
        )

    def start_epoch(self) -> None:
        """The time since the last step was the pause between two epochs."""
        if self._timed_step is not None:
            self._pause_seconds = (now() - self._timed_at) / self._slowdown
        self._timed_at = now()

    def steps_left(self, steps_done: int, steps_per_epoch: int) -> int | None:
        """Time the steps since the last call, which the device must have finished, and estimate how many more fit.

        Returns:
            `None` while it is too early to tell. The first step compiles, and so says nothing about the others.
        """
        if self._timed_step is not None:
            step_seconds = (now() - self._timed_at) / (steps_done - self._timed_step)
            self._step_seconds.append(max(step_seconds, 1e-6))  # some clocks tick slowly
            self._fastest_step = min(self._fastest_step, self._step)
        self._timed_at, self._timed_step = now(), steps_done

        pause = self._pause_seconds * self._slowdown
        free = self.seconds - self.seconds_used - pause - self._test_seconds * self._slowdown - REPORT_SECONDS
        free -= self._pause_seconds  # the chosen epoch is validated again, to calibrate it
        if free <= 0:
            return 0
        if len(self._step_seconds) < 2:
            return None
        rest_of_epoch = -steps_done % steps_per_epoch
        if free <= rest_of_epoch * self._step:
            return int(free / self._step)
        # Each further epoch, whole or not, brings another pause.
        epochs, spare = divmod(free - rest_of_epoch * self._step, steps_per_epoch * self._step + pause)
        return rest_of_epoch + int(epochs) * steps_per_epoch + max(0, int((spare - pause) / self._step))

    @property
    def _step(self) -> float:
        return statistics.median_low(self._step_seconds)

    @property
    def _slowdown(self) -> float:
        """What slows the steps down is taken to slow the evaluations down as much."""
        return self._step / self._fastest_step if self._step_seconds else 1.0
