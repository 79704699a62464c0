"""Self-attention routing, of Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import Pose, RoutedConv2d, RoutedLinear
from capsnets.ops.checks import Size
from capsnets.ops.dispatch import is_transformed


class EfficientLinear(RoutedLinear):
    """Routes in one pass, by the self-attention among the votes for each parent.

    It computes `o_j = exp_squash(sum_i (c_ij + P_ij) V_ij)`. The couplings `c` are a softmax, over the parents, of
    `<V_ij, sum_k V_kj> / sqrt(out_dim)`.

    Paper: Efficient-CapsNet (Mazzia et al., 2021), https://arxiv.org/abs/2101.12491

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`, or a map whose positions together hold `in_capsules`.
        - Output: `[batch, out_capsules, out_dim]`.

    Attributes:
        weight: The matrices that make the votes, as in `RoutedLinear`.
        prior: The learned `P`, `[in_capsules, out_capsules]`.

    Example:
        >>> layer = nn.EfficientLinear(6, 4, 5, 2)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 5, 2])
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        pose: Pose = "vector",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, pose, device=device, dtype=dtype)
        self.prior = nn.Parameter(torch.empty(in_capsules, out_capsules, device=device, dtype=dtype))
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
    """Runs self-attention routing, as `EfficientLinear` does, on every window of a capsule map.

    Paper: Efficient-CapsNet (Mazzia et al., 2021), https://arxiv.org/abs/2101.12491

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        pose: A "vector" pose is multiplied by an `in_dim` x `out_dim` matrix. A "matrix" pose is a square, stored row
            by row, and is multiplied by a square of the same size.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        router: The `EfficientLinear` that routes each window.

    Example:
        >>> layer = nn.EfficientConv2d(6, 4, 8, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 3, 5])
    """

    router_type = EfficientLinear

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
        pose: Pose = "vector",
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
            pose=pose,
            device=device,
            dtype=dtype,
        )
