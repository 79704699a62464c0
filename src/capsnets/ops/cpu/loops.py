"""Loop nests over several views at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from capsnets.ops.cpu.view import View


class Loop(NamedTuple):
    trips: int
    strides: tuple[int, ...]

    def in_steps_of(self, size: int) -> Self:
        return self._replace(trips=self.trips // size, strides=tuple(stride * size for stride in self.strides))

    def is_continued_by(self, outer: Self) -> bool:
        """Whether the two walk memory as one loop would."""
        return outer.strides == tuple(stride * self.trips for stride in self.strides)


def along(operands: Sequence[View], axis: str, trips: int, step: int = 1) -> Loop:
    return Loop(trips, tuple(view.stride(axis) * step for view in operands))


def advance(operands: Sequence[View], axis: str, distance: int) -> list[View]:
    return [replace(view, offset=view.offset + distance * view.stride(axis)) for view in operands]


def longest_run(loops: list[Loop]) -> tuple[list[Loop], Loop]:
    """The outer loops, and the innermost with all that continue it, so that wider vectors fit."""
    *outer, run = loops
    while outer and (outer[-1].trips == 1 or run.is_continued_by(outer[-1])):
        run = Loop(run.trips * outer.pop().trips, run.strides)
    return outer, run


def fit_loops(loops: Sequence[Loop], depth: int) -> list[Loop]:
    """Merge neighbours that walk memory as one loop would, and pad the nest to `depth`."""
    merged: list[Loop] = []
    for loop in loops:
        if merged and loop.is_continued_by(merged[-1]):
            merged[-1] = Loop(merged[-1].trips * loop.trips, loop.strides)
        elif loop.trips != 1:
            merged.append(loop)
    if len(merged) > depth:
        raise NotImplementedError(f"{len(merged)} nested loops were asked for, and the machine has {depth}.")
    return [Loop(1, (0, 0, 0, 0))] * (depth - len(merged)) + merged
