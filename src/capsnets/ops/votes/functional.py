"""The primitives that routers are written with."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from capsnets.ops.checks import check_capsule_set, check_shape
from capsnets.ops.dispatch import can_use_kernel, retry_without_kernels
from capsnets.ops.precision import widened
from capsnets.ops.votes import definition, operator

_MAX_GPU_VOTES = 4096  # one child's votes must fit in registers
_MAX_GPU_TERMS = 32  # the sum that makes a vote is unrolled


class Gaussians(NamedTuple):
    """One weighted Gaussian per parent, with a diagonal covariance."""

    means: Tensor
    """`[batch, parents, out_dim]`."""
    variances: Tensor
    """`[batch, parents, out_dim]`."""
    log_weights: Tensor
    """`[batch, parents]`."""


class Moments(NamedTuple):
    """Sums over the children, each weighted by its share. Offsets are from the Gaussians' means, or from zero."""

    counts: Tensor
    """`[batch, parents]`."""
    offsets: Tensor
    """`[batch, parents, out_dim]`."""
    squared_offsets: Tensor
    """`[batch, parents, out_dim]`."""


class Votes:
    """The vote `V_ij = u_i W_ij` of each child `i` for each parent `j`. Only `to_dense` stores them, in either pass.

    Make one per forward pass. Its results share one graph, so a second `backward` from any of them needs
    `retain_graph`. They are float32 at least.

    Args:
        children: `[batch, children, in_dim]`.
        weight: `[children, in_dim, out_dim, parents]` for vector poses. For matrix poses it is
            `[children, columns, out_columns, parents]`, and multiplies each row of `columns` numbers in a pose.
    """

    def __init__(self, children: Tensor, weight: Tensor) -> None:
        check_shape("Votes' weight", weight, children=None, in_dim=None, out_dim=None, parents=None)
        check_capsule_set("Votes", children, weight.shape[0])
        rows = children.shape[2] // weight.shape[1]
        if not rows or children.shape[2] % weight.shape[1]:
            raise ValueError(
                f"Votes with this weight takes poses of a multiple of {weight.shape[1]} numbers, "
                f"but got {children.shape[2]}."
            )
        self.batch, self.children = children.shape[:2]
        self.parents = weight.shape[3]
        self.out_dim = rows * weight.shape[2]
        self._children = widened(children).contiguous()
        self._weight = widened(weight).contiguous()

    def total(self) -> Tensor:
        """`sum_i V_ij`, as `[batch, parents, out_dim]`."""
        return self._run("total").mT

    def even_couplings(self) -> Tensor:
        """`1 / parents` throughout, as `[batch, children, parents]`."""
        return self._weight.new_full((self.batch, self.children, self.parents), 1 / self.parents)

    def gather(self, couplings: Tensor) -> Tensor:
        """`sum_i c_ij V_ij`: `[batch, children, parents]` -> `[batch, parents, out_dim]`."""
        check_shape("gather", couplings, batch=self.batch, children=self.children, parents=self.parents)
        return self._run("sums", couplings=couplings).mT

    def agree(self, poses: Tensor) -> Tensor:
        """`<V_ij, o_j>`: `[batch, parents, out_dim]` -> `[batch, children, parents]`."""
        return self._run("scores", factors=self._by_component("agree", poses))

    def route(self, poses: Tensor, leaky: bool = False, mass: Tensor | None = None) -> Tensor:
        """`gather(agree(poses).softmax(2))` in one pass, which does not store the couplings either.

        Args:
            poses: `[batch, parents, out_dim]`, like the result.
            leaky: give the softmax one more score, of 0, and drop its share.
            mass: `[batch, children]`, what each child's couplings are multiplied by.
        """
        given = {"factors": self._by_component("route", poses)}
        if mass is not None:
            check_shape("route's mass", mass, batch=self.batch, children=self.children)
            given["mass"] = mass
        return self._run("sums", leaky, **given).mT

    def log_densities(self, gaussians: Gaussians) -> Tensor:
        """Each vote's weighted log density under its parent's Gaussian, as `[batch, children, parents]`."""
        return self._run("scores", **self._scoring(gaussians))

    def log_evidence(self, gaussians: Gaussians) -> Tensor:
        """`log_densities(gaussians).logsumexp(2)` in one pass, as `[batch, children]`."""
        return self._run("evidence", **self._scoring(gaussians))

    def moments(self, mass: Tensor, gaussians: Gaussians | None = None) -> Moments:
        """Share each child's `mass` `[batch, children]` by a softmax of its log densities, or else evenly, and sum."""
        check_shape("moments", mass, batch=self.batch, children=self.children)
        if gaussians is None:
            scoring = {"centres": self._weight.new_zeros(self.batch, self.out_dim, self.parents)}
        else:
            scoring = self._scoring(gaussians)
        offsets, squares, counts = self._run("sums", mass=mass, **scoring).mT.split([self.out_dim, self.out_dim, 1], 2)
        return Moments(counts.squeeze(2), offsets, squares)

    def to_dense(self) -> Tensor:
        """All the votes, as `[batch, children, parents, out_dim]`. Unlike the other methods, this one stores them."""
        columns = self._weight.shape[1]
        rows = self._children.unflatten(2, (self._children.shape[2] // columns, columns))
        return widened(torch.einsum("nirx,ixyj->nijry", rows, self._weight).flatten(3))

    def _by_component(self, owner: str, poses: Tensor) -> Tensor:
        check_shape(owner, poses, batch=self.batch, parents=self.parents, dim=self.out_dim)
        return widened(poses).mT

    def _scoring(self, gaussians: Gaussians) -> dict[str, Tensor]:
        means, variances = (self._by_component("Gaussians", poses) for poses in gaussians[:2])
        check_shape("Gaussians", gaussians.log_weights, batch=self.batch, parents=self.parents)
        priors = gaussians.log_weights - 0.5 * (2 * math.pi * variances).log().sum(1)
        return {"priors": priors, "factors": -0.5 / variances, "centres": means}

    @retry_without_kernels
    def _run(self, result: str, leaky: bool = False, /, **given: Tensor) -> Tensor:
        optional = [widened(given[name]) if name in given else None for name in operator.OPTIONAL_OPERANDS]
        fits_gpu = self.parents * self.out_dim <= _MAX_GPU_VOTES and self._weight.shape[1] <= _MAX_GPU_TERMS
        if not can_use_kernel(self._children, self._weight, *optional, unrolled=self.out_dim, fits_gpu=fits_gpu):
            return definition.vote_pass_in_pieces(self._children, self._weight, *optional, result=result, leaky=leaky)
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return operator.vote_pass(self._children, self._weight, *optional, result, leaky)
        output, self._children, self._weight = operator.ChainedPass.apply(
            self._children, self._weight, *optional, result, leaky
        )
        return output
