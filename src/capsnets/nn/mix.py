"""The iteration-free routing layers of MixCaps."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.routed import check_children, check_several_parents
from capsnets.ops.checks import Size, as_pair, check_positive, check_shape


class MixLayer(nn.Module):
    """The weights and the norm that `MixLinear` and `MixConv2d` share.

    The output is `GroupNorm(r^T L)` for the couplings `r = softmax(x W)`, so the children's poses reach it only
    through the couplings. The norm has two groups of parents, or one if their number is odd.
    """

    def __init__(
        self, in_capsules: int, in_dim: int, out_capsules: int, out_dim: int, grid: tuple[int, ...] = (), taps: int = 1
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        self.in_capsules, self.in_dim, self.out_capsules, self.out_dim = in_capsules, in_dim, out_capsules, out_dim
        self.blueprint = nn.Parameter(torch.empty(math.prod(grid) * in_dim, out_capsules))
        self.links = nn.Parameter(torch.empty(taps * in_capsules, math.prod(grid) * out_dim))
        self.norm = nn.GroupNorm(math.gcd(out_capsules, 2), out_capsules)
        check_several_parents(name, out_capsules)
        if out_capsules * self.links.shape[1] == self.norm.num_groups:
            raise ValueError(f"{name} would normalize single numbers to a constant. Give it an out_dim of at least 2.")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.blueprint)
        nn.init.xavier_uniform_(self.links)

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"


class MixLinear(MixLayer):
    """The paper's SystemX and SystemY: `[batch, in_capsules, in_dim]` -> `[batch, out_capsules, out_dim]`.

    It also takes a map whose positions together hold `in_capsules`.

    Attributes:
        blueprint: `W`, `[in_dim, out_capsules]`.
        links: `L`, `[in_capsules, out_dim]`.
    """

    def __init__(self, in_capsules: int, in_dim: int, out_capsules: int, out_dim: int) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim)

    def forward(self, capsules: Tensor) -> Tensor:
        check_children("MixLinear", capsules, self.in_capsules, self.in_dim)
        return self.norm(ops.mix_linear(capsules, self.blueprint, self.links))

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules]`."""
        check_children("MixLinear", capsules, self.in_capsules, self.in_dim)
        return ops.mix_couplings(capsules, self.blueprint)


class MixConv2d(MixLayer):
    """The paper's SingleMatrix: `[batch, in_capsules, in_dim, H, W]` -> `[batch, out_capsules, out_dim, H', W']`.

    A child is one tap of one input type, and its pose is that tap's at every output position. So, despite its
    name, this layer is neither local nor translation-equivariant, and is built for one `input_size` `(H, W)`.

    Attributes:
        blueprint: `W`, `[H' * W' * in_dim, out_capsules]`.
        links: `L`, `[taps * in_capsules, H' * W' * out_dim]`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        *,
        input_size: Size,
    ) -> None:
        windows = ops.Windows(as_pair("MixConv2d", "input_size", input_size), kernel_size, stride)
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, windows.grid, windows.taps)
        self.input_size, self.output_size = windows.size, windows.grid
        self.kernel_size, self.stride = windows.kernel_size, windows.stride

    def forward(self, capsules: Tensor) -> Tensor:
        height, width = self.input_size
        check_shape("MixConv2d", capsules, batch=None, capsules=self.in_capsules, dim=self.in_dim, H=height, W=width)
        blueprint = self.blueprint.unflatten(0, (*self.output_size, self.in_dim))
        parents = self.norm(ops.mix_conv2d(capsules, blueprint, self.links, self.kernel_size, self.stride))
        return parents.unflatten(2, (*self.output_size, self.out_dim)).movedim(4, 2)

    def extra_repr(self) -> str:
        window = f"kernel_size={self.kernel_size}, stride={self.stride}"
        return f"{super().extra_repr()}, {window}, input_size={self.input_size}"
