"""The progress bar, and the lines above it, on standard error."""

import math
import time
from datetime import timedelta
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from capsnets.training.engine.loop import Loop
from capsnets.training.storage.checkpoint import EpochRecord
from capsnets.utils.console import make_console


class TrainingProgress:
    """A terminal shows a live bar. A log file gets the time left with each epoch's line."""

    def __init__(self, loop: Loop, second_title: str, enabled: bool) -> None:
        self._second_title = second_title
        self._console = make_console(enabled)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        live = enabled and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not live, refresh_per_second=4)
        self._task = self._bar.add_task("starting", total=loop.total_steps, completed=loop.steps_done)
        self._loop = loop
        self._steps_done = 0
        self._first_step_ended = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(line)

    def after_step(self) -> None:
        self._steps_done += 1
        if self._steps_done == 1:  # it includes compilation, so the estimate leaves it out
            self._first_step_ended = time.monotonic()
        self._bar.update(self._task, advance=1, total=self._loop.total_steps, description=self._time_left())

    def after_epoch(self, record: EpochRecord) -> None:
        epochs = math.ceil(self._loop.total_steps / self._loop.steps_per_epoch)
        parts = [f"epoch {record.epoch:{len(str(epochs))}}/{epochs}", f"loss {record.train_loss:.4f}"]
        if record.validation_loss is not None:
            parts += [f"validation {record.first_score:.2%}", f"{self._second_title} {record.second_score:.2%}"]
        self.say("  ".join([*parts, f"{record.seconds:.1f} s", self._time_left()]))

    def _time_left(self) -> str:
        if self._steps_done < 2:
            return ""
        seconds_per_step = (time.monotonic() - self._first_step_ended) / (self._steps_done - 1)
        seconds = seconds_per_step * (self._loop.total_steps - self._loop.steps_done)
        if limit := self._loop.time_limit:
            seconds = max(0, min(seconds, limit.seconds - limit.seconds_used))
        return f"{timedelta(seconds=round(seconds))} left"
