"""EM routing (Hinton, Sabour and Frosst, 2018), with the fixes of Gritzman (2019)."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Activated, Pose, RoutedConv2d, RoutedLinear, as_activated, as_activated_children
from capsnets.ops import Gaussians, Moments
from capsnets.ops.checks import Size, check_above_zero, check_positive
from capsnets.ops.precision import widened

_MIN_COUNT = 1e-6
_NORMALIZED_COUNT = 100
# The scale of the first weights. At 1, a stack of five layers hardly learns.
_GAIN = 2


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
    """Routes by fitting one Gaussian per parent to the votes.

    A Gaussian's mean is its parent's pose. The parent is active if many votes lie close to that mean.

    Paper: Matrix Capsules with EM Routing (Hinton et al., 2018), https://openreview.net/forum?id=HJWLfGWRb

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose.
        iterations: The number of M steps. An E step lies between each two.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        inverse_temperature: Step `t` multiplies the activations' logits by this and by `1 - 0.95^(t + 1)`.
        normalise_cost: Whether to scale the cost as if there were 100 children per parent, so that one temperature fits
            all layers.
        min_variance: This is added to every variance.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: one pair of poses `[batch, in_capsules, in_dim]` and activations `[batch, in_capsules]`, or of maps
          whose positions together hold `in_capsules`.
        - Output: poses `[batch, out_capsules, out_dim]` and activations `[batch, out_capsules]`.

    Attributes:
        weight: The matrices that make the votes, as in `RoutedLinear`.
        child_cost: The paper's `beta_u`, `[out_capsules]`.
        activation_bias: The paper's `beta_a`, `[out_capsules]`.

    Example:
        >>> layer = nn.EMLinear(6, 4, 5, 4)
        >>> poses, activations = layer((torch.randn(3, 6, 4), torch.rand(3, 6)))
        >>> poses.shape, activations.shape
        (torch.Size([3, 5, 4]), torch.Size([3, 5]))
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose, device=device, dtype=dtype)
        check_positive("EMLinear", iterations=iterations)
        check_above_zero("EMLinear", inverse_temperature=inverse_temperature, min_variance=min_variance)
        self.iterations = iterations
        self.inverse_temperature = inverse_temperature
        self.normalise_cost = normalise_cost
        self.min_variance = min_variance
        self.child_cost = nn.Parameter(torch.empty(out_capsules, device=device, dtype=dtype))
        self.activation_bias = nn.Parameter(torch.empty(out_capsules, device=device, dtype=dtype))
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
        return assign_children(votes, earlier).to(poses.dtype)

    def fit(self, expect: Expectation, children: int) -> tuple[Gaussians | None, Parents]:
        """Run all the steps of EM.

        Args:
            expect: the E step, which sums the votes.
            children: how many children vote for each parent.

        Returns:
            The Gaussians that the last E step was given, or `None` with one iteration, and the final parents.
        """
        earlier = None
        parents = self._maximize(expect(None), 0.0, 0, children)
        for step in range(1, self.iterations):
            earlier = parents.gaussians()
            parents = self._maximize(expect(earlier), earlier.means, step, children)
        return earlier, parents

    def _maximize(self, moments: Moments, centers: Tensor | float, step: int, children: int) -> Parents:
        counts = moments.counts[..., None]
        means = (moments.offsets + counts * centers) / (counts + _MIN_COUNT)
        moved = means - centers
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
    """Runs EM routing, as `EMLinear` does, on every window of a capsule map.

    The parents of all the windows that hold a child compete for it.

    Paper: Matrix Capsules with EM Routing (Hinton et al., 2018), https://openreview.net/forum?id=HJWLfGWRb

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        iterations: The number of M steps. An E step lies between each two.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        inverse_temperature: Step `t` multiplies the activations' logits by this and by `1 - 0.95^(t + 1)`.
        normalise_cost: Whether to scale the cost as if there were 100 children per parent, so that one temperature fits
            all layers.
        min_variance: This is added to every variance.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: one pair of poses `[batch, in_capsules, in_dim, H, W]` and activations `[batch, in_capsules, H, W]`.
        - Output: poses `[batch, out_capsules, out_dim, H', W']` and activations `[batch, out_capsules, H', W']`.

    Attributes:
        router: The `EMLinear` that holds the weights.

    Example:
        >>> layer = nn.EMConv2d(6, 4, 8, 4, kernel_size=3, stride=2, padding=1)
        >>> poses, activations = layer((torch.randn(3, 6, 4, 5, 7), torch.rand(3, 6, 5, 7)))
        >>> poses.shape, activations.shape
        (torch.Size([3, 8, 4, 3, 4]), torch.Size([3, 8, 3, 4]))
    """

    router_type = EMLinear

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        *,
        iterations: int = 3,
        pose: Pose = "matrix",
        inverse_temperature: float = 0.01,
        normalise_cost: bool = True,
        min_variance: float = 5e-4,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_capsules,
            in_dim,
            out_capsules,
            out_dim,
            kernel_size,
            stride,
            padding,
            iterations=iterations,
            pose=pose,
            inverse_temperature=inverse_temperature,
            normalise_cost=normalise_cost,
            min_variance=min_variance,
            device=device,
            dtype=dtype,
        )

    @torch.no_grad()
    def scale_new_router(self) -> None:
        """Windows compete for a child even if all parents are alike, so a parent takes the mean of fewer votes."""
        self.router.weight /= _GAIN * math.sqrt(self.out_capsules)

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated("EMConv2d", capsules)
        windows = self.windows(poses)
        _, _, parents = self._fit(windows, poses, activations)
        return Activated(*map(windows.join, parents.capsules(poses.dtype)))

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """The paper's `R` in the last M step, `[batch, taps * in_capsules, out_capsules, H', W']`.

        A child's couplings sum to one over the parents of all the windows that hold it.
        """
        poses, activations = as_activated("EMConv2d", capsules)
        windows = self.windows(poses)
        votes, earlier, _ = self._fit(windows, poses, activations)
        within_window = assign_children(votes, earlier)
        evidence = torch.zeros_like(within_window[..., 0]) if earlier is None else votes.log_evidence(earlier)
        return windows.join(within_window * windows.softmax(evidence).unsqueeze(2)).to(poses.dtype)

    def _fit(
        self, windows: ops.Windows, poses: Tensor, activations: Tensor
    ) -> tuple[ops.Votes, Gaussians | None, Parents]:
        """The votes, with the windows in the batch, and the results of `EMLinear.fit`."""
        router = self.router
        votes = router.votes(windows.split(poses))
        mass = windows.split(widened(activations))

        def expect(fitted: Gaussians | None) -> Moments:
            evidence = torch.zeros_like(mass) if fitted is None else votes.log_evidence(fitted)
            return votes.moments(mass * windows.softmax(evidence), fitted)

        earlier, parents = router.fit(expect, router.in_capsules)
        return votes, earlier, parents


def assign_children(votes: ops.Votes, fitted: Gaussians | None) -> Tensor:
    """Each child's shares in the parents, `[batch, children, parents]`. Without Gaussians they are even."""
    return votes.even_couplings() if fitted is None else votes.log_densities(fitted).softmax(2)
