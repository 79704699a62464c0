"""Tuning as a direct convolution per pose component. The axes are those of `layer.py`."""

from itertools import product

from capsnets.ops.cpu.program import Program
from capsnets.ops.cpu.view import View
from capsnets.ops.pt.layer import Layer
from capsnets.ops.pt.runs import Run, backward_runs, forward_runs, tap_runs


def tune(program: Program, layer: Layer, band: range, result: View, hidden: View, weights: View) -> None:
    """Fill the output rows `band` of `result`. Rows are numbered as in the whole image."""
    column_runs = forward_runs(layer.columns, range(layer.columns.output_size))
    _slide(
        program, result, hidden.select(c=range(layer.in_capsules)), weights, forward_runs(layer.rows, band), column_runs
    )


def tune_backward(
    program: Program, layer: Layer, band: range, hidden: View, upstream: View, weights: View | None, weights_grad: View
) -> None:
    """Add the input rows `band`'s share to `weights_grad`. Given `weights`, then replace `hidden` by its gradient."""
    columns = range(layer.columns.input_size)
    for row, column in product(tap_runs(layer.rows, band), tap_runs(layer.columns, columns)):
        program.contract(
            weights_grad.select(i=row.taps[0], j=column.taps[0]),
            hidden.select(h=row.results, w=column.results),
            upstream.select(h=row.sources, w=column.sources),
            accumulate=True,
        )
    if weights:
        runs = backward_runs(layer.rows, band), backward_runs(layer.columns, columns)
        _slide(program, hidden, upstream.select(d=range(layer.out_capsules)), weights, *runs)


def _slide(
    program: Program, result: View, source: View, weights: View, row_runs: list[Run], column_runs: list[Run]
) -> None:
    """A contraction for each block of results that share their taps."""
    for row, column in product(row_runs, column_runs):
        block = result.select(h=row.results, w=column.results)
        if not (row.taps and column.taps):
            program.clear(block)
            continue
        windows = source.slide("j", "w", len(column.taps), column.tap_step).slide("i", "h", len(row.taps), row.tap_step)
        program.contract(
            block,
            windows.select(h=row.sources, w=column.sources),
            weights.select(i=row.taps, j=column.taps),
        )
