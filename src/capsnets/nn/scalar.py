"""The ordinary convolution that starts a capsule network."""

import math

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.fused import FusedConv2d
from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_positive
from capsnets.ops.pt.frozen import FrozenPT


class ScalarConv2d(Layer):
    """A bias-free `torch.nn.Conv2d` on capsules of size 1, which runs on the kernels of the PT layers.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the window, as one number or as `(height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_channels, 1, H, W]`.
        - Output: `[batch, out_channels, 1, H', W']`.

    Attributes:
        weight: The filters, `[out_channels, in_channels, *kernel_size]`.

    Example:
        >>> layer = nn.ScalarConv2d(6, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 1, 5, 7)).shape
        torch.Size([3, 2, 1, 3, 5])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive("ScalarConv2d", in_channels=in_channels, out_channels=out_channels)
        self.stride = as_pair("ScalarConv2d", "stride", stride)
        self.padding = as_pair("ScalarConv2d", "padding", padding, minimum=0)
        kernel = as_pair("ScalarConv2d", "kernel_size", kernel_size)
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, *kernel, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("ScalarConv2d", capsules, self.weight.shape[1], 1)
        return ops.tune(capsules, self.weight.unsqueeze(0), self.stride, self.padding)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs(math.prod(output_shape[1:]) * math.prod(self.weight.shape[1:]))

    def weight_matrices(self) -> dict[str, MatrixKind]:
        return {"weight": "matrix"}

    def fuse(self) -> nn.Module:
        return FusedConv2d(FrozenPT(None, self.weight.detach().unsqueeze(0), self.stride, self.padding, (1, 1)))

    def extra_repr(self) -> str:
        out_channels, in_channels, *kernel = self.weight.shape
        return (
            f"{in_channels}, {out_channels}, kernel_size={tuple(kernel)}, stride={self.stride}, padding={self.padding}"
        )
