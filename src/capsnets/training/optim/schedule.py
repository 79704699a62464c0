"""The learning-rate schedules."""

import math

from capsnets.settings import OptimizerSettings


def rate_factor(settings: OptimizerSettings, step: int, total_steps: int) -> float:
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
