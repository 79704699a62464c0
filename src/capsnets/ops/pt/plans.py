"""The CPU programs of a PT layer. Hidden capsules exist only in the cache, and backward recomputes them.

Axes: `b` images, `h` rows, `w` columns, `i` and `j` taps, `c` input capsules, `n` input pose,
`d` output capsules, `m` output pose.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from capsnets.ops.cpu.program import Executable, Program, pad_apart, pad_to_lanes
from capsnets.ops.cpu.view import View
from capsnets.ops.pt.windows import Run, Window, source_span

TASK_FLOATS = 48_000  # scratch that leaves room in a 512 kB cache
AMPLE_PIXELS = 256  # enough outputs to pay for fetching any weights
MIN_BAND_REACHES = 2  # a band's height in windows, which bounds the work repeated at its edges


class Layer(NamedTuple):
    """Everything that a plan depends on."""

    batch: int
    in_capsules: int
    in_dim: int
    out_capsules: int
    out_dim: int
    rows: Window
    columns: Window
    predicts: bool
    activates: bool

    @property
    def input_sizes(self) -> dict[str, int]:
        rows, columns = self.rows.input_size, self.columns.input_size
        return {"b": self.batch, "h": rows, "w": columns, "n": self.in_dim, "c": self.in_capsules}

    @property
    def output_sizes(self) -> dict[str, int]:
        rows, columns = self.rows.output_size, self.columns.output_size
        return {"b": self.batch, "h": rows, "w": columns, "m": self.out_dim, "d": self.out_capsules}

    @property
    def prediction_sizes(self) -> dict[str, int]:
        return {"m": self.out_dim, "n": self.in_dim, "c": pad_to_lanes(self.in_capsules)}

    def tuning_sizes(self, transposed: bool = False) -> dict[str, int]:
        taps = {"m": self.out_dim, "i": self.rows.kernel_size, "j": self.columns.kernel_size}
        if transposed:
            return {**taps, "d": self.out_capsules, "c": pad_apart(self.in_capsules)}
        return {**taps, "c": self.in_capsules, "d": pad_apart(self.out_capsules)}


@lru_cache(maxsize=1024)
def plan_forward(layer: Layer, workers: int) -> Executable:
    program = Program(workers)
    inputs = program.argument("inputs", **layer.input_sizes)
    outputs = program.argument("outputs", **layer.output_sizes)
    tuning = program.argument("tuning", **layer.tuning_sizes())
    prediction = program.argument("prediction", **layer.prediction_sizes) if layer.predicts else None
    affine = program.argument("affine", k=2, c=layer.in_capsules) if layer.activates else None
    column_runs = layer.columns.forward_runs(range(layer.columns.output_size))

    for images, band in _tasks(program, layer, layer.rows.output_size, workers):
        row_runs = layer.rows.forward_runs(band)
        read = source_span(row_runs)
        _, hidden = _predict(program, inputs.select(b=images, h=read), affine, prediction)
        hidden = hidden.select(c=range(layer.in_capsules))
        with program.writing(outputs.select(b=images, h=band)) as result:
            _slide(program, _placed(result, band), _placed(hidden, read), tuning, row_runs, column_runs)
    return program.finish()


@lru_cache(maxsize=1024)
def plan_backward(layer: Layer, workers: int, wants_input_grad: bool) -> Executable:
    program = Program(workers)
    inputs = program.argument("inputs", **layer.input_sizes)
    output_grad = program.argument("output_grad", **layer.output_sizes)
    tuning = program.argument("tuning", **layer.tuning_sizes(transposed=True))
    tuning_grad = program.accumulator("tuning_grad", **layer.tuning_sizes())
    input_grad = program.argument("input_grad", **layer.input_sizes) if wants_input_grad else None
    prediction = program.argument("prediction", **layer.prediction_sizes) if layer.predicts else None
    if prediction:
        prediction_grad = program.accumulator("prediction_grad", **layer.prediction_sizes)
    affine = program.argument("affine", k=2, c=layer.in_capsules) if layer.activates else None
    all_columns = range(layer.columns.input_size)
    column_runs, column_taps = layer.columns.backward_runs(all_columns), layer.columns.tap_runs(all_columns)

    for images, band in _tasks(program, layer, layer.rows.input_size, workers):
        row_runs = layer.rows.backward_runs(band)
        read = source_span(row_runs)
        upstream = _placed(_by_component(program, output_grad.select(b=images, h=read)), read)
        poses, hidden = _predict(program, inputs.select(b=images, h=band), affine, prediction)

        for row, column in product(layer.rows.tap_runs(band), column_taps):
            program.contract(
                tuning_grad.select(i=row.taps[0], j=column.taps[0], d=range(upstream.sizes["d"])),
                _placed(hidden, band).select(h=row.results, w=column.results),
                upstream.select(h=row.sources, w=column.sources),
                accumulate=True,
            )

        if prediction or input_grad:
            hidden_grad = hidden  # the hidden capsules have had their last use
            upstream = upstream.select(d=range(layer.out_capsules))
            _slide(program, _placed(hidden_grad, band), upstream, tuning, row_runs, column_runs)
        if prediction:
            program.contract(prediction_grad, poses, hidden_grad, accumulate=True)
        if input_grad and prediction:
            with program.writing(input_grad.select(b=images, h=band)) as result:
                program.contract(result, hidden_grad, prediction)
        elif input_grad:
            program.copy(input_grad.select(b=images, h=band).rename("n", "m"), hidden_grad)
    return program.finish()


def _tasks(program: Program, layer: Layer, height: int, workers: int) -> Iterator[tuple[range, range]]:
    """Open a task for each shape of piece, and yield its images and its rows out of `height`."""
    input_floats = layer.rows.input_size * layer.columns.input_size * layer.out_dim * pad_to_lanes(layer.in_capsules)
    output_pixels = layer.rows.output_size * layer.columns.output_size
    image_floats = input_floats + output_pixels * layer.out_dim * pad_to_lanes(layer.out_capsules)
    # Large weights are fetched again for every task, so they earn larger tasks.
    for_weights = min(2 * math.prod(layer.tuning_sizes().values()) / image_floats, AMPLE_PIXELS / output_pixels)
    images = min(max(TASK_FLOATS / image_floats, for_weights), layer.batch / workers)

    chunk = 2 ** int(math.log2(max(images, 1)))
    bands = min(math.ceil(1 / images), max(1, layer.rows.input_size // (MIN_BAND_REACHES * layer.rows.reach)), height)
    whole = layer.batch - layer.batch % chunk
    for first_images, count in ((range(0, whole, chunk), chunk), ([whole], layer.batch - whole)):
        for band in range(bands if count else 0):
            with program.task(first_images):
                yield range(count), range(height * band // bands, height * (band + 1) // bands)


def _predict(program: Program, inputs: View, affine: View | None, prediction: View | None) -> tuple[View, View]:
    """The layer's input, activated if `affine` is given, and its hidden capsules with each pose component apart."""
    if not prediction:
        return inputs, _by_component(program, inputs.rename("n", "m"))
    if affine:
        poses = program.scratch(**inputs.sizes)
        program.activate(poses, inputs, scale=affine.select(k=0), shift=affine.select(k=1))
    else:
        poses = program.reading(inputs)
    sizes = poses.sizes
    del sizes["n"]
    hidden = program.scratch(m=prediction.sizes["m"], **sizes)
    program.contract(hidden, poses, prediction)
    return poses, hidden


def _by_component(program: Program, capsules: View) -> View:
    """A copy with the pose axis outermost, so that each component's convolution reads one block."""
    sizes = capsules.sizes
    result = program.scratch(m=sizes.pop("m"), **sizes)
    program.copy(result, capsules)
    return result


def _placed(piece: View, rows: range) -> View:
    """Number the rows of `piece` as they are numbered in the whole image."""
    return piece.select(h=range(-rows.start, len(rows)))


def _slide(
    program: Program, result: View, source: View, weights: View, row_runs: list[Run], column_runs: list[Run]
) -> None:
    """One convolution per pose component, as a contraction for each block that shares its taps."""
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
