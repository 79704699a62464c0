"""Normalizing each pose by itself."""

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import check_capsules, check_positive
from capsnets.ops.layer_norm.functional import check_groups


class PoseNorm(nn.Module):
    """A layer norm of each pose or, with more `groups`, of each of that many equal runs of it.

    Takes and returns `[batch, capsules, dim]` or `[batch, capsules, dim, H, W]`. MixCaps uses one group for
    matrix poses and two for vector poses.

    Attributes:
        weight: `[dim]`, like `bias`.
    """

    def __init__(self, dim: int, groups: int = 1, eps: float = 1e-5) -> None:
        super().__init__()
        check_positive("PoseNorm", dim=dim, groups=groups)
        check_groups("PoseNorm", dim, groups)
        self.dim, self.groups, self.eps = dim, groups, eps
        self.weight, self.bias = nn.Parameter(torch.empty(dim)), nn.Parameter(torch.empty(dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsules("PoseNorm", capsules, dim=self.dim)
        return ops.pose_norm(capsules, self.weight, self.bias, self.groups, self.eps)

    def extra_repr(self) -> str:
        return f"{self.dim}, groups={self.groups}, eps={self.eps}"
