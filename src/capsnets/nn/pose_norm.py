"""Normalizing each pose by itself."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs
from capsnets.ops.checks import check_capsules, check_positive
from capsnets.ops.layer_norm.functional import check_groups


class PoseNorm(Layer):
    """Applies a layer norm to each pose, or to each of several equal parts of it.

    It is used in Capsules with Inverted Dot-Product Attention Routing (Tsai et al., 2020):
    https://arxiv.org/abs/2002.04764

    Args:
        dim: The size of a pose.
        groups: The number of parts. MixCaps uses one for matrix poses and two for vector poses.
        eps: This is added to the variance before its square root is taken.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.
        - Output: the same as the input.

    Attributes:
        weight: The scale, `[dim]`.
        bias: The shift, `[dim]`.

    Example:
        >>> layer = nn.PoseNorm(4)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 6, 4, 5, 7])
    """

    def __init__(
        self,
        dim: int,
        groups: int = 1,
        eps: float = 1e-05,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("PoseNorm", dim=dim, groups=groups)
        check_groups("PoseNorm", dim, groups)
        self.dim = dim
        self.groups = groups
        self.eps = eps
        self.weight = nn.Parameter(torch.empty(dim, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(dim, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsules("PoseNorm", capsules, dim=self.dim)
        return ops.pose_norm(capsules, self.weight, self.bias, self.groups, self.eps)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(elementwise=2 * math.prod(output_shape[1:]))

    def extra_repr(self) -> str:
        return f"{self.dim}, groups={self.groups}, eps={self.eps}"
