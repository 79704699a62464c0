"""The CPU programs of a PT layer. Hidden capsules exist only in the cache, and backward recomputes them.

The axes are those of `layer.py`.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from capsnets.ops.cpu.machine import Executable
from capsnets.ops.cpu.program import Program, pad_to_lanes
from capsnets.ops.cpu.view import View
from capsnets.ops.cpu.winograd_matrices import TILE
from capsnets.ops.pt import direct, tiled, winograd
from capsnets.ops.pt.layer import Layer
from capsnets.ops.pt.runs import backward_runs, forward_runs, source_span

TASK_FLOATS = 48_000  # scratch that leaves room in a 512 kB cache
AMPLE_PIXELS = 256  # enough outputs to pay for fetching any weights
MIN_BAND_REACHES = 2  # a band's height in windows, which bounds the work repeated at its edges


@lru_cache(maxsize=1024)
def plan_forward(layer: Layer, shifts: bool = False, relu: bool = False) -> Executable:
    """With `shifts`, the output is `result * finish[0] + finish[1]`, and with `relu` too, its ReLU."""
    program, method = Program(layer.workers), tiled if layer.uses_winograd else direct
    inputs, affine, prediction = _declare_inputs(program, layer)
    tuning = program.argument("tuning", **layer.tuning_sizes(transformed=layer.uses_winograd))
    outputs = program.argument("outputs", **layer.output_sizes)
    finish = program.argument("finish", k=2, d=pad_to_lanes(layer.out_capsules)) if shifts else None

    for images, band in _tasks(program, layer, layer.rows.output_size):
        read = source_span(forward_runs(layer.rows, band))
        _, hidden = _predict(program, inputs.select(b=images, h=read), affine, prediction)
        with program.writing(outputs.select(b=images, h=band)) as result:
            method.tune(program, layer, band, result.placed(h=band.start), hidden.placed(h=read.start), tuning)
            if finish:
                program.scale(result, result, finish.select(k=0), finish.select(k=1), relu)
        program.fetch_after(inputs.select(b=images, h=read), outputs.select(b=images, h=band))
    return program.finish()


@lru_cache(maxsize=1024)
def plan_backward(layer: Layer, wants_input_grad: bool) -> Executable:
    program, method = Program(layer.workers), tiled if layer.uses_winograd else direct
    inputs, affine, prediction = _declare_inputs(program, layer)
    output_grad = program.argument("output_grad", **layer.output_sizes)
    tuning = program.argument("tuning", **layer.tuning_sizes(transposed=True, transformed=layer.uses_winograd))
    tuning_grad = program.accumulator("tuning_grad", **layer.tuning_sizes(transformed=layer.uses_winograd))
    tuning_grad = tuning_grad.select(d=range(pad_to_lanes(layer.out_capsules)))
    prediction_grad = program.accumulator("prediction_grad", **layer.prediction_sizes) if prediction else None
    input_grad = program.argument("input_grad", **layer.input_sizes) if wants_input_grad else None

    for images, band in _tasks(program, layer, layer.rows.input_size):
        read = source_span(backward_runs(layer.rows, band))
        upstream = output_grad.select(b=images, h=read)  # Winograd's method makes a padded copy of its own
        upstream = program.reading(upstream) if layer.uses_winograd else _by_component(program, upstream)
        poses, hidden = _predict(program, inputs.select(b=images, h=band), affine, prediction)
        weights = tuning if prediction or input_grad else None
        method.tune_backward(
            program, layer, band, hidden.placed(h=band.start), upstream.placed(h=read.start), weights, tuning_grad
        )
        hidden_grad = hidden
        if prediction_grad:
            program.contract(prediction_grad, poses, hidden_grad, accumulate=True)
        if input_grad and prediction:
            with program.writing(input_grad.select(b=images, h=band)) as result:
                program.contract(result, hidden_grad, prediction)
        elif input_grad:
            program.copy(input_grad.select(b=images, h=band).rename("n", "m"), hidden_grad)
        band_rows = (view.select(b=images, h=band) for view in (inputs, input_grad) if view)
        program.fetch_after(output_grad.select(b=images, h=read), *band_rows)
    return program.finish()


def _declare_inputs(program: Program, layer: Layer) -> tuple[View, View | None, View | None]:
    return (
        program.argument("inputs", **layer.input_sizes),
        program.argument("affine", k=2, c=layer.in_capsules) if layer.activates else None,
        program.argument("prediction", **layer.prediction_sizes) if layer.predicts else None,
    )


def _tasks(program: Program, layer: Layer, height: int) -> Iterator[tuple[range, range]]:
    """Open a task for each shape of piece, and yield its images and its rows out of `height`."""
    images = min(_images_per_task(layer), layer.batch / layer.workers)
    chunk = 2 ** int(math.log2(max(images, 1)))
    step = TILE if layer.uses_winograd else 1
    steps = math.ceil(height / step)
    bands = min(math.ceil(1 / images), max(1, layer.rows.input_size // (MIN_BAND_REACHES * layer.rows.reach)), steps)
    edges = [min(step * (steps * band // bands), height) for band in range(bands + 1)]

    whole = layer.batch - layer.batch % chunk
    for first_images, count in ((range(0, whole, chunk), chunk), ([whole], layer.batch - whole)):
        if count == 0:
            continue
        for top, bottom in pairwise(edges):
            with program.task(first_images):
                yield range(count), range(top, bottom)


def _images_per_task(layer: Layer) -> float:
    output_pixels = layer.rows.output_size * layer.columns.output_size
    if layer.uses_winograd:
        return winograd.MIN_TILES * TILE**2 / output_pixels
    input_floats = layer.rows.input_size * layer.columns.input_size * pad_to_lanes(layer.in_capsules)
    image_floats = layer.out_dim * (input_floats + output_pixels * pad_to_lanes(layer.out_capsules))
    # Large weights are fetched again for every task, so they earn larger tasks.
    for_weights = min(2 * math.prod(layer.tuning_sizes().values()) / image_floats, AMPLE_PIXELS / output_pixels)
    return max(TASK_FLOATS / image_floats, for_weights)


def _predict(program: Program, inputs: View, affine: View | None, prediction: View | None) -> tuple[View, View]:
    """The layer's input, activated if `affine` is given, and its hidden capsules with each pose component apart."""
    if not prediction:
        return inputs, _by_component(program, inputs.rename("n", "m"))
    if affine:
        poses = program.scratch(**inputs.sizes)
        program.scale(poses, inputs, affine.select(k=0), affine.select(k=1), relu=True)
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
