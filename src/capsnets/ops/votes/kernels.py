"""The CPU kernels of `definition.vote_pass`, whose names and axes they share.

The parents lie along the vector lanes. The votes of one child for one block of samples exist at a time, in the cache.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from operator import add
from typing import NamedTuple

from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel, whole_vectors
from capsnets.ops.cpu.products import copy, multiply, multiply_transposed
from capsnets.ops.cpu.vectors import LANES, Array, Index, Vector, add_up
from capsnets.ops.votes.operator import SUMMED_OVER_CHILDREN

_Shares = Callable[[Index, Index, Index], Vector]


class Pass(NamedTuple):
    """Everything that a kernel is compiled for."""

    rows: int
    in_columns: int
    out_columns: int
    parents: int
    operands: tuple[str, ...]
    """The optional ones that are given."""
    result: str
    leaky: bool
    block: int
    """Samples at a time."""
    splits_children: bool
    """Workers take children and have their own sums over them, or else samples and their own weight gradient."""


@cached_kernel
def compile_forward(shape: Pass) -> Compiled:
    return _Forward(shape).write().compile()


@cached_kernel
def compile_backward(shape: Pass, weight_learns: bool) -> Compiled:
    return _Backward(shape).write(weight_learns).compile()


class _Writer:
    """The steps that both directions take. Every array but `weight` has its parents padded to whole vectors."""

    def __init__(self, shape: Pass) -> None:
        self.shape = shape
        self.kernel = kernel = Kernel()
        self.samples, self.count = kernel.size("samples"), kernel.size("count")
        self.in_dim, self.dim = shape.rows * shape.in_columns, shape.rows * shape.out_columns
        self.width, self.columns = whole_vectors(shape.parents), shape.out_columns * shape.parents
        self.centred = "centres" in shape.operands
        self.sizes = {
            "children": (self.count, self.in_dim),
            "couplings": (self.count, self.width),
            "mass": (self.count,),
            "priors": (self.width,),
            "factors": (self.dim, self.width),
            "centres": (self.dim, self.width),
            "scores": (self.count, self.width),
            "evidence": (self.count, 2),  # the largest score, and the softmax's denominator
            "sums": (2 * self.dim + 1 if self.centred else self.dim, self.width),
        }
        self.given = {name: kernel.argument(name, *self.sizes[name]) for name in ("children", *shape.operands)}
        self.weight = kernel.argument("weight", shape.in_columns, self.columns)
        self.poses, self.votes = self.pose_block(), self.vote_block()
        self.scores = kernel.scratch(shape.block, self.width)
        # Padding scores minus infinity, so that its share is zero.
        self.padding = kernel.scratch(self.width + LANES)
        self.padding[shape.parents] = -math.inf

    def pose_block(self) -> Array:
        return self.kernel.scratch(self.shape.block * self.shape.rows, self.shape.in_columns)

    def vote_block(self) -> Array:
        """Unpadded, as the weights are. A component's last vector runs into the next, but never out of its row."""
        return self.kernel.scratch(self.shape.block * self.shape.rows, whole_vectors(self.columns) + LANES)

    def summed_over_children(self, name: str, sizes: str) -> Array:
        array = self.kernel.argument(name, self.samples, *self.sizes[sizes])
        return array.at(self.kernel.worker if self.shape.splits_children else 0)

    def each_child(self) -> Iterator[Index]:
        """Loop over the blocks and the children, with their votes ready."""
        kernel, shape = self.kernel, self.shape
        start, stop = (0, self.samples) if shape.splits_children else kernel.share(self.samples)
        children = kernel.share(self.count) if shape.splits_children else (0, self.count)
        for self.first in kernel.range(start, stop, shape.block):
            self.in_use = (stop - self.first).at_most(shape.block)
            for spare in kernel.range(self.in_use * self.in_dim, shape.block * self.in_dim):
                self.poses.reshaped(1).first(1)[spare] = 0.0
            for child in kernel.range(*children):
                for slot, sample in self.each_sample():
                    copy(
                        kernel, self.poses.at(slot * shape.rows), self.given["children"].at(sample, child), self.in_dim
                    )
                sizes = (shape.block * shape.rows, shape.in_columns, self.columns)
                multiply(kernel, self.votes, self.poses, self.weight.at(child), sizes)
                yield child

    def each_sample(self) -> Iterator[tuple[Index, Index]]:
        """Loop over the block: a sample's index in it, and in the batch."""
        for slot in self.kernel.range(0, self.in_use):
            yield slot, self.first + slot

    def each_vector(self) -> Iterator[Index]:
        """Loop over the parents, last vector first: what that one writes past its component is then overwritten."""
        for done in self.kernel.range(0, self.width, LANES):
            yield (self.width - LANES) - done

    def components(self, block: Array, slot: Index, parent: Index) -> list[Array]:
        """Where each pose component of a sample's votes starts."""
        shape, start = self.shape, block.moved(slot * self.shape.rows, parent)
        return [
            start.at(row).moved(y * shape.parents) for row, y in product(range(shape.rows), range(shape.out_columns))
        ]

    def offsets(self, slot: Index, sample: Index, parent: Index) -> Iterator[Vector]:
        """Each component of the votes, less its centre."""
        for h, vote in enumerate(self.components(self.votes, slot, parent)):
            yield vote[0] - self.given["centres"].moved(sample, 0, parent)[0, h] if self.centred else vote[0]

    def score(self) -> None:
        for slot, sample in self.each_sample():
            for parent in self.each_vector():
                score = self.padding[parent]
                if "priors" in self.given:
                    score += self.given["priors"][sample, parent]
                if "factors" in self.given:
                    factors = self.given["factors"].moved(sample, 0, parent)
                    offsets = enumerate(self.offsets(slot, sample, parent))
                    score += add_up(
                        factors[0, h] * (offset * offset if self.centred else offset) for h, offset in offsets
                    )
                self.scores[slot, parent] = score

    def softmax(self) -> tuple[Array, Array]:
        """Exponentiate the scores in place. Returns each sample's largest score and sum, in every lane."""
        kernel, leaky = self.kernel, self.shape.leaky
        tops, totals = (kernel.scratch(self.shape.block, LANES) for _ in range(2))
        # Three loops, so that one sample's long chain of results overlaps with the next's.
        for slot, _ in self.each_sample():
            top = kernel.register(0.0 if leaky else -math.inf)
            for parent in self.each_vector():
                top[0] = top[0].maximum(self.scores[slot, parent])
            tops[slot] = top[0].across(Vector.maximum)
        for slot, _ in self.each_sample():
            total = kernel.register()
            for parent in self.each_vector():
                self.scores[slot, parent] = power = (self.scores[slot, parent] - tops[slot]).exp()
                total[0] += power
            totals[slot] = total[0]
        for slot, _ in self.each_sample():
            totals[slot] = totals[slot].across(add) + ((tops[slot] * -1.0).exp() if leaky else -0.0)
        return tops, totals

    def shares(self, child: Index) -> _Shares:
        """Score the votes unless the couplings are given, and return how to read a vector of shares."""
        if "couplings" in self.given:
            return lambda slot, sample, parent: self.given["couplings"][sample, child, parent]
        self.score()
        _, self.reciprocals = self.softmax()
        scales = self.kernel.scratch(self.shape.block, LANES)
        for slot, sample in self.each_sample():
            self.reciprocals[slot] = reciprocal = 1.0 / self.reciprocals[slot]
            scales[slot] = (
                reciprocal * self.given["mass"].repeated(sample, child) if "mass" in self.given else reciprocal
            )
        return lambda slot, sample, parent: self.scores[slot, parent] * scales[slot]


class _Forward(_Writer):
    def write(self) -> Kernel:
        result = self.shape.result
        if result == "sums":
            output = self.summed_over_children("output", result)
        else:
            output = self.kernel.argument("output", *self.sizes[result])
        for child in self.each_child():
            if result == "sums":
                self.gather(output, self.shares(child))
                continue
            self.score()
            if result == "scores":
                for slot, sample in self.each_sample():
                    copy(self.kernel, output.at(sample, child), self.scores.at(slot), self.width)
            else:
                parts = self.softmax()
                for slot, sample in self.each_sample():
                    for index, part in enumerate(parts):
                        output.first(1)[sample, child, index] = part[slot]
        return self.kernel

    def gather(self, output: Array, shares: _Shares) -> None:
        for slot, sample in self.each_sample():
            for parent in self.each_vector():
                share, sums = shares(slot, sample, parent), output.moved(sample, 0, parent)
                for h, offset in enumerate(self.offsets(slot, sample, parent)):
                    shared = share * offset
                    sums[0, h] += shared
                    if self.centred:
                        sums[0, self.dim + h] += shared * offset
                if self.centred:
                    sums[0, 2 * self.dim] += share


class _Backward(_Writer):
    def __init__(self, shape: Pass) -> None:
        super().__init__(shape)
        kernel = self.kernel
        self.upstream = kernel.argument(
            "output_grad", *self.sizes["mass" if shape.result == "evidence" else shape.result]
        )
        self.grads = {
            name: self.summed_over_children(f"{name}_grad", name)
            if name in SUMMED_OVER_CHILDREN
            else kernel.argument(f"{name}_grad", *self.sizes[name])
            for name in self.given
        }
        self.poses_grad, self.votes_grad = self.pose_block(), self.vote_block()
        self.scores_grad = kernel.scratch(shape.block, self.width)

    def write(self, weight_learns: bool) -> Kernel:
        kernel, shape = self.kernel, self.shape
        if weight_learns:
            weight_grads = kernel.argument("weight_grad", self.count, shape.in_columns, self.columns)
            weight_grad = weight_grads.at(0 if shape.splits_children else kernel.worker)
        rows = shape.block * shape.rows
        for child in self.each_child():
            shares = None if shape.result == "scores" else self.shares(child)
            if shape.result == "sums":
                self.through_sums(child)
            else:
                for slot, sample in self.each_sample():
                    for parent in self.each_vector():
                        self.scores_grad[slot, parent] = (
                            shares(slot, sample, parent) * self.upstream.repeated(sample, child)
                            if shares
                            else self.upstream[sample, child, parent]
                        )
            self.to_votes(shares if shape.result == "sums" else None)

            if weight_learns:
                sizes = (shape.in_columns, rows, self.columns)
                multiply(kernel, weight_grad.at(child), self.poses.transposed(), self.votes_grad, sizes, add=True)
            sizes = (rows, self.columns, shape.in_columns)
            multiply_transposed(kernel, self.poses_grad, self.votes_grad, self.weight.at(child), sizes)
            for slot, sample in self.each_sample():
                pose_grad = self.poses_grad.at(slot * shape.rows)
                copy(kernel, self.grads["children"].at(sample, child), pose_grad, self.in_dim, add=True)
        return kernel

    def through_sums(self, child: Index) -> None:
        """The gradient of the couplings if they are given, or else those of the mass and the scores."""
        given, means = "couplings" in self.given, self.kernel.scratch(self.shape.block, LANES)
        for slot, sample in self.each_sample():
            mean = self.kernel.register()
            for parent in self.each_vector():
                upstream = self.upstream.moved(sample, 0, parent)
                share_grad = add_up(
                    offset * (upstream[0, h] + offset * upstream[0, self.dim + h] if self.centred else upstream[0, h])
                    for h, offset in enumerate(self.offsets(slot, sample, parent))
                )
                if self.centred:
                    share_grad += upstream[0, 2 * self.dim]
                if given:
                    self.grads["couplings"][sample, child, parent] = share_grad
                else:
                    self.scores_grad[slot, parent] = share_grad
                    mean[0] += share_grad * self.scores[slot, parent]
            means[slot] = mean[0]
        if given:
            return
        for slot, sample in self.each_sample():
            scale = self.reciprocals[slot]
            mean_grad = means[slot].across(add) * scale
            if "mass" in self.given:
                self.grads["mass"].first(1)[sample, child] = mean_grad
                scale *= self.given["mass"].repeated(sample, child)
            for parent in self.each_vector():
                self.scores_grad[slot, parent] = (
                    (self.scores_grad[slot, parent] - mean_grad) * self.scores[slot, parent] * scale
                )

    def to_votes(self, shares: _Shares | None) -> None:
        """The votes' gradient, from the sums if they were made with `shares`, and from the scores."""
        for slot, sample in self.each_sample():
            for parent in self.each_vector():
                share = shares(slot, sample, parent) if shares else None
                score_grad = self.scores_grad[slot, parent]
                if "priors" in self.given:
                    self.grads["priors"][sample, parent] += score_grad
                targets = self.components(self.votes_grad, slot, parent)
                for h, offset in enumerate(self.offsets(slot, sample, parent)):
                    terms, twice = [], offset + offset
                    if share:
                        upstream = self.upstream.moved(sample, 0, parent)
                        slope = upstream[0, h] + twice * upstream[0, self.dim + h] if self.centred else upstream[0, h]
                        terms.append(share * slope)
                    if "factors" in self.given:
                        factor = self.given["factors"].moved(sample, 0, parent)[0, h]
                        terms.append(score_grad * (twice * factor if self.centred else factor))
                        scored = offset * offset if self.centred else offset
                        self.grads["factors"].moved(sample, 0, parent)[0, h] += score_grad * scored
                    targets[h][0] = grad = add_up(terms)
                    if self.centred:
                        self.grads["centres"].moved(sample, 0, parent)[0, h] -= grad
