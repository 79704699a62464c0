"""A norm and the PT layer after it, run as one."""

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.layer import Layer, Macs, count_child_macs
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.nn.pt import PTConv2d
from capsnets.ops._compat import has_hooks


class PreActivated(Layer):
    """Computes `conv(norm(capsules))`, with less memory than the two layers take apart.

    In the usual case, which is a ReLU and then a bias-free layer that predicts first and per pixel, the kernels never
    store the activated capsules. A hook on either child makes the two run apart.

    It is used in PT-CapsNet (Pan and Velipasalar, 2021):
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        norm: The norm, with its activation.
        conv: The PT layer that follows it.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Example:
        >>> layer = nn.PreActivated(nn.CapsuleBatchNorm(6, activation="relu"), nn.PTConv2d(6, 4, 8, 2, 3))
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 3, 5])
    """

    def __init__(self, norm: CapsuleBatchNorm, conv: PTConv2d) -> None:
        super().__init__()
        self.norm = norm
        self.conv = conv

    def forward(self, capsules: Tensor) -> Tensor:
        norm = self.norm
        conv = self.conv
        if not self._can_run_as_one():
            return conv(norm(capsules))
        tensors, options = norm.start_call()
        return ops.preactivated_pt_conv2d(
            capsules,
            *tensors,
            *conv.weights[:2],
            **options,
            stride=conv.stride,
            padding=conv.padding,
            dilation=conv.dilation,
        )

    def _can_run_as_one(self) -> bool:
        norm = self.norm
        conv = self.conv
        return (
            type(norm) is CapsuleBatchNorm
            and type(conv) is PTConv2d
            and not (has_hooks(norm) or has_hooks(conv))
            and norm.activation == "relu"
            and norm.is_plain
            and conv.is_plain
        )

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        norm = count_child_macs(self.norm, input_shape, input_shape)
        conv = count_child_macs(self.conv, input_shape, output_shape)
        return Macs(conv.weights, norm.elementwise + conv.elementwise)

    def fuse(self) -> nn.Module:
        """The two children in a row, so that the norm can be fused into the convolution on either side of it."""
        return nn.Sequential(self.norm, self.conv)
