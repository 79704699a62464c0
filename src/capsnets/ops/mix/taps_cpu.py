"""The CPU kernels of `definition.score_taps`. The capsule types lie along the vector lanes, as they do in memory."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel
from capsnets.ops.cpu.memory import zeros
from capsnets.ops.cpu.products import multiply
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.vectors import Index


class _Shape(NamedTuple):
    map: tuple[int, ...]
    """`H, W, dim, types`."""
    blueprint: tuple[int, ...]
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]

    @property
    def taps(self) -> int:
        return self.kernel_size[0] * self.kernel_size[1]


def score_taps(stored: Tensor, blueprint: Tensor, *window: list[int]) -> Tensor:
    shape, samples = _Shape(stored.shape[1:], blueprint.shape, *map(tuple, window)), len(stored)
    scores = zeros(samples, shape.taps, blueprint.shape[3], stored.shape[4])
    arrays = {"stored": stored.contiguous(), "blueprint": blueprint.contiguous(), "scores": scores}
    _compile_forward(shape).run(min(count_workers(), samples), samples=samples, **arrays)
    return scores


def score_taps_backward(output_grad: Tensor, stored: Tensor, blueprint: Tensor, *window: list[int]) -> list[Tensor]:
    shape, workers = _Shape(stored.shape[1:], blueprint.shape, *map(tuple, window)), min(count_workers(), len(stored))
    stored_grad, blueprint_grads = zeros(*stored.shape), zeros(workers, *blueprint.shape)
    _compile_backward(shape).run(
        workers,
        samples=len(stored),
        stored=stored.contiguous(),
        blueprint=blueprint.contiguous(),
        by_parent=output_grad.contiguous(),
        by_type=output_grad.mT.contiguous(),
        stored_grad=stored_grad,
        blueprint_grad=blueprint_grads,
    )
    return [stored_grad, blueprint_grads.sum(0)]


@cached_kernel
def _compile_forward(shape: _Shape) -> Compiled:
    kernel, (dim, types), parents = Kernel(), shape.map[2:], shape.blueprint[3]
    stored, blueprint = kernel.argument("stored", *shape.map), kernel.argument("blueprint", *shape.blueprint[1:])
    scores = kernel.argument("scores", shape.taps, parents, types)
    for tap, cell, position in _each_tap(kernel, shape):
        weights = blueprint.at(*position).transposed()
        multiply(kernel, scores.at(*tap), weights, stored.at(*cell), (parents, dim, types), add=True)
    return kernel.compile()


@cached_kernel
def _compile_backward(shape: _Shape) -> Compiled:
    kernel, (dim, types), parents = Kernel(), shape.map[2:], shape.blueprint[3]
    stored, stored_grad = (kernel.argument(name, *shape.map) for name in ("stored", "stored_grad"))
    blueprint = kernel.argument("blueprint", *shape.blueprint[1:])
    blueprint_grad = kernel.argument("blueprint_grad", *shape.blueprint).at(kernel.worker)
    by_parent = kernel.argument("by_parent", shape.taps, parents, types)
    by_type = kernel.argument("by_type", shape.taps, types, parents)
    for tap, cell, position in _each_tap(kernel, shape):
        weights, weights_grad = blueprint.at(*position), blueprint_grad.at(*position)
        multiply(kernel, stored_grad.at(*cell), weights, by_parent.at(*tap), (dim, parents, types), add=True)
        multiply(kernel, weights_grad, stored.at(*cell), by_type.at(*tap), (dim, types, parents), add=True)
    return kernel.compile()


def _each_tap(kernel: Kernel, shape: _Shape) -> Iterator[tuple[tuple[Index, ...], ...]]:
    """Loop over the windows' taps: each one's index in the scores, in the map and in the blueprint."""
    (down, across), tap_columns = shape.stride, shape.kernel_size[1]
    for sample in kernel.range(*kernel.share(kernel.size("samples"))):
        for row in kernel.range(0, shape.blueprint[0]):
            for column in kernel.range(0, shape.blueprint[1]):
                for tap in kernel.range(0, shape.taps):
                    cell = sample, row * down + tap // tap_columns, column * across + tap % tap_columns
                    yield (sample, tap), cell, (row, column)
