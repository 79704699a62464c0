"""Dynamic routing (Sabour, Frosst and Hinton, 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Pose, RoutedConv2d, RoutedLinear
from capsnets.ops.checks import check_positive

_GAIN = 2.5  # below 2, squashing shrinks every signal to nothing over a few layers
_SPREAD = 0.01  # at 0, very long children have huge gradients; at 0.3, five layers do not learn


class DynamicLinear(RoutedLinear):
    """`o_j = squash(sum_i c_ij V_ij)`, where `c` is a softmax over the parents of the agreement with all earlier `o`.

    Maps `[batch, in_capsules, in_dim]` to `[batch, out_capsules, out_dim]`.

    Args:
        iterations: passes, of which the first has uniform couplings.
        bias: add `[out_capsules, out_dim]` before the squash, as the authors' code does.
        leaky: let each child keep some of its share back, through one more score of 0.
        detach: hold the last couplings constant in backward, as some ports do. The authors differentiate every pass.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        bias: bool = False,
        *,
        iterations: int = 3,
        pose: Pose = "vector",
        leaky: bool = False,
        detach: bool = False,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose)
        check_positive("DynamicLinear", iterations=iterations)
        self.iterations, self.leaky, self.detach = iterations, leaky, detach
        self.bias = nn.Parameter(torch.empty(out_capsules, out_dim)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Nearly even couplings, at a scale at which the capsules of a deep stack keep their length."""
        self.start_evenly(_GAIN * (self.out_capsules + self.leaky), spread=_SPREAD)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, capsules: Tensor) -> Tensor:
        votes = self.votes(capsules)
        if not self.detach:
            return self._one_pass(votes, self._earlier_poses(votes)).to(capsules.dtype)
        with torch.no_grad():
            couplings = self._last_couplings(votes)
        return self._activate(votes.gather(couplings)).to(capsules.dtype)

    def couplings(self, capsules: Tensor) -> Tensor:
        """Those of the last pass, `[batch, in_capsules, out_capsules]`."""
        return self._last_couplings(self.votes(capsules)).to(capsules.dtype)

    def _last_couplings(self, votes: ops.Votes) -> Tensor:
        earlier = self._earlier_poses(votes)
        if earlier is None:
            return votes.even_couplings() * self.out_capsules / (self.out_capsules + self.leaky)
        return F.pad(votes.agree(earlier), (0, int(self.leaky))).softmax(2)[..., : self.out_capsules]

    def _earlier_poses(self, votes: ops.Votes) -> Tensor | None:
        """The sum of the outputs of all passes but the last. Agreement is linear, so that is all their state."""
        earlier = None
        for _ in range(self.iterations - 1):
            poses = self._one_pass(votes, earlier)
            earlier = poses if earlier is None else earlier + poses
        return earlier

    def _one_pass(self, votes: ops.Votes, earlier: Tensor | None) -> Tensor:
        if earlier is None:
            return self._activate(votes.total() / (self.out_capsules + self.leaky))
        return self._activate(votes.route(earlier, self.leaky))

    def _activate(self, sums: Tensor) -> Tensor:
        return ops.squash(sums if self.bias is None else sums + self.bias)

    def extra_repr(self) -> str:
        flags = ", bias=True" * (self.bias is not None) + ", leaky=True" * self.leaky + ", detach=True" * self.detach
        return f"{super().extra_repr()}, iterations={self.iterations}{flags}"


class DynamicConv2d(RoutedConv2d):
    """`DynamicLinear` on every window.

    Maps `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`.
    """

    router_type = DynamicLinear
