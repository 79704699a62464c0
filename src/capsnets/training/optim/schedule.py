"""The learning-rate schedules."""

import math
from typing import Any

from capsnets.settings import OptimizerSettings


def rate_factor(settings: OptimizerSettings, step: float, total_steps: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    if settings.schedule == "steps":
        return settings.decay ** sum(step >= round(milestone * total_steps) for milestone in settings.milestones)
    if settings.schedule == "exponential":
        return settings.decay ** (step / total_steps)
    if settings.schedule == "polynomial":
        return (1 - step / total_steps) ** 0.9
    rising_steps = max(settings.warmup * total_steps, 1)
    if settings.schedule == "cosine":
        falling = settings.decay + (1 - settings.decay) * (1 + math.cos(math.pi * step / total_steps)) / 2
        return min((step + 1) / rising_steps, 1) * falling
    return min((step + 1) / rising_steps, (total_steps - step) / max(total_steps - rising_steps, 1), 1)


class Timeline:
    """Where each step of a run lies on its recipe's schedule, if the run's length changes on the way.

    Attributes:
        recipe_steps: the length that the schedule is written for.
        total_steps: the length of the run, as it is now planned.
        share_done: of the schedule, by the end of the run. It is below 1 only if the run had to stop at once.
    """

    def __init__(self, recipe_steps: int) -> None:
        self.recipe_steps = recipe_steps
        self.total_steps = recipe_steps
        self.share_done = 1.0
        self._stride = 1.0

    def position(self, steps_done: int) -> float:
        """From 0 to `recipe_steps`. It is `steps_done` itself in a run whose length has never changed."""
        return self.recipe_steps - (self.total_steps - steps_done) * self._stride

    def replan(self, steps_done: int, steps_left: int) -> None:
        """Spread what remains of the schedule evenly over `steps_left` steps."""
        if steps_left:
            self._stride *= (self.total_steps - steps_done) / steps_left
        else:
            self.share_done = self.position(steps_done) / self.recipe_steps
        self.total_steps = steps_done + steps_left

    def state_dict(self) -> dict[str, Any]:
        return {"recipe_steps": self.recipe_steps, "total_steps": self.total_steps, "stride": self._stride}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A run that sets its own length stores no epochs, so it may be resumed with other `recipe_steps`."""
        self.total_steps = state["total_steps"]
        self._stride = state["stride"] * (self.recipe_steps / state["recipe_steps"])
