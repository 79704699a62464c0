"""Kernels written as einsums over named views: planned once per shape, then replayed.

A kernel records what happens to a few images, or to a band of one, in scratch memory that
fits the cache. Running the program repeats that over the batch, on all threads.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product

import numpy as np
import torch

from capsnets.ops.cpu import routines
from capsnets.ops.cpu.loops import Loop, advance, along, fit_loops, longest_run
from capsnets.ops.cpu.machine import Executable
from capsnets.ops.cpu.pool import CACHE_LINE_FLOATS
from capsnets.ops.cpu.prefetch import Stretch, spread
from capsnets.ops.cpu.routines import LANES
from capsnets.ops.cpu.view import Axis, View

_SCRATCH, _ZEROS = 0, 1  # the buffers that an `Executable` brings itself
_FLOAT_BYTES = torch.float32.itemsize


def pad_to_lanes(size: int) -> int:
    """Round up to whole vectors."""
    return math.ceil(size / LANES) * LANES


def pad_apart(size: int) -> int:
    """Round a stride up, so that its rows do not all compete for the same few cache sets."""
    return size + CACHE_LINE_FLOATS if size % 64 == 0 else pad_to_lanes(size)


class Program:
    """A list of contractions and copies. Results are vectorised along their last axis."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._names: list[str] = []
        self._buffer_steps = [(0, 0), (0, 0)]  # elements per image and per worker
        self._instructions: list[list[tuple[int, ...]]] = []
        self._fetches: list[int] = []
        self._tasks: list[tuple[int, int, int]] = []
        self._scratch_used = self._scratch_size = 0

    def argument(self, name: str, **sizes: int) -> View:
        """Declare a dense tensor that `run` is given as `name`. An axis `b` counts from the task's first image."""
        view = View.dense(len(self._buffer_steps), **sizes)
        self._names.append(name)
        self._buffer_steps.append((view.stride("b"), 0))
        return view

    def accumulator(self, name: str, **sizes: int) -> View:
        """Declare a tensor `[workers, *sizes]`. Each worker sees its own entry, which starts at zero."""
        view = self.argument(name, **sizes)
        self._buffer_steps[-1] = (0, math.prod(sizes.values()))
        return view

    @contextmanager
    def task(self, first_images: Sequence[int]) -> Iterator[None]:
        """Record steps that run once from each of `first_images`, independently of other tasks."""
        start, self._scratch_used, self._fetches = len(self._instructions), 0, []
        yield
        self._tasks += [(start, len(self._instructions), image) for image in first_images]

    def fetch_after(self, *views: View) -> None:
        """Last in a task: while it computes, fetch what follows `views` in memory, which the next task will use."""
        start = len(self._instructions) - len(self._fetches)
        stretches = [Stretch.after(view) for view in views]
        for instruction, ahead in zip(self._instructions[start:], spread(stretches, self._fetches), strict=True):
            instruction[routines.AHEAD] = (*ahead, 0, 0)

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """Scratch that is taken within the block is free again after it."""
        used = self._scratch_used
        yield
        self._scratch_used = used

    def scratch(self, **sizes: int) -> View:
        """Memory private to the current task, with its last axis padded to whole vectors."""
        (last, lanes), *outer = reversed(sizes.items())
        axes, stride = {last: Axis(pad_to_lanes(lanes), 1)}, pad_to_lanes(lanes)
        for name, size in outer:
            stride = pad_apart(stride)
            axes[name] = Axis(size, stride)
            stride *= size
        view = View(_SCRATCH, dict(reversed(axes.items())), self._scratch_used)
        self._scratch_used += math.ceil(stride / CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
        self._scratch_size = max(self._scratch_size, self._scratch_used)
        return view

    def reading(self, view: View) -> View:
        """`view` with whole vectors along its last axis: itself, or else a padded copy."""
        if view.axes[view.last_axis].size % LANES == 0:
            return view
        padded = self.scratch(**view.sizes)
        self.copy(padded, view)
        return padded

    @contextmanager
    def writing(self, view: View) -> Iterator[View]:
        """`view` with whole vectors along its last axis: itself, or else scratch that is copied to it."""
        if view.axes[view.last_axis].size % LANES == 0:
            yield view
        else:
            padded = self.scratch(**view.sizes)
            yield padded
            self.copy(view, padded)

    def copy(self, result: View, source: View) -> None:
        """`result = source`, as far as the shorter of their last axes goes."""
        self._map([result, source, source, source], scales=False, relu=False)

    def scale(self, result: View, source: View, scale: View, shift: View, relu: bool) -> None:
        """`result = source * scale + shift` or its ReLU, as far as `copy` goes."""
        self._map([result, shift, source, scale], scales=True, relu=relu)

    def clear(self, result: View) -> None:
        """`result = 0`."""
        self.copy(result, View(_ZEROS, {name: Axis(size, 0) for name, size in result.sizes.items()}))

    def contract(self, result: View, left: View, right: View, accumulate: bool = False) -> None:
        """Set `result` to `left * right` summed over the axes of `left` that it lacks, or add that.

        No summed axis is empty. The last axis of `result` is a whole number of vectors, and is contiguous in `right`.
        """
        sizes, lane_axis = result.sizes, result.last_axis
        lanes = sizes.pop(lane_axis)
        if lanes > 3 * LANES and lanes % (2 * LANES):  # or the tiles would be one vector wide throughout
            for part in (range(lanes - 3 * LANES), range(lanes - 3 * LANES, lanes)):
                result_part, left_part, right_part = (
                    own.select(**{lane_axis: part}) if lane_axis in own.axes else own for own in (result, left, right)
                )
                self.contract(result_part, left_part, right_part, accumulate)
            return
        operands = [result, result if accumulate else View(_ZEROS, {}), left, right]
        left_has_lanes = lane_axis in left.axes
        sums = [along(operands, name, size) for name, size in left.sizes.items() if name not in result.axes]
        simple = not accumulate and all(loop.trips == 1 for loop in fit_loops(sums, routines.SUM_LOOPS)[:-1])
        tiles = [
            tile
            for tile in routines.TILES
            if (tile.left_has_lanes, tile.simple) == (left_has_lanes, simple) and lanes % tile.lanes == 0
        ]
        free_axes = [name for name in sizes if name not in right.axes]  # a tile's rows share vectors of `right`
        tile, row_axis = min(
            product(tiles, reversed(free_axes)), key=lambda pair: pair[0].cost(sizes[pair[1]], lanes) / sizes[pair[1]]
        )
        right_loops = [along(operands, name, size) for name, size in sizes.items() if name in right.axes]
        right_loops.append(along(operands, lane_axis, lanes // tile.lanes, tile.lanes))

        whole_tiles, spare = divmod(sizes[row_axis], tile.rows)
        for first_row, count, rows in ((0, whole_tiles, tile.rows), (whole_tiles * tile.rows, 1, spare)):
            if count and rows:
                left_loops = [
                    along(operands, name, count, tile.rows) if name == row_axis else along(operands, name, sizes[name])
                    for name in free_axes
                ]
                # The outer loops walk the operand that costs more to fetch again.
                loops = left_loops + right_loops if left_has_lanes else right_loops + left_loops
                shifted = advance(operands, row_axis, first_row)
                self._append(tile, shifted, loops, sums, row_axis, rows)

    def transform(self, result: View, matrix: routines.Matrix, source: View) -> None:
        """`result = matrix @ source`. Its rows and columns are the one axis that each has to itself."""
        (row_axis,), (column_axis,) = result.axes.keys() - source.axes.keys(), source.axes.keys() - result.axes.keys()
        operands = [result, *[source.rename(column_axis, row_axis)] * 3]
        loops, run = longest_run([along(operands, *axis) for axis in result.sizes.items() if axis[0] != row_axis])
        routine = max(own for own in routines.TRANSFORMS if own.matrix == matrix and run.trips % own.lanes == 0)
        self._append(routine, operands, [*loops, run.in_steps_of(routine.lanes)], row_axis=row_axis)

    def _map(self, operands: Sequence[View], scales: bool, relu: bool) -> None:
        result, _, source, _ = operands
        lane_axis = result.last_axis
        sizes = source.sizes | {lane_axis: min(result.sizes[lane_axis], source.sizes[lane_axis])}
        loops, run = longest_run([along(operands, *axis) for axis in sizes.items()])
        fitting = (own for own in routines.MAPS if own[1:] == (scales, relu) and own.lanes <= max(run.trips, 1))
        routine = max(own for own in fitting if result is not source or run.trips % own.lanes == 0)
        self._append(routine, operands, [*loops, run.in_steps_of(routine.lanes)])
        if run.trips % routine.lanes:  # one more vector, which overlaps the last: masked stores are far slower
            self._append(routine, advance(operands, lane_axis, run.trips - routine.lanes), loops)

    def _append(
        self,
        routine: routines.Routine,
        operands: Sequence[View],
        loops: Sequence[Loop],
        sums: Sequence[Loop] = (),
        row_axis: str = "",
        in_use: int = 0,
    ) -> None:
        if not all(loop.trips for loop in loops):
            return
        nest = fit_loops(loops, routines.OUTER_LOOPS) + fit_loops(sums, routines.SUM_LOOPS)
        self._fetches.append(routines.FETCHES[type(routine)] * math.prod(loop.trips for loop in loops))
        self._instructions.append(
            [
                (0, 0, 0, 0, 0),
                (routines.ROUTINES.index(routine), *(view.buffer for view in operands)),
                (0, *(view.offset for view in operands)),
                (in_use, *(view.stride(row_axis) for view in operands)),
                *((loop.trips, *loop.strides) for loop in nest),
            ]
        )

    def finish(self) -> Executable:
        steps = [(0, self._scratch_size), *self._buffer_steps[1:]]
        tasks = sorted(self._tasks, key=lambda task: task[2])
        instructions, task_table, step_table = (
            torch.from_numpy(np.array(rows, np.int64)) for rows in (self._instructions, tasks, steps)
        )
        step_table *= _FLOAT_BYTES
        return Executable(self._workers, self._names, instructions, task_table, step_table, self._scratch_size)
