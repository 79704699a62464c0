"""Which inputs, taps and outputs of a sliding window meet, along one axis.

The kernels visit only these triples, so they store no padding and spend nothing on it.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple


class Run(NamedTuple):
    """Evenly spaced results that all use the same taps.

    Result `k` and tap `t`, counted within the run, read `sources[k] + t * tap_step`.
    """

    results: range
    taps: range
    sources: range
    tap_step: int


class Window(NamedTuple):
    """Output `o` reads input `o * stride + tap * dilation - padding`."""

    input_size: int
    kernel_size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    @property
    def min_input_size(self) -> int:
        return max(self.reach - 2 * self.padding, 1)

    @property
    def output_size(self) -> int:
        return (self.input_size + 2 * self.padding - self.reach) // self.stride + 1

    def input_of(self, output: int, tap: int) -> int | None:
        position = output * self.stride + tap * self.dilation - self.padding
        return position if 0 <= position < self.input_size else None

    def output_of(self, position: int, tap: int) -> int | None:
        output, between = divmod(position + self.padding - tap * self.dilation, self.stride)
        return output if not between and 0 <= output < self.output_size else None

    def forward_runs(self, outputs: range) -> list[Run]:
        """Cover `outputs` with runs whose sources are inputs."""
        return list(self._runs(outputs, self.input_of, self.stride))

    def backward_runs(self, inputs: range) -> list[Run]:
        """Cover `inputs` with runs whose sources are outputs."""
        phases = (inputs[phase :: self.stride] for phase in range(self.stride))
        return [run for phase in phases for run in self._runs(phase, self.output_of, 1)]

    def tap_runs(self, inputs: range) -> list[Run]:
        """For each tap that reads any of `inputs`: those that it reads, with their outputs as sources."""
        runs = []
        for tap in range(self.kernel_size):
            pairs = [(position, output) for position in inputs if (output := self.output_of(position, tap)) is not None]
            if pairs:
                (first, first_output), (last, last_output) = pairs[0], pairs[-1]
                read = range(first, last + 1, self.stride)
                runs.append(Run(read, range(tap, tap + 1), range(first_output, last_output + 1), 0))
        return runs

    def _runs(self, results: range, source_of: Callable[[int, int], int | None], source_step: int) -> Iterator[Run]:
        def reads(result: int) -> dict[int, int]:
            return {tap: source for tap in range(self.kernel_size) if (source := source_of(result, tap)) is not None}

        for taps, group in groupby(results, key=lambda result: list(reads(result))):
            members = list(group)
            sources = list(reads(members[0]).values())
            first_source = sources[0] if sources else 0
            yield Run(
                range(members[0], members[-1] + 1, results.step),
                range(taps[0], taps[-1] + 1, _spacing(taps)) if taps else range(0),
                range(first_source, first_source + len(members) * source_step, source_step),
                _spacing(sources),
            )


def check_fit(rows: Window, columns: Window) -> None:
    if rows.input_size < rows.min_input_size or columns.input_size < columns.min_input_size:
        raise ValueError(
            f"A {rows.input_size}x{columns.input_size} map is too small for this window, "
            f"which needs at least {rows.min_input_size}x{columns.min_input_size}."
        )


def source_span(runs: list[Run]) -> range:
    """The shortest stretch of sources that holds all that `runs` read."""
    ends = [
        source + tap * run.tap_step
        for run in runs
        if run.taps
        for source in (run.sources[0], run.sources[-1])
        for tap in (0, len(run.taps) - 1)
    ]
    return range(min(ends, default=0), max(ends, default=0) + 1)


def _spacing(values: list[int]) -> int:
    return values[1] - values[0] if len(values) > 1 else 1
