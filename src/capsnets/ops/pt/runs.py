"""Which inputs, taps and outputs of a sliding window meet, along one axis.

The CPU kernels visit only these triples, so they store no padding and spend nothing on it.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from capsnets.ops.taps import Window


class Run(NamedTuple):
    """Evenly spaced results that all use the same taps.

    Result `k` and tap `t`, counted within the run, read `sources[k] + t * tap_step`.
    """

    results: range
    taps: range
    sources: range
    tap_step: int


def forward_runs(window: Window, outputs: range) -> list[Run]:
    """Cover `outputs` with runs whose sources are inputs."""
    return list(_runs(outputs, window.kernel_size, window.input_of, window.stride))


def backward_runs(window: Window, inputs: range) -> list[Run]:
    """Cover `inputs` with runs whose sources are outputs."""
    phases = (inputs[phase :: window.stride] for phase in range(window.stride))
    return [run for phase in phases for run in _runs(phase, window.kernel_size, window.output_of, 1)]


def tap_runs(window: Window, inputs: range) -> list[Run]:
    """For each tap that reads any of `inputs`: those that it reads, with their outputs as sources."""
    runs = []
    for tap in range(window.kernel_size):
        pairs = [(position, output) for position in inputs if (output := window.output_of(position, tap)) is not None]
        if pairs:
            (first, first_output), (last, last_output) = pairs[0], pairs[-1]
            read = range(first, last + 1, window.stride)
            runs.append(Run(read, range(tap, tap + 1), range(first_output, last_output + 1), 0))
    return runs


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


def _runs(
    results: range, kernel_size: int, source_of: Callable[[int, int], int | None], source_step: int
) -> Iterator[Run]:
    def reads(result: int) -> dict[int, int]:
        return {tap: source for tap in range(kernel_size) if (source := source_of(result, tap)) is not None}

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


def _spacing(values: list[int]) -> int:
    return values[1] - values[0] if len(values) > 1 else 1
