"""Self-attention routing, of Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Pose, RoutedConv2d, RoutedLinear
from capsnets.ops.dispatch import is_transformed


class EfficientLinear(RoutedLinear):
    """`o_j = exp_squash(sum_i (c_ij + P_ij) V_ij)`, in one pass.

    `c` is a softmax over the parents of `<V_ij, sum_k V_kj> / sqrt(out_dim)`, the votes' summed self-attention.
    Maps `[batch, in_capsules, in_dim]` to `[batch, out_capsules, out_dim]`.

    Attributes:
        prior: `P`, `[in_capsules, out_capsules]`.
    """

    def __init__(
        self, in_capsules: int, in_dim: int, out_capsules: int, out_dim: int, *, pose: Pose = "vector"
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose)
        self.prior = nn.Parameter(torch.empty(in_capsules, out_capsules))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Nearly even couplings, at a scale at which the parents are as long as the children before the squash."""
        self.start_evenly(self.out_capsules, spread=0.1)  # at an exact tie, long children have huge gradients
        nn.init.zeros_(self.prior)

    def forward(self, capsules: Tensor) -> Tensor:
        votes = self.votes(capsules)
        couplings_outgrow_weights = votes.batch > math.prod(self.weight.shape[1:3])
        if not is_transformed(capsules) and couplings_outgrow_weights:
            by_prior = self.votes(capsules, self.weight * self.prior[:, None, None]).total()
            sums = votes.route(votes.total() * self.out_dim**-0.5) + by_prior
        else:
            sums = votes.gather(self._attention(votes) + self.prior)
        return ops.exp_squash(sums).to(capsules.dtype)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`c`, without the prior: `[batch, in_capsules, out_capsules]`."""
        return self._attention(self.votes(capsules)).to(capsules.dtype)

    def _attention(self, votes: ops.Votes) -> Tensor:
        return votes.agree(votes.total() * self.out_dim**-0.5).softmax(2)


class EfficientConv2d(RoutedConv2d):
    """`EfficientLinear` on every window.

    Maps `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`.
    """

    router_type = EfficientLinear
