"""EM routing (Hinton, Sabour and Frosst, 2018), with the fixes of Gritzman (2019)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Activated, Pose, RoutedConv2d, RoutedLinear, as_activated, as_activated_children
from capsnets.ops import Gaussians, Moments
from capsnets.ops.checks import check_above_zero, check_capsule_map, check_positive
from capsnets.ops.precision import widened

_MIN_COUNT = 1e-6
_NORMALIZED_COUNT = 100
_GAIN = 2  # at 1, five layers hardly learn


class Parents(NamedTuple):
    """The state between two steps: poses and variances `[batch, parents, dim]`, and logits `[batch, parents]`."""

    poses: Tensor
    variances: Tensor
    logits: Tensor

    def gaussians(self) -> Gaussians:
        return Gaussians(self.poses, self.variances, F.logsigmoid(self.logits))

    def capsules(self, dtype: torch.dtype) -> Activated:
        return Activated(self.poses.to(dtype), self.logits.sigmoid().to(dtype))


Expectation = Callable[[Gaussians | None], Moments]
"""Shares the children among the parents, evenly if there are no Gaussians yet, and sums their votes."""


class EMLinear(RoutedLinear):
    """Fits one Gaussian per parent to the votes. Its mean is the pose, and a tight, well-filled one is active.

    Maps poses `[batch, in_capsules, in_dim]` and activations `[batch, in_capsules]`, as one pair, to the same for
    the parents.

    Args:
        iterations: M steps, with an E step between each two.
        inverse_temperature: step `t` multiplies the activations' logits by this and by `1 - 0.95^(t + 1)`.
        normalise_cost: scale the cost as if there were 100 children per parent, so one temperature fits all layers.
        min_variance: added to every variance.

    Attributes:
        child_cost: the paper's `beta_u`, `[out_capsules]`.
        activation_bias: its `beta_a`, `[out_capsules]`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        iterations: int = 3,
        pose: Pose = "matrix",
        inverse_temperature: float = 0.01,
        normalise_cost: bool = True,
        min_variance: float = 5e-4,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose)
        check_positive("EMLinear", iterations=iterations)
        check_above_zero("EMLinear", inverse_temperature=inverse_temperature, min_variance=min_variance)
        self.iterations, self.inverse_temperature = iterations, inverse_temperature
        self.normalise_cost, self.min_variance = normalise_cost, min_variance
        self.child_cost, self.activation_bias = (nn.Parameter(torch.empty(out_capsules)) for _ in range(2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Even assignments, at a scale that makes up for the mean that a parent takes of its votes."""
        self.start_evenly(_GAIN * self.in_capsules)
        nn.init.zeros_(self.child_cost)
        nn.init.zeros_(self.activation_bias)

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated_children("EMLinear", capsules, self.in_capsules, self.in_dim)
        _, parents = self.fit(partial(self.votes(poses).moments, activations), self.in_capsules)
        return parents.capsules(poses.dtype)

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """The paper's `R` in the last M step, `[batch, in_capsules, out_capsules]`."""
        poses, activations = as_activated_children("EMLinear", capsules, self.in_capsules, self.in_dim)
        votes = self.votes(poses)
        earlier, _ = self.fit(partial(votes.moments, activations), self.in_capsules)
        return _assignments(votes, earlier).to(poses.dtype)

    def fit(self, expect: Expectation, children: int) -> tuple[Gaussians | None, Parents]:
        """Given how to sum the votes of the `children`: what the last E step saw, and the parents after it."""
        earlier, parents = None, self._maximise(expect(None), 0.0, 0, children)
        for step in range(1, self.iterations):
            earlier = parents.gaussians()
            parents = self._maximise(expect(earlier), earlier.means, step, children)
        return earlier, parents

    def _maximise(self, moments: Moments, centres: Tensor | float, step: int, children: int) -> Parents:
        counts = moments.counts[..., None]
        means = (moments.offsets + counts * centres) / (counts + _MIN_COUNT)
        moved = means - centres
        scatter = moments.squared_offsets - moved * (2 * moments.offsets - counts * moved)
        variances = scatter.clamp(min=0) / (counts + _MIN_COUNT) + self.min_variance
        costs = moments.counts * (self.child_cost[:, None] + 0.5 * variances.log()).sum(2)
        if self.normalise_cost:
            costs = costs * (_NORMALIZED_COUNT * self.out_capsules / children)
        sharpness = self.inverse_temperature * (1 - 0.95 ** (step + 1))
        return Parents(means, variances, sharpness * (self.activation_bias - costs))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, iterations={self.iterations}"


class EMConv2d(RoutedConv2d):
    """`EMLinear` on every window, where the parents of all windows that hold a child compete for it.

    Maps poses `[batch, in_capsules, in_dim, H, W]` and activations `[batch, in_capsules, H, W]`, as one pair, to the
    same for the parents.
    """

    router_type = EMLinear

    @torch.no_grad()
    def scale_new_router(self) -> None:
        """Windows compete for a child even if all parents are alike, so a parent takes the mean of fewer votes."""
        self.router.weight /= _GAIN * math.sqrt(self.out_capsules)

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated("EMConv2d", capsules)
        windows, router = self.windows(poses), self.router
        votes, mass = router.votes(windows.split(poses)), windows.split(widened(activations))

        def expect(fitted: Gaussians | None) -> Moments:
            evidence = torch.zeros_like(mass) if fitted is None else votes.log_evidence(fitted)
            return votes.moments(mass * windows.softmax(evidence), fitted)

        _, parents = router.fit(expect, router.in_capsules)
        return Activated(*map(windows.join, parents.capsules(poses.dtype)))


class EMPool(nn.Module):
    """The paper's class layer: every position votes with the same weights, for the same parents.

    Maps poses `[batch, in_capsules, in_dim, H, W]` and activations `[batch, in_capsules, H, W]`, as one pair, to poses
    `[batch, out_capsules, out_dim]` and activations `[batch, out_capsules]`.

    Args:
        coordinate_addition: add each child's `(row + 0.5) / H` and `(column + 0.5) / W` to its votes: to the last
            column of a matrix's first two rows, or to a vector's first two numbers.
        logits: give the activations before their sigmoid, which would round confident classes alike to 1.
        options: `EMLinear`'s.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        coordinate_addition: bool = True,
        logits: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.router = EMLinear(in_capsules, in_dim, out_capsules, out_dim, **options)
        self.coordinate_addition, self.logits = coordinate_addition, logits
        if coordinate_addition and out_dim < 2:
            raise ValueError("EMPool needs an out_dim of at least 2 to add coordinates to.")

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        _, _, parents = self._fit(capsules)
        dtype = capsules[0].dtype
        return Activated(parents.poses.to(dtype), parents.logits.to(dtype)) if self.logits else parents.capsules(dtype)

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """The paper's `R` in the last M step, `[batch, H * W * in_capsules, out_capsules]`."""
        votes, earlier, _ = self._fit(capsules)
        coordinates = self._coordinates(capsules[0])
        assignments = _assignments(votes, _at_each_position(earlier, coordinates))
        return assignments.unflatten(0, (capsules[0].shape[0], len(coordinates))).flatten(1, 2).to(capsules[0].dtype)

    def _fit(self, capsules: tuple[Tensor, Tensor]) -> tuple[ops.Votes, Gaussians | None, Parents]:
        """The votes, with the positions in the batch, and the results of `EMLinear.fit`."""
        poses, activations = as_activated("EMPool", capsules)
        check_capsule_map("EMPool", poses, self.router.in_capsules, self.router.in_dim)
        cells, coordinates = ops.Windows(poses.shape[3:], 1), self._coordinates(poses)
        votes, mass = self.router.votes(cells.unjoin(poses)), cells.unjoin(activations)

        def expect(fitted: Gaussians | None) -> Moments:
            moments = votes.moments(mass, _at_each_position(fitted, coordinates))
            counts, offsets, squares = (sums.unflatten(0, (poses.shape[0], len(coordinates))) for sums in moments)
            if fitted is None:  # there were no means to take the coordinates from
                moved = offsets + counts[..., None] * coordinates
                offsets, squares = moved, squares + coordinates * (offsets + moved)
            return Moments(counts.sum(1), offsets.sum(1), squares.sum(1))

        return votes, *self.router.fit(expect, len(coordinates) * votes.children)

    def _coordinates(self, poses: Tensor) -> Tensor:
        """What each position adds to its votes, `[H * W, 1, out_dim]`."""
        height, width = poses.shape[3:]
        coordinates = widened(poses.new_zeros(height, width, self.router.out_dim))
        if self.coordinate_addition:
            side = self.router.weight.shape[2] if self.router.pose == "matrix" else 1
            rows, columns = (
                (torch.arange(size, dtype=coordinates.dtype, device=poses.device) + 0.5) / size
                for size in (height, width)
            )
            coordinates[..., side - 1], coordinates[..., 2 * side - 1] = rows[:, None], columns
        return coordinates.flatten(0, 1).unsqueeze(1)


def _at_each_position(fitted: Gaussians | None, coordinates: Tensor) -> Gaussians | None:
    """Adding coordinates to the votes is taking them from the means."""
    if fitted is None:
        return None
    variances, log_weights = (tensor.repeat_interleave(len(coordinates), dim=0) for tensor in fitted[1:])
    return Gaussians((fitted.means[:, None] - coordinates).flatten(0, 1), variances, log_weights)


def _assignments(votes: ops.Votes, fitted: Gaussians | None) -> Tensor:
    return votes.even_couplings() if fitted is None else votes.log_densities(fitted).softmax(2)
