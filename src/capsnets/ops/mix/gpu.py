"""The Triton kernels of `definition.mix`. The couplings of a tile of children exist only in registers."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsnets.ops.batch_norm.gpu import load_floats
from capsnets.ops.gpu.launching import divide_tiles, launch, new_floats, padded

_MAX_TILE = 64
_MIN_DOT = 16
_COUPLINGS = 2048


@triton.jit
def _matrix(row: tl.tensor, rows: tl.tensor, COLUMNS: tl.constexpr, PADDED: tl.constexpr) -> Any:
    """Indices in a contiguous `[rows, COLUMNS]`, and a mask."""
    column = tl.arange(0, PADDED)[None, :]
    return row[:, None] * COLUMNS + column, (row[:, None] < rows) & (column < COLUMNS)


@triton.jit
def _poses(
    sample: tl.tensor, child: tl.tensor, count: tl.tensor, DIM: tl.constexpr, F: tl.constexpr, SIZE: tl.constexpr
) -> Any:
    """Indices in `[batch, groups, dim, size]` and a mask, `[children, dim]`."""
    component = tl.arange(0, F)[None, :]
    start = sample * count * DIM + child // SIZE * (DIM * SIZE) + child % SIZE
    return start[:, None] + component * SIZE, (child[:, None] < count) & (component < DIM)


@triton.jit
def _couplings(
    poses: tl.tensor, blueprint: tl.tensor, PARENTS: tl.constexpr, J: tl.constexpr, PRECISION: tl.constexpr
) -> Any:
    scores = tl.where(
        tl.arange(0, J)[None, :] < PARENTS, tl.dot(poses, blueprint, input_precision=PRECISION), -float("inf")
    )
    powers = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    return powers / tl.sum(powers, 1, keep_dims=True)


@triton.jit
def _forward(
    children: tl.tensor,
    blueprint: tl.tensor,
    links: tl.tensor,
    outputs: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    SIZE: tl.constexpr,
    PARENTS: tl.constexpr,
    OUT: tl.constexpr,
    F: tl.constexpr,
    J: tl.constexpr,
    G: tl.constexpr,
    TILE: tl.constexpr,
    STEPS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program takes one sample and a run of tiles. Children past the last have no links, so they add nothing."""
    sample = tl.program_id(0).to(tl.int64)
    entry, is_entry = _matrix(tl.arange(0, F), DIM, PARENTS, J)
    matrix = load_floats(blueprint + entry, is_entry)
    total = tl.zeros((J, G), tl.float32)
    for step in range(STEPS):
        child = (tl.program_id(1).to(tl.int64) * STEPS + step) * TILE + tl.arange(0, TILE)
        pose, is_pose = _poses(sample, child, count, DIM, F, SIZE)
        link, is_link = _matrix(child, count, OUT, G)
        couplings = _couplings(load_floats(children + pose, is_pose), matrix, PARENTS, J, PRECISION)
        total += tl.dot(tl.trans(couplings), load_floats(links + link, is_link), input_precision=PRECISION)
    indices, mask = _matrix(tl.arange(0, J), PARENTS, OUT, G)
    tl.store(outputs + (sample * tl.num_programs(1) + tl.program_id(1)) * (PARENTS * OUT) + indices, total, mask)


@triton.jit
def _backward(
    children: tl.tensor,
    blueprint: tl.tensor,
    links: tl.tensor,
    output_grad: tl.tensor,
    children_grad: tl.tensor,
    blueprint_grads: tl.tensor,
    links_grads: tl.tensor,
    samples: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    SIZE: tl.constexpr,
    PARENTS: tl.constexpr,
    OUT: tl.constexpr,
    F: tl.constexpr,
    J: tl.constexpr,
    G: tl.constexpr,
    TILE: tl.constexpr,
    STEPS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program takes one tile and a run of samples."""
    tile = tl.program_id(0).to(tl.int64)
    run = tl.program_id(1).to(tl.int64)
    child = tile * TILE + tl.arange(0, TILE)
    entry, is_entry = _matrix(tl.arange(0, F), DIM, PARENTS, J)
    link, is_link = _matrix(child, count, OUT, G)
    indices, mask = _matrix(tl.arange(0, J), PARENTS, OUT, G)
    matrix = load_floats(blueprint + entry, is_entry)
    strengths = load_floats(links + link, is_link)
    matrix_grad = tl.zeros((F, J), tl.float32)
    strengths_grad = tl.zeros((TILE, G), tl.float32)
    for step in range(STEPS):
        sample = run * STEPS + step
        # With axes, since Triton's interpreter turns a comparison of scalars into an integer when it broadcasts.
        is_sample = sample + tl.zeros((1, 1), tl.int64) < samples
        pose, is_pose = _poses(sample, child, count, DIM, F, SIZE)
        poses = load_floats(children + pose, is_pose & is_sample)
        upstream = load_floats(output_grad + sample * (PARENTS * OUT) + indices, mask & is_sample)
        couplings = _couplings(poses, matrix, PARENTS, J, PRECISION)
        grad = tl.dot(strengths, tl.trans(upstream), input_precision=PRECISION)
        grad = couplings * (grad - tl.sum(grad * couplings, 1, keep_dims=True))
        strengths_grad += tl.dot(couplings, upstream, input_precision=PRECISION)
        matrix_grad += tl.dot(tl.trans(poses), grad, input_precision=PRECISION)
        tl.store(
            children_grad + pose,
            tl.dot(grad, tl.trans(matrix), input_precision=PRECISION),
            is_pose & is_sample,
        )
    tl.store(blueprint_grads + (tile * tl.num_programs(1) + run) * (DIM * PARENTS) + entry, matrix_grad, is_entry)
    tl.store(links_grads + run * count * OUT + link, strengths_grad, is_link)


def mix(children: Tensor, blueprint: Tensor, links: Tensor) -> Tensor:
    samples = len(children)
    count, out_dim = links.shape
    tensors, constants = _prepare(children, blueprint, links)
    runs, steps = divide_tiles(math.ceil(count / constants["TILE"]), samples)
    outputs = new_floats(children, samples, runs, blueprint.shape[1], out_dim)
    launch(_forward, (samples, runs), *tensors, outputs, count, STEPS=steps, **constants)
    return outputs.sum(1).to(children.dtype)


def mix_backward(output_grad: Tensor, children: Tensor, blueprint: Tensor, links: Tensor) -> list[Tensor]:
    samples = len(children)
    count = len(links)
    tensors, constants = _prepare(children, blueprint, links)
    runs, steps = divide_tiles(samples, tiles := math.ceil(count / constants["TILE"]))
    grads = (
        children.new_empty(children.shape),
        new_floats(children, tiles * runs, *blueprint.shape),
        new_floats(children, runs, *links.shape),
    )
    launch(
        _backward, (tiles, runs), *tensors, output_grad.contiguous(), *grads, samples, count, STEPS=steps, **constants
    )
    return [grads[0], grads[1].sum(0).to(blueprint.dtype), grads[2].sum(0).to(links.dtype)]


def _prepare(children: Tensor, blueprint: Tensor, links: Tensor) -> tuple[list[Tensor], dict[str, Any]]:
    dim, parents = blueprint.shape
    out_dim = links.shape[1]
    sizes = {"DIM": dim, "SIZE": children.shape[3], "PARENTS": parents, "OUT": out_dim}
    tile = {"F": padded(dim, _MIN_DOT), "J": padded(parents, _MIN_DOT), "G": padded(out_dim, _MIN_DOT)}
    tile["TILE"] = min(_MAX_TILE, _COUPLINGS // tile["J"])
    options = {"PRECISION": "ieee" if children.dtype == torch.float32 else "tf32", "num_warps": 8, "num_stages": 1}
    return [tensor.contiguous() for tensor in (children, blueprint, links)], sizes | tile | options
