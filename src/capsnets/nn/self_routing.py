"""Self-routing (Hahn, Pyeon and Kim, 2019)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Activated, RoutedConv2d, as_activated, as_activated_children, check_several_parents
from capsnets.ops.checks import check_positive
from capsnets.ops.dispatch import is_transformed
from capsnets.ops.precision import widened

_MIN_MASS = 1e-8
_MAX_FUSED_WEIGHTS = 64  # of one vote; with more, or in a small batch, it costs less to store the couplings


class SelfRoutingLinear(nn.Module):
    """Each child picks its parents by itself, `c_ij = softmax_j(<G_ij, u_i> + g_ij)`, in one pass.

    A parent's activation is its share of the children's, and its pose the mean of the votes weighted by `c_ij a_i`.
    Maps poses `[batch, in_capsules, in_dim]` and activations `[batch, in_capsules]`, as one pair, to the same for the
    parents. It also takes a map whose positions together hold `in_capsules`.

    Args:
        out_dim: 0 makes the paper's class layer, which has activations alone.

    Attributes:
        weight: `[in_capsules, in_dim, out_dim, out_capsules]`, or `None`.
        gate_weight: `[in_capsules, in_dim, out_capsules]`.
        gate_bias: `[in_capsules, out_capsules]`.
    """

    def __init__(self, in_capsules: int, in_dim: int, out_capsules: int, out_dim: int) -> None:
        super().__init__()
        check_positive(
            "SelfRoutingLinear", in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim or 1
        )
        if not out_dim:
            check_several_parents("SelfRoutingLinear", out_capsules)
        self.in_capsules, self.in_dim, self.out_capsules, self.out_dim = in_capsules, in_dim, out_capsules, out_dim or 0
        self.weight = nn.Parameter(torch.empty(in_capsules, in_dim, out_dim, out_capsules)) if out_dim else None
        self.gate_weight = nn.Parameter(torch.empty(in_capsules, in_dim, out_capsules))
        self.gate_bias = nn.Parameter(torch.empty(in_capsules, out_capsules))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The mean of the votes keeps the children's variance. The gates start small, but depend on the input."""
        if self.weight is not None:
            nn.init.normal_(self.weight, std=math.sqrt(self.in_capsules / self.in_dim))
        nn.init.normal_(self.gate_weight, std=0.1 / math.sqrt(self.in_dim))
        nn.init.zeros_(self.gate_bias)

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated_children("SelfRoutingLinear", capsules, self.in_capsules, self.in_dim)
        activations = widened(activations)
        vote_weights = self.in_dim * max(self.out_dim, 1)
        if not is_transformed(poses) and vote_weights <= min(_MAX_FUSED_WEIGHTS, poses.shape[0]):
            sums, mass = self._in_one_pass(poses, activations)
        else:
            shares = self._couplings(poses) * activations[..., None]
            mass = shares.sum(1)
            sums = (
                mass.new_empty(*mass.shape, 0) if self.weight is None else ops.Votes(poses, self.weight).gather(shares)
            )
        means, shares = _per_mass(sums, mass[..., None]), _per_mass(mass, activations.sum(1, keepdim=True))
        return Activated(means.to(poses.dtype), shares.to(poses.dtype))

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """`[batch, in_capsules, out_capsules]`."""
        poses, _ = as_activated_children("SelfRoutingLinear", capsules, self.in_capsules, self.in_dim)
        return self._couplings(poses).to(poses.dtype)

    def _couplings(self, poses: Tensor) -> Tensor:
        gates = ops.Votes(poses, self.gate_weight.unsqueeze(2))  # votes of one number each
        return (gates.agree(poses.new_ones(poses.shape[0], self.out_capsules, 1)) + self.gate_bias).softmax(2)

    def _in_one_pass(self, poses: Tensor, activations: Tensor) -> tuple[Tensor, Tensor]:
        """The parents' summed votes and their mass. Each pose gains a 1, and each vote a 1 and its gate's score."""
        gates = torch.cat([self.gate_weight, self.gate_bias.unsqueeze(1)], dim=1).unsqueeze(2)
        ones = F.pad(torch.ones_like(gates[:, :1]), (0, 0, 0, 0, self.in_dim, 0))
        weights = [] if self.weight is None else [F.pad(self.weight, (0, 0, 0, 0, 0, 1))]
        votes = ops.Votes(F.pad(poses, (0, 1), value=1.0), torch.cat([*weights, ones, gates], dim=2))
        gate_alone = F.pad(poses.new_ones(poses.shape[0], self.out_capsules, 1), (self.out_dim + 1, 0))
        sums = votes.route(gate_alone, mass=activations)
        return sums[..., :-2], sums[..., -2]

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"


class SelfRoutingConv2d(RoutedConv2d):
    """`SelfRoutingLinear` on every window. Padding has an activation of 0, so it counts for nothing.

    Maps poses `[batch, in_capsules, in_dim, H, W]` and activations `[batch, in_capsules, H, W]`, as one pair, to the
    same for the parents.
    """

    router_type = SelfRoutingLinear

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated("SelfRoutingConv2d", capsules)
        windows = self.windows(poses)
        return Activated(*map(windows.join, self.router((windows.split(poses), windows.split(activations)))))


def _per_mass(sums: Tensor, mass: Tensor) -> Tensor:
    """Zero where nothing is active, with a gradient that half precision can hold."""
    return sums / torch.where(mass > 0, mass + _MIN_MASS, 1)
