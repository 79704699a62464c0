"""The ordinary convolution that starts a capsule network."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_positive


class ScalarConv2d(nn.Module):
    """A bias-free `torch.nn.Conv2d` on capsules of size 1, which runs on the tuned path.

    Maps `[batch, in_channels, 1, H, W]` to `[batch, out_channels, 1, H', W']`.

    Attributes:
        weight: `[out_channels, in_channels, *kernel_size]`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, stride: Size = 1, padding: Size = 0
    ) -> None:
        super().__init__()
        check_positive("ScalarConv2d", in_channels=in_channels, out_channels=out_channels)
        self.stride = as_pair("ScalarConv2d", "stride", stride)
        self.padding = as_pair("ScalarConv2d", "padding", padding, minimum=0)
        kernel = as_pair("ScalarConv2d", "kernel_size", kernel_size)
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, *kernel))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("ScalarConv2d", capsules, self.weight.shape[1], 1)
        return ops.tune(capsules, self.weight.unsqueeze(0), self.stride, self.padding)

    def extra_repr(self) -> str:
        out_channels, in_channels, *kernel = self.weight.shape
        return (
            f"{in_channels}, {out_channels}, kernel_size={tuple(kernel)}, stride={self.stride}, padding={self.padding}"
        )
