"""Spreads the fetching of the next task's memory over this task's arithmetic, so that neither waits for the other."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from capsnets.ops.cpu.pool import CACHE_LINE_FLOATS
from capsnets.ops.cpu.view import View


class Stretch(NamedTuple):
    """Consecutive elements of a buffer."""

    buffer: int
    start: int
    size: int

    @classmethod
    def after(cls, view: View) -> Self:
        """As much again as `view` spans, just past it."""
        span = 1 + sum((size - 1) * stride for size, stride in view.axes.values())
        return cls(view.buffer, view.offset + span, span)


def spread(stretches: Sequence[Stretch], fetches: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """For instructions that make so many `fetches`: the step between them, their buffer, and where they start.

    If there are too few, the first stretches are served first.
    """
    pending, fetches_left = list(stretches), sum(fetches)
    for count in fetches:
        if not (pending and count):
            yield 0, 0, 0
            continue
        step = min(CACHE_LINE_FLOATS, math.ceil(sum(stretch.size for stretch in pending) / fetches_left))
        buffer, start, size = pending.pop(0)
        step = min(step, math.ceil(size / count))
        yield step, buffer, start
        fetches_left -= count
        if step * count < size:
            pending.insert(0, Stretch(buffer, start + step * count, size - step * count))
