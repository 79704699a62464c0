"""Attention routing, of AR-CapsNet (Choi, Seo, Im and Kang, 2019)."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_positive
from capsnets.ops.layout import to_storage_order
from capsnets.ops.products import einsum


class CapsuleTanh(Layer):
    """An activation that mixes the components of each pose: `tanh(s_j Q_j + q_j + shortcut_j)`.

    Paper: Attention Routing Between Capsules (Choi et al., 2019), https://arxiv.org/abs/1907.01750

    Args:
        capsules: The number of capsule types.
        dim: The size of a pose.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, capsules, dim, H, W]`, and optionally a shortcut of the same shape.
        - Output: the same as the input.

    Attributes:
        weight: The matrices `Q`, `[capsules, dim, dim]`.
        bias: The vectors `q`, `[capsules, dim]`.

    Example:
        >>> layer = nn.CapsuleTanh(6, 4)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4, 5, 7])
    """

    def __init__(
        self, capsules: int, dim: int, *, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        check_positive("CapsuleTanh", capsules=capsules, dim=dim)
        self.weight = nn.Parameter(torch.empty(capsules, dim, dim, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(capsules, dim, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        dim = self.bias.shape[1]
        _xavier_uniform(self.weight, dim, dim)
        nn.init.zeros_(self.bias)

    def forward(self, capsules: Tensor, shortcut: Tensor | None = None) -> Tensor:
        check_capsule_map("CapsuleTanh", capsules, *self.bias.shape)
        sums = einsum("bcnhw,cnm->bcmhw", capsules, self.weight)
        sums = sums + self.bias[..., None, None].to(sums.dtype)
        return (sums if shortcut is None else sums + shortcut).tanh()

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(math.prod(output_shape[3:]) * self.weight.numel())

    def extra_repr(self) -> str:
        capsules, dim = self.bias.shape
        return f"{capsules}x{dim}"


class AttentionConv2d(Layer):
    """Routes in one pass: each child type votes through its own convolution, and each parent attends to the types.

    The softmax is over the children, not over the parents as in most routers. A kernel of the map's size makes the
    paper's class layer.

    Paper: Attention Routing Between Capsules (Choi et al., 2019), https://arxiv.org/abs/1907.01750

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        dropout: The probability with which each input value is zeroed in training.
        residual: Whether to add the input just before the tanh. The layer must then keep its input's shape.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        weight: The filters, `[in_capsules, out_capsules * out_dim, in_dim, taps]`, with the window's taps row by row.
        bias: The votes' bias, `[in_capsules, out_capsules, out_dim]`.
        attention: The paper's `T`, `[out_capsules, in_capsules, in_capsules, out_dim]`. Its first axes are the parent,
            the attended type and the voting type.

    Example:
        >>> layer = nn.AttentionConv2d(6, 4, 8, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 3, 5])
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        name = "AttentionConv2d"
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise ValueError(f"{name} takes a dropout of at least 0 and below 1, but got {dropout!r}.")
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.residual = residual
        self.kernel_size = as_pair(name, "kernel_size", kernel_size)
        self.stride = as_pair(name, "stride", stride)
        self.padding = as_pair(name, "padding", padding, minimum=0)
        taps = math.prod(self.kernel_size)
        keeps_size = self.stride == (1, 1) and self.kernel_size == tuple(2 * side + 1 for side in self.padding)
        if residual and not (keeps_size and (in_capsules, in_dim) == (out_capsules, out_dim)):
            raise ValueError(f"A residual {name} must keep the capsules, their dim and the size of the map.")
        self.weight = nn.Parameter(
            torch.empty(in_capsules, out_capsules * out_dim, in_dim, taps, device=device, dtype=dtype)
        )
        self.bias = nn.Parameter(torch.empty(in_capsules, out_capsules, out_dim, device=device, dtype=dtype))
        self.attention = nn.Parameter(
            torch.empty(out_capsules, in_capsules, in_capsules, out_dim, device=device, dtype=dtype)
        )
        self._reset_weights()
        self.dropout = nn.Dropout(dropout)
        self.activation = CapsuleTanh(out_capsules, out_dim, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        self._reset_weights()
        super().reset_parameters()

    def _reset_weights(self) -> None:
        """Draw the weights that belong to this layer and not to its activation."""
        taps = math.prod(self.kernel_size)
        _xavier_uniform(self.weight, self.in_dim * taps, self.out_capsules * self.out_dim * taps)
        nn.init.zeros_(self.bias)
        _xavier_uniform(self.attention, self.in_capsules * self.out_dim, self.in_capsules * self.out_dim)

    def forward(self, capsules: Tensor) -> Tensor:
        votes, couplings = self._route(capsules)
        sums = (couplings.unsqueeze(5) * votes).sum(3).movedim((1, 2), (3, 4))
        return self.activation(sums, capsules if self.residual else None)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, H', W']`, which sum to one over the children."""
        return self._route(capsules)[1].movedim((1, 2), (3, 4))

    def dense_votes(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules, out_dim, H', W']`. In training mode, each call draws its own dropout."""
        votes, _ = self._route(capsules)
        return votes.movedim((1, 2), (4, 5))

    def _route(self, capsules: Tensor) -> tuple[Tensor, Tensor]:
        """The votes `[batch, H', W', children, parents, dim]` and their couplings."""
        check_capsule_map("AttentionConv2d", capsules, self.in_capsules, self.in_dim)
        # With types and components swapped, tuning is a convolution for each type.
        swapped = self.dropout(capsules).transpose(1, 2)
        weight = self.weight.unflatten(3, self.kernel_size)
        votes = to_storage_order(ops.tune(swapped, weight, self.stride, self.padding)).unflatten(4, self.bias.shape[1:])
        votes = votes + self.bias.to(votes.dtype)
        return votes, einsum("bhwije,jmie->bhwmj", votes, self.attention).softmax(3).to(votes.dtype)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        weights = sum(weight.numel() for name, weight in self.named_parameters() if not name.endswith("bias"))
        return Macs(math.prod(output_shape[3:]) * weights)

    def weight_matrices(self) -> dict[str, MatrixKind]:
        return {"weight": "stack"}

    def extra_repr(self) -> str:
        sizes = f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"
        window = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return f"{sizes}, {window}, residual={self.residual}"


def _xavier_uniform(weight: Tensor, fan_in: int, fan_out: int) -> None:
    bound = math.sqrt(6 / (fan_in + fan_out))
    nn.init.uniform_(weight, -bound, bound)
