"""Self-routing (Hahn, Pyeon and Kim, 2019)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.nn.routed import Activated, RoutedConv2d, as_activated, as_activated_children, check_several_parents
from capsnets.ops.checks import Size, check_positive
from capsnets.ops.dispatch import is_transformed
from capsnets.ops.precision import widened

_MIN_MASS = 1e-8
# With more weights than this for one vote, or in a small batch, storing the couplings costs less than one pass.
_MAX_ONE_PASS_WEIGHTS = 64


class SelfRoutingLinear(Layer):
    """Routes in one pass, in which each child picks its parents by itself.

    The couplings are `c_ij = softmax_j(<G_ij, u_i> + g_ij)`. A parent's activation is its share of the children's
    activations, and its pose is the mean of the votes weighted by `c_ij a_i`.

    Paper: Self-Routing Capsule Networks (Hahn et al., 2019),
    https://papers.nips.cc/paper/8982-self-routing-capsule-networks

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents.
        out_dim: The size of an output pose. With 0 the layer gives activations alone, as the paper's class layer does.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: one pair of poses `[batch, in_capsules, in_dim]` and activations `[batch, in_capsules]`, or of maps
          whose positions together hold `in_capsules`.
        - Output: poses `[batch, out_capsules, out_dim]` and activations `[batch, out_capsules]`.

    Attributes:
        weight: The matrices that make the votes, `[in_capsules, in_dim, out_dim, out_capsules]`, or `None`.
        gate_weight: The vectors `G`, `[in_capsules, in_dim, out_capsules]`.
        gate_bias: The numbers `g`, `[in_capsules, out_capsules]`.

    Example:
        >>> layer = nn.SelfRoutingLinear(6, 4, 5, 2)
        >>> poses, activations = layer((torch.randn(3, 6, 4), torch.rand(3, 6)))
        >>> poses.shape, activations.shape
        (torch.Size([3, 5, 2]), torch.Size([3, 5]))
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(
            "SelfRoutingLinear", in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim or 1
        )
        if not out_dim:
            check_several_parents("SelfRoutingLinear", out_capsules)
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim or 0
        shape = (in_capsules, in_dim, out_dim, out_capsules)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype)) if out_dim else None
        self.gate_weight = nn.Parameter(torch.empty(in_capsules, in_dim, out_capsules, device=device, dtype=dtype))
        self.gate_bias = nn.Parameter(torch.empty(in_capsules, out_capsules, device=device, dtype=dtype))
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
        if not is_transformed(poses) and vote_weights <= min(_MAX_ONE_PASS_WEIGHTS, poses.shape[0]):
            sums, mass = self._in_one_pass(poses, activations)
        else:
            shares = self._couplings(poses) * activations[..., None]
            mass = shares.sum(1)
            if self.weight is None:
                sums = mass.new_empty(*mass.shape, 0)
            else:
                sums = ops.Votes(poses, self.weight).gather(shares)
        means = _per_mass(sums, mass[..., None])
        shares = _per_mass(mass, activations.sum(1, keepdim=True))
        return Activated(means.to(poses.dtype), shares.to(poses.dtype))

    def couplings(self, capsules: tuple[Tensor, Tensor]) -> Tensor:
        """`[batch, in_capsules, out_capsules]`."""
        poses, _ = as_activated_children("SelfRoutingLinear", capsules, self.in_capsules, self.in_dim)
        return self._couplings(poses).to(poses.dtype)

    def dense_votes(self, capsules: tuple[Tensor, Tensor]) -> Tensor | None:
        """`[batch, in_capsules, out_capsules, out_dim]`, or `None` if the layer gives activations alone."""
        poses, _ = as_activated_children("SelfRoutingLinear", capsules, self.in_capsules, self.in_dim)
        if self.weight is None:
            return None
        return ops.Votes(poses, self.weight).to_dense().to(poses.dtype)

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

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(self.gate_weight.numel() * (self.out_dim + 1))

    def weight_matrices(self) -> dict[str, MatrixKind]:
        matrices: dict[str, MatrixKind] = {"gate_weight": "votes"}
        if self.weight is not None:
            matrices["weight"] = "votes"
        return matrices

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"


class SelfRoutingConv2d(RoutedConv2d):
    """Runs self-routing, as `SelfRoutingLinear` does, on every window of a capsule map.

    The padding has an activation of 0, so it counts for nothing.

    Paper: Self-Routing Capsule Networks (Hahn et al., 2019),
    https://papers.nips.cc/paper/8982-self-routing-capsule-networks

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose. With 0 the layer gives activations alone, as the paper's class layer does.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: one pair of poses `[batch, in_capsules, in_dim, H, W]` and activations `[batch, in_capsules, H, W]`.
        - Output: poses `[batch, out_capsules, out_dim, H', W']` and activations `[batch, out_capsules, H', W']`.

    Attributes:
        router: The `SelfRoutingLinear` that routes each window.

    Example:
        >>> layer = nn.SelfRoutingConv2d(6, 4, 8, 2, kernel_size=3, padding=1)
        >>> poses, activations = layer((torch.randn(3, 6, 4, 5, 7), torch.rand(3, 6, 5, 7)))
        >>> poses.shape, activations.shape
        (torch.Size([3, 8, 2, 5, 7]), torch.Size([3, 8, 5, 7]))
    """

    router_type = SelfRoutingLinear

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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_capsules, in_dim, out_capsules, out_dim, kernel_size, stride, padding, device=device, dtype=dtype
        )

    def forward(self, capsules: tuple[Tensor, Tensor]) -> Activated:
        poses, activations = as_activated("SelfRoutingConv2d", capsules)
        windows = self.windows(poses)
        return Activated(*map(windows.join, self.router((windows.split(poses), windows.split(activations)))))


def _per_mass(sums: Tensor, mass: Tensor) -> Tensor:
    """Zero where nothing is active, with a gradient that half precision can hold."""
    return sums / torch.where(mass > 0, mass + _MIN_MASS, 1)
