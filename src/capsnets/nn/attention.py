"""Attention routing, of AR-CapsNet (Choi, Seo, Im and Kang, 2019)."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_positive
from capsnets.ops.layout import to_storage_order
from capsnets.ops.products import einsum


class CapsuleTanh(nn.Module):
    """The paper's capsule activation, `tanh(s_j Q_j + q_j + shortcut_j)`.

    Takes and returns `[batch, capsules, dim, H, W]`.

    Attributes:
        weight: `Q`, `[capsules, dim, dim]`.
        bias: `q`, `[capsules, dim]`.
    """

    def __init__(self, capsules: int, dim: int) -> None:
        super().__init__()
        check_positive("CapsuleTanh", capsules=capsules, dim=dim)
        self.weight, self.bias = _glorot((capsules, dim, dim), dim, dim), nn.Parameter(torch.zeros(capsules, dim))

    def forward(self, capsules: Tensor, shortcut: Tensor | None = None) -> Tensor:
        check_capsule_map("CapsuleTanh", capsules, *self.bias.shape)
        sums = einsum("bcnhw,cnm->bcmhw", capsules, self.weight)
        sums = sums + self.bias[..., None, None].to(sums.dtype)
        return (sums if shortcut is None else sums + shortcut).tanh()


class AttentionConv2d(nn.Module):
    """Each child type votes through its own convolution, and each parent attends to the types, in one pass.

    The softmax is over the children, on purpose. Maps `[batch, in_capsules, in_dim, H, W]` to
    `[batch, out_capsules, out_dim, H', W']`. A kernel of the map's size makes the paper's class layer.

    Args:
        dropout: of single input values.
        residual: add the input just before the tanh.

    Attributes:
        weight: `[in_capsules, out_capsules * out_dim, in_dim, taps]`, with the window's taps row by row.
        bias: `[in_capsules, out_capsules, out_dim]`.
        attention: `T`, `[out_capsules, in_capsules, in_capsules, out_dim]`: parent, attended type, voting type.
    """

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
        dropout: float = 0.5,
        residual: bool = False,
    ) -> None:
        super().__init__()
        name = "AttentionConv2d"
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise ValueError(f"{name} takes a dropout of at least 0 and below 1, but got {dropout!r}.")
        self.in_capsules, self.in_dim, self.residual = in_capsules, in_dim, residual
        self.kernel_size, self.stride = as_pair(name, "kernel_size", kernel_size), as_pair(name, "stride", stride)
        self.padding, taps = as_pair(name, "padding", padding, minimum=0), math.prod(self.kernel_size)
        keeps_size = self.stride == (1, 1) and self.kernel_size == tuple(2 * side + 1 for side in self.padding)
        if residual and not (keeps_size and (in_capsules, in_dim) == (out_capsules, out_dim)):
            raise ValueError(f"A residual {name} must keep the capsules, their dim and the size of the map.")
        votes = out_capsules * out_dim
        self.weight = _glorot((in_capsules, votes, in_dim, taps), in_dim * taps, votes * taps)
        self.bias = nn.Parameter(torch.zeros(in_capsules, out_capsules, out_dim))
        shape = (out_capsules, in_capsules, in_capsules, out_dim)
        self.attention = _glorot(shape, in_capsules * out_dim, in_capsules * out_dim)
        self.dropout, self.activation = nn.Dropout(dropout), CapsuleTanh(out_capsules, out_dim)

    def forward(self, capsules: Tensor) -> Tensor:
        votes, couplings = self._route(capsules)
        sums = (couplings.unsqueeze(5) * votes).sum(3).movedim((1, 2), (3, 4))
        return self.activation(sums, capsules if self.residual else None)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, H', W']`, which sum to one over the children."""
        return self._route(capsules)[1].movedim((1, 2), (3, 4))

    def _route(self, capsules: Tensor) -> tuple[Tensor, Tensor]:
        """The votes `[batch, H', W', children, parents, dim]` and their couplings."""
        check_capsule_map("AttentionConv2d", capsules, self.in_capsules, self.in_dim)
        # With types and components swapped, tuning is a convolution for each type.
        swapped, weight = self.dropout(capsules).transpose(1, 2), self.weight.unflatten(3, self.kernel_size)
        votes = to_storage_order(ops.tune(swapped, weight, self.stride, self.padding)).unflatten(4, self.bias.shape[1:])
        votes = votes + self.bias.to(votes.dtype)
        return votes, einsum("bhwije,jmie->bhwmj", votes, self.attention).softmax(3).to(votes.dtype)


def _glorot(shape: tuple[int, ...], fan_in: int, fan_out: int) -> nn.Parameter:
    bound = math.sqrt(6 / (fan_in + fan_out))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
