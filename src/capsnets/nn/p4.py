"""SOVNET's layers (Venkatraman, Balasubramanian and Sarma, 2020), which turn with their input by quarter turns.

A map on the group p4 is `[batch, channels, 4, H, W]`. Turning the image as `torch.rot90` does turns each plane, and
moves it one place along the third axis. A stride of 2 keeps that exact only on maps with odd sides.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.ops.checks import check_capsule_map, check_positive, check_shape
from capsnets.ops.layout import from_scalars, from_storage_order, to_scalars, to_storage_order
from capsnets.ops.precision import widened

TURNS = 4
_MIN_SQUARED_LENGTH = 1e-8


class P4Conv2d(Layer):
    """A group convolution, whose output turns with its input by quarter turns.

    `CapsuleBatchNorm` is the norm for its maps, since it pools over their third axis.

    It is used in Building Deep, Equivariant Capsule Networks (Venkatraman et al., 2020):
    https://arxiv.org/abs/1908.01300

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The side of the square window.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        lifts: Whether the input is an ordinary map, which has one plane in place of four.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_channels, 4, H, W]`, or `[batch, in_channels, 1, H, W]` with `lifts`.
        - Output: `[batch, out_channels, 4, H', W']`.

    Attributes:
        weight: The filters, `[out_channels, in_channels, 4 or 1, taps]`, with the window's taps row by row.
        bias: One value for each output channel.

    Example:
        >>> layer = nn.P4Conv2d(6, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 2, 4, 3, 5])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        *,
        lifts: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("P4Conv2d", in_channels=in_channels, out_channels=out_channels, kernel_size=kernel_size)
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        turns = 1 if lifts else TURNS
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels, turns, kernel_size**2, device=device, dtype=dtype)
        )
        self.bias = nn.Parameter(torch.empty(out_channels, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=math.prod(self.weight.shape[1:]) ** -0.5)
        nn.init.zeros_(self.bias)

    def forward(self, planes: Tensor) -> Tensor:
        check_capsule_map("P4Conv2d", planes, *self.weight.shape[1:3])
        upright = self.weight.transpose(1, 2).unflatten(3, (self.kernel_size, self.kernel_size))
        filters = torch.cat([upright.roll(turn, 1).rot90(turn, (3, 4)) for turn in range(TURNS)]).flatten(1, 2)
        sums = from_scalars(ops.tune(to_scalars(planes), filters.unsqueeze(0), self.stride, self.padding), TURNS)
        return sums + self.bias[:, None, None, None].to(sums.dtype)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(math.prod(output_shape[1:]) * math.prod(self.weight.shape[1:]))

    def weight_matrices(self) -> dict[str, MatrixKind]:
        return {"weight": "matrix"}

    def extra_repr(self) -> str:
        out_channels, in_channels, turns, _ = self.weight.shape
        window = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return f"{in_channels}, {out_channels}, {window}, lifts={turns == 1}"


class P4Block(Layer):
    """A residual block of group convolutions, whose output turns with its input by quarter turns.

    Paper: Building Deep, Equivariant Capsule Networks (Venkatraman et al., 2020), https://arxiv.org/abs/1908.01300

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The side of the square window.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_channels, 4, H, W]`.
        - Output: `[batch, out_channels, 4, H', W']`.

    Attributes:
        main: A 3x3 convolution and then one with the given window, each with a norm.
        side: The shortcut, which is one convolution with the given window and a norm.

    Example:
        >>> layer = nn.P4Block(6, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 2, 4, 3, 5])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.main = nn.Sequential(
            P4Conv2d(in_channels, in_channels, 3, padding=1, device=device, dtype=dtype),
            CapsuleBatchNorm(in_channels, device=device, dtype=dtype),
            nn.SELU(),
            P4Conv2d(in_channels, out_channels, kernel_size, stride, padding, device=device, dtype=dtype),
            CapsuleBatchNorm(out_channels, device=device, dtype=dtype),
        )
        self.side = nn.Sequential(
            P4Conv2d(in_channels, out_channels, kernel_size, stride, padding, device=device, dtype=dtype),
            CapsuleBatchNorm(out_channels, device=device, dtype=dtype),
        )

    def forward(self, planes: Tensor) -> Tensor:
        sums = to_storage_order(self.main(planes) + self.side(planes))
        # SELU runs on a flat view, because torch.compile gets its gradient's strides wrong in any other layout.
        return from_storage_order(F.selu(sums.flatten(1)).unflatten(1, sums.shape[1:]))


class DegreeConv2d(Layer):
    """Routes by degree centrality: a parent favors the votes that point the way its other votes do.

    A vote's degree is the sum of its cosines with all votes for the same parent, and the couplings are a softmax of the
    degrees over the children. The authors' code divides by one vote's squared length in place of the cosine's two
    lengths. This layer follows their paper.

    Paper: Building Deep, Equivariant Capsule Networks (Venkatraman et al., 2020), https://arxiv.org/abs/1908.01300

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The side of the square window.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, 4, H, W]`.
        - Output: `[batch, out_capsules, out_dim, 4, H', W']`.

    Attributes:
        blocks: For each parent type, the `P4Block` that makes every child's vote.

    Example:
        >>> layer = nn.DegreeConv2d(6, 2, 2, 3, kernel_size=3).eval()
        >>> layer(torch.randn(3, 6, 2, 4, 5, 7)).shape
        torch.Size([3, 2, 3, 4, 3, 5])
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("DegreeConv2d", in_capsules=in_capsules, out_capsules=out_capsules)
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.blocks = nn.ModuleList(
            P4Block(in_dim, out_dim, kernel_size, stride, padding, device=device, dtype=dtype)
            for _ in range(out_capsules)
        )

    def forward(self, capsules: Tensor) -> Tensor:
        votes, couplings = self._route(capsules)
        return squash_p4((couplings * votes).sum(1).movedim((2, 3, 4, 5), (4, 5, 3, 2))).to(capsules.dtype)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, 4, H', W']`, which sum to one over the children."""
        return self._route(capsules)[1].squeeze(6).movedim(5, 3).to(capsules.dtype)

    def dense_votes(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, out_dim, 4, H', W']`."""
        votes, _ = self._route(capsules)
        return votes.permute(0, 1, 2, 6, 5, 3, 4).to(capsules.dtype)

    def _route(self, capsules: Tensor) -> tuple[Tensor, Tensor]:
        """The votes `[batch, children, parents, H', W', 4, dim]` and their couplings, with a last axis of 1."""
        sizes = {"capsules": self.in_capsules, "dim": self.in_dim, "turns": TURNS}
        check_shape("DegreeConv2d", capsules, batch=None, **sizes, H=None, W=None)
        children = from_scalars(to_scalars(capsules.flatten(0, 1)), TURNS)  # laid out once, for all blocks
        votes = torch.stack([block(children).permute(0, 3, 4, 2, 1) for block in self.blocks], dim=1)
        votes = widened(votes).unflatten(0, capsules.shape[:2])
        directions = votes * votes.square().sum(6, keepdim=True).clamp(min=_MIN_SQUARED_LENGTH).rsqrt()
        return votes, (directions * directions.sum(1, keepdim=True)).sum(6, keepdim=True).softmax(1)

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"


def squash_p4(capsules: Tensor) -> Tensor:
    """`ops.squash` of `[batch, capsules, dim, 4, H, W]`."""
    return ops.squash(capsules.flatten(4)).unflatten(4, capsules.shape[4:])
