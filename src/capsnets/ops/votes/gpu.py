"""The Triton kernels of `definition.vote_pass`, whose names they share.

A program takes a block of samples and a run of children. One child's votes exist at a time, in registers, as a tile
whose axes are samples, pose rows, pose columns and parents. Every other value has those four axes too.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsnets.ops.gpu.launching import divide_tiles, launch, padded
from capsnets.ops.votes.operator import OPTIONAL_OPERANDS, SUMMED_OVER_CHILDREN, output_shape

_TILE = 4096
_MAX_BLOCK = 32


@triton.jit
def _axes(BLOCK: tl.constexpr, R: tl.constexpr, Y: tl.constexpr, J: tl.constexpr) -> Any:
    n = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None, None, None]
    return (
        n,
        tl.arange(0, R)[None, :, None, None],
        tl.arange(0, Y)[None, None, :, None],
        tl.arange(0, J)[None, None, None, :],
    )


@triton.jit
def _child(step: tl.tensor, STEPS: tl.constexpr) -> Any:
    """With four axes, since Triton's interpreter turns a comparison of scalars into an integer when it broadcasts."""
    return tl.program_id(1).to(tl.int64) * STEPS + step + tl.zeros((1, 1, 1, 1), tl.int64)


@triton.jit
def _over_pose(values: tl.tensor) -> Any:
    return tl.sum(tl.sum(values, 1, keep_dims=True), 2, keep_dims=True)


@triton.jit
def _load_or_zero(pointer: tl.tensor, indices: tl.tensor, mask: tl.tensor) -> Any:
    if pointer is None:  # noqa: SIM108
        values = 0.0
    else:
        values = tl.load(pointer + indices, mask, 0.0)
    return values


@triton.jit
def _votes(
    poses: tl.tensor, is_pose: tl.tensor, matrix: tl.tensor, is_entry: tl.tensor, X: tl.constexpr, ROW: tl.constexpr
) -> Any:
    """`poses` and `matrix` point to the first of `X` terms, and the matrix's are `ROW` apart."""
    votes = tl.load(poses, is_pose, 0.0) * tl.load(matrix, is_entry, 0.0)
    for x in tl.static_range(1, X):
        votes += tl.load(poses + x, is_pose, 0.0) * tl.load(matrix + x * ROW, is_entry, 0.0)
    return votes


@triton.jit
def _softmax(scores: tl.tensor, is_parent: tl.tensor, LEAKY: tl.constexpr) -> Any:
    """The shares, and the log-sum-exp."""
    scores = tl.where(is_parent, scores, -float("inf"))
    top = tl.max(scores, 3, keep_dims=True)
    if LEAKY:
        top = tl.maximum(top, 0.0)
    powers = tl.exp(scores - top)
    denominator = tl.sum(powers, 3, keep_dims=True)
    if LEAKY:
        denominator += tl.exp(-top)
    return powers / denominator, top + tl.log(denominator)


@triton.jit
def _forward(
    children: tl.tensor,
    weight: tl.tensor,
    couplings: tl.tensor,
    mass: tl.tensor,
    priors: tl.tensor,
    factors: tl.tensor,
    centres: tl.tensor,
    output: tl.tensor,
    samples: tl.tensor,
    count: tl.tensor,
    RESULT: tl.constexpr,
    LEAKY: tl.constexpr,
    ROWS: tl.constexpr,
    X: tl.constexpr,
    COLUMNS: tl.constexpr,
    PARENTS: tl.constexpr,
    SUMS: tl.constexpr,
    BLOCK: tl.constexpr,
    R: tl.constexpr,
    Y: tl.constexpr,
    J: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    n, r, y, j = _axes(BLOCK, R, Y, J)
    is_pair = (n < samples) & (j < PARENTS)
    component = (r * COLUMNS + y) * PARENTS + j
    is_vote = is_pair & (r < ROWS) & (y < COLUMNS)
    vote = n * (ROWS * COLUMNS * PARENTS) + component
    prior = _load_or_zero(priors, n * PARENTS + j, is_pair)
    factor = _load_or_zero(factors, vote, is_vote)
    center = _load_or_zero(centres, vote, is_vote)
    firsts = tl.zeros((BLOCK, R, Y, J), tl.float32)
    seconds = tl.zeros((BLOCK, R, Y, J), tl.float32)
    counts = tl.zeros((BLOCK, 1, 1, J), tl.float32)
    for step in range(STEPS):
        i = _child(step, STEPS)
        child, is_child = n * count + i, (n < samples) & (i < count)
        matrix, is_entry = weight + (i * X * COLUMNS + y) * PARENTS + j, (i < count) & (y < COLUMNS) & (j < PARENTS)
        offset = (
            _votes(children + (child * ROWS + r) * X, is_child & (r < ROWS), matrix, is_entry, X, COLUMNS * PARENTS)
            - center
        )
        if couplings is not None:
            share = tl.load(couplings + child * PARENTS + j, is_child & is_pair, 0.0)
        else:
            scores = prior + _over_pose(factor * (offset if centres is None else offset * offset))
            share, evidence = _softmax(scores, j < PARENTS, LEAKY)
            share = tl.where(is_child, share, 0.0)
            if mass is not None:
                share *= tl.load(mass + child, is_child, 0.0)
            if RESULT == "scores":
                tl.store(output + child * PARENTS + j, scores, is_child & is_pair)
            if RESULT == "evidence":
                tl.store(output + child, evidence, is_child)
        firsts += share * offset
        seconds += share * offset * offset
        counts += share
    if RESULT == "sums":
        partial_sums = output + (tl.program_id(1).to(tl.int64) * samples + n) * (SUMS * PARENTS)
        tl.store(partial_sums + component, firsts, is_vote)
        if centres is not None:
            tl.store(partial_sums + ROWS * COLUMNS * PARENTS + component, seconds, is_vote)
            tl.store(partial_sums + (SUMS - 1) * PARENTS + j, counts, is_pair)


@triton.jit
def _backward(
    children: tl.tensor,
    weight: tl.tensor,
    couplings: tl.tensor,
    mass: tl.tensor,
    priors: tl.tensor,
    factors: tl.tensor,
    centres: tl.tensor,
    output_grad: tl.tensor,
    children_grad: tl.tensor,
    weight_grad: tl.tensor,
    couplings_grad: tl.tensor,
    mass_grad: tl.tensor,
    priors_grad: tl.tensor,
    factors_grad: tl.tensor,
    centres_grad: tl.tensor,
    samples: tl.tensor,
    count: tl.tensor,
    RESULT: tl.constexpr,
    LEAKY: tl.constexpr,
    ROWS: tl.constexpr,
    X: tl.constexpr,
    COLUMNS: tl.constexpr,
    PARENTS: tl.constexpr,
    SUMS: tl.constexpr,
    BLOCK: tl.constexpr,
    R: tl.constexpr,
    Y: tl.constexpr,
    J: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    n, r, y, j = _axes(BLOCK, R, Y, J)
    is_pair = (n < samples) & (j < PARENTS)
    component = (r * COLUMNS + y) * PARENTS + j
    is_vote = is_pair & (r < ROWS) & (y < COLUMNS)
    vote = n * (ROWS * COLUMNS * PARENTS) + component
    prior = _load_or_zero(priors, n * PARENTS + j, is_pair)
    factor = _load_or_zero(factors, vote, is_vote)
    center = _load_or_zero(centres, vote, is_vote)
    if RESULT == "sums":
        upstream = output_grad + n * (SUMS * PARENTS)
        first_grad = tl.load(upstream + component, is_vote, 0.0)
        second_grad = (
            tl.load(upstream + ROWS * COLUMNS * PARENTS + component, is_vote, 0.0) if centres is not None else 0.0
        )
        count_grad = tl.load(upstream + (SUMS - 1) * PARENTS + j, is_pair, 0.0) if centres is not None else 0.0
    factor_sum = tl.zeros((BLOCK, R, Y, J), tl.float32)
    center_sum = tl.zeros((BLOCK, R, Y, J), tl.float32)
    prior_sum = tl.zeros((BLOCK, 1, 1, J), tl.float32)
    for step in range(STEPS):
        i = _child(step, STEPS)
        child, is_child = n * count + i, (n < samples) & (i < count)
        pose, is_pose = (child * ROWS + r) * X, is_child & (r < ROWS)
        entry, is_entry = (i * X * COLUMNS + y) * PARENTS + j, (i < count) & (y < COLUMNS) & (j < PARENTS)
        offset = _votes(children + pose, is_pose, weight + entry, is_entry, X, COLUMNS * PARENTS) - center
        scored, score_slope = (offset, factor) if centres is None else (offset * offset, 2 * offset * factor)
        if RESULT == "sums":
            share_grad = _over_pose(offset * (first_grad + offset * second_grad)) + count_grad
            sum_slope = first_grad + 2 * offset * second_grad
        if couplings is not None:
            tl.store(couplings_grad + child * PARENTS + j, share_grad, is_child & is_pair)
            vote_grad = tl.load(couplings + child * PARENTS + j, is_child & is_pair, 0.0) * sum_slope
        else:
            share, _ = _softmax(prior + _over_pose(factor * scored), j < PARENTS, LEAKY)
            share = tl.where(is_child, share, 0.0)
            if RESULT == "scores":
                score_grad = tl.load(output_grad + child * PARENTS + j, is_child & is_pair, 0.0)
            elif RESULT == "evidence":
                score_grad = share * tl.load(output_grad + child, is_child, 0.0)
            else:
                mean_grad = tl.sum(share * share_grad, 3, keep_dims=True)
                if mass is not None:
                    tl.store(mass_grad + child, mean_grad, is_child)
                    share *= tl.load(mass + child, is_child, 0.0)
                score_grad = share * (share_grad - mean_grad)
            vote_grad = score_grad * score_slope
            if RESULT == "sums":
                vote_grad += share * sum_slope
            prior_sum += score_grad
            factor_sum += score_grad * scored
        center_sum -= vote_grad
        for x in tl.static_range(X):
            by_row = vote_grad * tl.load(weight + entry + x * (COLUMNS * PARENTS), is_entry, 0.0)
            by_row = tl.sum(tl.sum(by_row, 2, keep_dims=True), 3, keep_dims=True)
            tl.atomic_add(children_grad + pose + x, by_row, is_pose, sem="relaxed")
            if weight_grad is not None:
                by_entry = tl.sum(
                    tl.sum(vote_grad * tl.load(children + pose + x, is_pose, 0.0), 0, keep_dims=True), 1, keep_dims=True
                )
                tl.atomic_add(weight_grad + entry + x * (COLUMNS * PARENTS), by_entry, is_entry, sem="relaxed")
    first_row = tl.program_id(1).to(tl.int64) * samples
    if priors is not None:
        tl.store(priors_grad + (first_row + n) * PARENTS + j, prior_sum, is_pair)
    if factors is not None:
        tl.store(factors_grad + first_row * (ROWS * COLUMNS * PARENTS) + vote, factor_sum, is_vote)
    if centres is not None:
        tl.store(centres_grad + first_row * (ROWS * COLUMNS * PARENTS) + vote, center_sum, is_vote)


def vote_pass(children: Tensor, weight: Tensor, *others: Any) -> Tensor:
    *operands, result, leaky = others
    grid, tensors, constants = _prepare(children, weight, operands, result, leaky)
    shape = output_shape(children, weight, *others)
    output = children.new_empty((grid[1], *shape) if result == "sums" else shape)
    launch(_forward, grid, *tensors, output, *children.shape[:2], **constants)
    return output.sum(0) if result == "sums" else output


def vote_pass_backward(
    output_grad: Tensor,
    children_grad: Tensor,
    weight_grad: Tensor | None,
    children: Tensor,
    weight: Tensor,
    *others: Any,
) -> tuple[Tensor, ...]:
    """Adds to the contiguous `children_grad` and `weight_grad`. Returns the other gradients, empty for `None`."""
    *operands, result, leaky = others
    grid, tensors, constants = _prepare(children, weight, operands, result, leaky)
    summed = [name in SUMMED_OVER_CHILDREN for name in OPTIONAL_OPERANDS]
    grads = [  # a gradient that is summed over the children has a part for each program along them
        None if operand is None else operand.new_empty((grid[1], *operand.shape) if is_summed else operand.shape)
        for operand, is_summed in zip(operands, summed, strict=True)
    ]
    launch(
        _backward,
        grid,
        *tensors,
        output_grad.contiguous(),
        children_grad,
        weight_grad,
        *grads,
        *children.shape[:2],
        **constants,
    )
    return tuple(
        weight.new_empty(0) if grad is None else grad.sum(0) if is_summed else grad
        for grad, is_summed in zip(grads, summed, strict=True)
    )


def zero_gradient(like: Tensor) -> Tensor:
    return torch.zeros_like(like, memory_format=torch.contiguous_format)


def _prepare(
    children: Tensor, weight: Tensor, operands: list[Tensor | None], result: str, leaky: bool
) -> tuple[tuple[int, int], list[Any], dict[str, Any]]:
    samples, count, dim = children.shape
    _, in_columns, columns, parents = weight.shape
    rows = dim // in_columns
    tile = {"R": padded(rows), "Y": padded(columns), "J": padded(parents)}
    block = min(max(1, _TILE // math.prod(tile.values())), _MAX_BLOCK, padded(samples))
    runs, steps = divide_tiles(count, blocks := math.ceil(samples / block))
    sums = rows * columns if operands[-1] is None else 2 * rows * columns + 1
    sizes = {"ROWS": rows, "X": in_columns, "COLUMNS": columns, "PARENTS": parents, "SUMS": sums}
    constants = {"RESULT": result, "LEAKY": leaky, "BLOCK": block, "STEPS": steps, "num_warps": 8}
    tensors = [None if tensor is None else tensor.contiguous() for tensor in (children, weight, *operands)]
    return (blocks, runs), tensors, constants | sizes | tile
