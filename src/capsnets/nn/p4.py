"""SOVNET's layers (Venkatraman, Balasubramanian and Sarma, 2020), which turn with their input by quarter turns.

A map on the group p4 is `[batch, channels, 4, H, W]`. Turning the image as `torch.rot90` does turns each plane, and
moves it one place along the third axis. A stride of 2 keeps that exact only on maps with odd sides.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.ops.checks import check_capsule_map, check_positive, check_shape
from capsnets.ops.layout import from_scalars, from_storage_order, to_scalars, to_storage_order
from capsnets.ops.precision import widened

TURNS = 4
_MIN_SQUARED_LENGTH = 1e-8


class P4Conv2d(nn.Module):
    """A group convolution: `[batch, in_channels, 4, H, W]` -> `[batch, out_channels, 4, H', W']`.

    `CapsuleBatchNorm` is the norm for such maps, since it pools over the third axis.

    Args:
        lifts: take an ordinary map, as `[batch, in_channels, 1, H, W]`.

    Attributes:
        weight: `[out_channels, in_channels, 4 or 1, taps]`, with the window's taps row by row.
        bias: `[out_channels]`.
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
    ) -> None:
        super().__init__()
        check_positive("P4Conv2d", in_channels=in_channels, out_channels=out_channels, kernel_size=kernel_size)
        self.kernel_size, self.stride, self.padding, turns = kernel_size, stride, padding, 1 if lifts else TURNS
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, turns, kernel_size**2))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        nn.init.normal_(self.weight, std=math.prod(self.weight.shape[1:]) ** -0.5)

    def forward(self, planes: Tensor) -> Tensor:
        check_capsule_map("P4Conv2d", planes, *self.weight.shape[1:3])
        first = self.weight.transpose(1, 2).unflatten(3, (self.kernel_size,) * 2)
        filters = torch.cat([first.roll(turn, 1).rot90(turn, (3, 4)) for turn in range(TURNS)]).flatten(1, 2)
        sums = from_scalars(ops.tune(to_scalars(planes), filters.unsqueeze(0), self.stride, self.padding), TURNS)
        return sums + self.bias[:, None, None, None].to(sums.dtype)


class P4Block(nn.Module):
    """The paper's residual block: `[batch, in_channels, 4, H, W]` -> `[batch, out_channels, 4, H', W']`."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__()
        window = (in_channels, out_channels, kernel_size, stride, padding)
        first = (P4Conv2d(in_channels, in_channels, 3, padding=1), CapsuleBatchNorm(in_channels), nn.SELU())
        self.main = nn.Sequential(*first, P4Conv2d(*window), CapsuleBatchNorm(out_channels))
        self.side = nn.Sequential(P4Conv2d(*window), CapsuleBatchNorm(out_channels))

    def forward(self, planes: Tensor) -> Tensor:
        sums = to_storage_order(self.main(planes) + self.side(planes))
        # Flat, because torch.compile mistakes the strides of SELU's gradient if it comes in another order.
        return from_storage_order(F.selu(sums.flatten(1)).unflatten(1, sums.shape[1:]))


class DegreeConv2d(nn.Module):
    """Routing by degree centrality: a parent favours the votes that point the way its other votes do.

    Each parent type has a `P4Block` that makes every child's vote. A vote's degree is the sum of its cosines with all
    votes for that parent, and the couplings are a softmax of the degrees over the children. The released code divides
    by one vote's squared length in place of the cosine's two lengths; this follows the paper.

    Maps `[batch, in_capsules, in_dim, 4, H, W]` to `[batch, out_capsules, out_dim, 4, H', W']`.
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
    ) -> None:
        super().__init__()
        check_positive("DegreeConv2d", in_capsules=in_capsules, out_capsules=out_capsules)
        self.in_capsules, self.in_dim = in_capsules, in_dim
        self.blocks = nn.ModuleList(P4Block(in_dim, out_dim, kernel_size, stride, padding) for _ in range(out_capsules))

    def forward(self, capsules: Tensor) -> Tensor:
        votes, couplings = self._route(capsules)
        return squash_p4((couplings * votes).sum(1).movedim((2, 3, 4, 5), (4, 5, 3, 2))).to(capsules.dtype)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, 4, H', W']`, which sum to one over the children."""
        return self._route(capsules)[1].squeeze(6).movedim(5, 3).to(capsules.dtype)

    def _route(self, capsules: Tensor) -> tuple[Tensor, Tensor]:
        """The votes `[batch, children, parents, H', W', 4, dim]` and their couplings, with a last axis of 1."""
        sizes = {"capsules": self.in_capsules, "dim": self.in_dim, "turns": TURNS}
        check_shape("DegreeConv2d", capsules, batch=None, **sizes, H=None, W=None)
        children = from_scalars(to_scalars(capsules.flatten(0, 1)), TURNS)  # laid out once, for all blocks
        votes = torch.stack([block(children).permute(0, 3, 4, 2, 1) for block in self.blocks], dim=1)
        votes = widened(votes).unflatten(0, capsules.shape[:2])
        directions = votes * votes.square().sum(6, keepdim=True).clamp(min=_MIN_SQUARED_LENGTH).rsqrt()
        return votes, (directions * directions.sum(1, keepdim=True)).sum(6, keepdim=True).softmax(1)


def squash_p4(capsules: Tensor) -> Tensor:
    """`ops.squash` of `[batch, capsules, dim, 4, H, W]`."""
    return ops.squash(capsules.flatten(4)).unflatten(4, capsules.shape[4:])
