"""The iteration-free routing layers of MixCaps."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs
from capsnets.nn.routed import check_children, check_several_parents
from capsnets.ops.checks import Size, as_pair, check_positive, check_shape


class MixLayer(Layer):
    """The weights and the norm that `MixLinear` and `MixConv2d` share.

    The output is `GroupNorm(r^T L)` for the couplings `r = softmax(x W)`, so the children's poses reach it only
    through the couplings. The norm has two groups of parents, or one if their number is odd.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        grid: tuple[int, ...] = (),
        taps: int = 1,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.blueprint = nn.Parameter(torch.empty(math.prod(grid) * in_dim, out_capsules, device=device, dtype=dtype))
        self.links = nn.Parameter(
            torch.empty(taps * in_capsules, math.prod(grid) * out_dim, device=device, dtype=dtype)
        )
        self.norm = nn.GroupNorm(2 if out_capsules % 2 == 0 else 1, out_capsules, device=device, dtype=dtype)
        check_several_parents(name, out_capsules)
        if out_capsules * self.links.shape[1] == self.norm.num_groups:
            raise ValueError(f"{name} would normalize single numbers to a constant. Give it an out_dim of at least 2.")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.blueprint)
        nn.init.xavier_uniform_(self.links)
        super().reset_parameters()

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        children, features = self.links.shape
        weights = children * self.out_capsules * (len(self.blueprint) + features)
        return Macs(weights, elementwise=2 * math.prod(output_shape[1:]))

    def extra_repr(self) -> str:
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"


class MixLinear(MixLayer):
    """Routes without iterations or votes. It is the paper's SystemX and SystemY.

    The output is `GroupNorm(r^T L)` for the couplings `r = softmax(x W)`, so the children's poses reach it only through
    the couplings.

    Paper: MixCaps: Capsules With Iteration Free Routing (Rezwan et al.). Its networks build on those of Tsai et al.
    (2020), https://arxiv.org/abs/2002.04764

    Args:
        in_capsules: The number of children.
        in_dim: The size of an input pose.
        out_capsules: The number of parents, which must be at least 2.
        out_dim: The size of an output pose.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`, or a map whose positions together hold `in_capsules`.
        - Output: `[batch, out_capsules, out_dim]`.

    Attributes:
        blueprint: The paper's `W`, `[in_dim, out_capsules]`.
        links: The paper's `L`, `[in_capsules, out_dim]`.

    Example:
        >>> layer = nn.MixLinear(6, 4, 8, 2)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 8, 2])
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
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, device=device, dtype=dtype)

    def forward(self, capsules: Tensor) -> Tensor:
        check_children("MixLinear", capsules, self.in_capsules, self.in_dim)
        return self.norm(ops.mix_linear(capsules, self.blueprint, self.links))

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, in_capsules, out_capsules]`."""
        check_children("MixLinear", capsules, self.in_capsules, self.in_dim)
        return ops.mix_couplings(capsules, self.blueprint)


class MixConv2d(MixLayer):
    """Routes a map as `MixLinear` routes a set. It is the paper's SingleMatrix.

    A child is one tap of one input type, and its pose holds that tap's values at every output position. So, despite its
    name, this layer is neither local nor translation-equivariant, and it takes maps of one size only.

    Paper: MixCaps: Capsules With Iteration Free Routing (Rezwan et al.). Its networks build on those of Tsai et al.
    (2020), https://arxiv.org/abs/2002.04764

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        input_size: The size `(H, W)` of the maps that the layer takes.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        blueprint: The paper's `W`, `[H' * W' * in_dim, out_capsules]`.
        links: The paper's `L`, `[taps * in_capsules, H' * W' * out_dim]`.

    Example:
        >>> layer = nn.MixConv2d(6, 4, 8, 2, kernel_size=3, stride=2, input_size=(5, 7))
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 2, 3])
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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        windows = ops.Windows(as_pair("MixConv2d", "input_size", input_size), kernel_size, stride)
        super().__init__(
            in_capsules, in_dim, out_capsules, out_dim, windows.grid, windows.taps, device=device, dtype=dtype
        )
        self.input_size = windows.size
        self.output_size = windows.grid
        self.kernel_size = windows.kernel_size
        self.stride = windows.stride

    def forward(self, capsules: Tensor) -> Tensor:
        height, width = self.input_size
        check_shape("MixConv2d", capsules, batch=None, capsules=self.in_capsules, dim=self.in_dim, H=height, W=width)
        blueprint = self.blueprint.unflatten(0, (*self.output_size, self.in_dim))
        parents = self.norm(ops.mix_conv2d(capsules, blueprint, self.links, self.kernel_size, self.stride))
        return parents.unflatten(2, (*self.output_size, self.out_dim)).movedim(4, 2)

    def couplings(self, capsules: Tensor) -> Tensor:
        """`[batch, taps * in_capsules, out_capsules, H', W']`. They are the same at all positions."""
        height, width = self.input_size
        check_shape("MixConv2d", capsules, batch=None, capsules=self.in_capsules, dim=self.in_dim, H=height, W=width)
        windows = ops.Windows(self.input_size, self.kernel_size, self.stride)
        children = windows.join(windows.split(capsules)).movedim(2, 4).flatten(2)
        return ops.mix_couplings(children, self.blueprint)[..., None, None].expand(-1, -1, -1, *self.output_size)

    def extra_repr(self) -> str:
        window = f"kernel_size={self.kernel_size}, stride={self.stride}"
        return f"{super().extra_repr()}, {window}, input_size={self.input_size}"
