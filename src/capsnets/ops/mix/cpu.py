"""The CPU kernels of `definition.mix`. The children lie along the vector lanes, a tile of them at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel, whole_vectors
from capsnets.ops.cpu.memory import allocate, zeros
from capsnets.ops.cpu.products import multiply, multiply_transposed
from capsnets.ops.cpu.threads import count_workers
from capsnets.ops.cpu.vectors import LANES, Array, Index, Position

MAX_TILE = 15 * LANES  # whole register tiles, and rows that do not compete for cache sets


class _Shape(NamedTuple):
    dim: int
    group_size: int
    parents: int
    out_dim: int
    tile: int


def mix(children: Tensor, blueprint: Tensor, links: Tensor) -> Tensor:
    shape, workers, arguments = _prepare(children, blueprint, links)
    output = zeros(len(children), shape.parents, shape.out_dim)
    _compile_forward(shape).run(workers, output=output, **arguments)
    return output


def mix_backward(output_grad: Tensor, children: Tensor, blueprint: Tensor, links: Tensor) -> list[Tensor]:
    shape, workers, arguments = _prepare(children, blueprint, links)
    grads = {
        "children_grad": allocate(*children.shape),
        "blueprint_grad": zeros(workers, *blueprint.shape),
        "links_grad": zeros(workers, *arguments["links"].shape),
    }
    _compile_backward(shape).run(workers, output_grad=output_grad.contiguous(), **grads, **arguments)
    children_grad, blueprint_grads, links_grads = grads.values()
    return [children_grad, blueprint_grads.sum(0), links_grads.sum(0).mT.flatten(0, 1)[: len(links)].contiguous()]


def _prepare(children: Tensor, blueprint: Tensor, links: Tensor) -> tuple[_Shape, int, dict[str, Any]]:
    samples, _, dim, group_size = children.shape
    count, out_dim = links.shape
    tile = min(MAX_TILE, whole_vectors(count))
    # The padding children have no links, so they add nothing and get no gradient.
    tiled_links = F.pad(links.detach(), (0, 0, 0, -count % tile)).view(-1, tile, out_dim).mT
    arrays = {"children": children.contiguous(), "blueprint": blueprint.contiguous(), "links": tiled_links.contiguous()}
    shape = _Shape(dim, group_size, blueprint.shape[1], out_dim, tile)
    return (
        shape,
        min(count_workers(samples * count * shape.parents * 4), samples),
        {"samples": samples, "count": count, **arrays},
    )


@cached_kernel
def _compile_forward(shape: _Shape) -> Compiled:
    writer = _Writer(shape)
    kernel, sizes = writer.kernel, (shape.parents, shape.tile, shape.out_dim)
    output = kernel.argument("output", shape.parents, shape.out_dim)
    for tile, sample in writer.each_tile():
        multiply_transposed(kernel, output.at(sample), writer.couplings, writer.links.at(tile), sizes, add=True)
    return kernel.compile()


@cached_kernel
def _compile_backward(shape: _Shape) -> Compiled:
    writer = _Writer(shape)
    kernel, couplings, (dim, group_size, parents, out_dim, size) = writer.kernel, writer.couplings, shape
    output_grad = kernel.argument("output_grad", parents, out_dim)
    children_grad = kernel.argument("children_grad", writer.count // group_size, dim, group_size)
    blueprint_grad = kernel.argument("blueprint_grad", dim, parents).at(kernel.worker)
    links_grad = kernel.argument("links_grad", writer.tiles, out_dim, size).at(kernel.worker)
    grad, poses_grad = kernel.scratch(parents, size), kernel.scratch(dim, size)
    for tile, sample in writer.each_tile():
        upstream = output_grad.at(sample)
        multiply(kernel, links_grad.at(tile), upstream.transposed(), couplings, (out_dim, parents, size), add=True)
        multiply(kernel, grad, upstream, writer.links.at(tile), (parents, out_dim, size))
        for lane, vectors in writer.each_strip():
            means = {x: kernel.register() for x in vectors}
            for parent in kernel.range(0, parents):
                for x, mean in means.items():
                    mean[0] += grad[parent, lane + x] * couplings[parent, lane + x]
            for parent in kernel.range(0, parents):
                for x, mean in means.items():
                    grad[parent, lane + x] = (grad[parent, lane + x] - mean[0]) * couplings[parent, lane + x]
        multiply_transposed(kernel, blueprint_grad, writer.poses, grad, (dim, size, parents), add=True)
        multiply(kernel, poses_grad, writer.blueprint, grad, (dim, parents, size))
        for in_batch, in_tile in writer.each_value(children_grad.at(sample), poses_grad, tile):
            in_batch[0] = in_tile[0]
    return kernel.compile()


class _Writer:
    """The steps that both directions take."""

    def __init__(self, shape: _Shape) -> None:
        self.shape = shape
        self.kernel = kernel = Kernel()
        self.samples, self.count = kernel.size("samples"), kernel.size("count")
        self.tiles = (self.count + (shape.tile - 1)) // shape.tile
        self.children = kernel.argument("children", self.count // shape.group_size, shape.dim, shape.group_size)
        self.blueprint = kernel.argument("blueprint", shape.parents)
        self.links = kernel.argument("links", shape.out_dim, shape.tile)
        self.poses, self.couplings = kernel.scratch(shape.dim, shape.tile), kernel.scratch(shape.parents, shape.tile)

    def each_tile(self) -> Iterator[tuple[Index, Index]]:
        """Loop over the tiles and this worker's samples, with their poses and couplings ready."""
        kernel, shape = self.kernel, self.shape
        for tile in kernel.range(0, self.tiles):
            for start in kernel.range(0, shape.dim * shape.tile, LANES):  # or the padding would hold another sample
                self.poses[0, start] = 0.0
            for sample in kernel.range(*kernel.share(self.samples)):
                for in_batch, in_tile in self.each_value(self.children.at(sample), self.poses, tile):
                    in_tile[0] = in_batch[0]
                sizes = (shape.parents, shape.dim, shape.tile)
                multiply(kernel, self.couplings, self.blueprint.transposed(), self.poses, sizes)
                self.softmax()
                yield tile, sample

    def each_value(self, grouped: Array, tiled: Array, tile: Index) -> Iterator[tuple[Array, Array]]:
        """Loop over a tile's values: where each lies in `[groups, dim, size]`, and where in `[dim, tile]`."""
        shape, first = self.shape, tile * self.shape.tile
        lanes = math.gcd(shape.group_size, LANES)
        for offset in self.kernel.range(0, (self.count - first).at_most(shape.tile), lanes):
            group, member = (first + offset) // shape.group_size, (first + offset) % shape.group_size
            source, target = grouped.moved(group, 0, member).at(0), tiled.moved(0, offset)
            for component in range(shape.dim):
                yield source.at(component).first(lanes), target.at(component).first(lanes)

    def each_strip(self) -> Iterator[tuple[Position, range]]:
        """Loop over the tile a few vectors at a time, so that their chains of results overlap."""
        for lane, width in self.kernel.pieces(self.shape.tile, 3 * LANES):
            yield lane, range(0, width, LANES)

    def softmax(self) -> None:
        kernel, parents = self.kernel, self.shape.parents
        for lane, vectors in self.each_strip():
            scores = self.couplings.moved(0, lane)
            tops, totals = ({x: kernel.register(start) for x in vectors} for start in (-math.inf, 0.0))
            for parent in kernel.range(0, parents):
                for x, top in tops.items():
                    top[0] = top[0].maximum(scores[parent, x])
            for parent in kernel.range(0, parents):
                for x, total in totals.items():
                    scores[parent, x] = power = (scores[parent, x] - tops[x][0]).exp()
                    total[0] += power
            scales = {x: 1.0 / total[0] for x, total in totals.items()}
            for parent in kernel.range(0, parents):
                for x, scale in scales.items():
                    scores[parent, x] *= scale
