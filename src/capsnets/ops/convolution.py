"""Torch's convolution, without the case in which it corrupts memory."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

_WIDEST_VECTOR = 16


def is_unsafe(weight: Tensor, stride: Sequence[int]) -> bool:
    """Whether this convolution's backward pass overruns a buffer in torch 2.11 to 2.14 (CPU, channels-last)."""
    return weight.shape[2:] == (1, 1) and tuple(stride) != (1, 1) and weight.shape[1] < _WIDEST_VECTOR


def conv2d(
    planes: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Tensor:
    """`F.conv2d` of `[batch, channels, H, W]`, without a bias."""
    if is_unsafe(weight, stride) and not any(padding):
        planes, stride = planes[..., :: stride[0], :: stride[1]], (1, 1)
    return F.conv2d(planes, weight, None, tuple(stride), tuple(padding), tuple(dilation), groups)
