"""PT layers and their norm for signals and volumes. They reshape, and run the code of the 2D ones."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets import ops
from capsnets.nn.layer import Macs
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.nn.pt import Init, PTLayer
from capsnets.ops.checks import as_sizes, check_shape
from capsnets.ops.pt.functional import absorb_bias

Sizes = int | Sequence[int]


class _PTConvNd(PTLayer):
    axes: ClassVar[str]

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        bias: bool = False,
        *,
        tune_first: bool = False,
        init: Init = "unit",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        name = type(self).__name__
        count = len(self.axes)
        kernel = as_sizes(name, "kernel_size", kernel_size, count)
        taps = (1,), (math.prod(kernel),)
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, *taps, bias, tune_first, init, device, dtype)
        self.kernel_size = kernel
        self.padding = as_sizes(name, "padding", padding, count, minimum=0)
        self.stride = as_sizes(name, "stride", stride, count)
        self.dilation = as_sizes(name, "dilation", dilation, count)

    def _check(self, capsules: Tensor) -> None:
        sizes = {"batch": None, "capsules": self.in_capsules, "dim": self.in_dim} | dict.fromkeys(self.axes)
        check_shape(type(self).__name__, capsules, **sizes)

    def _on_planes(self, planes: Tensor, prediction: Tensor, tuning: Tensor, prediction_bias: Tensor | None) -> Tensor:
        """Run the 2D layer with the last two axes of the window. A signal is a plane with a height of 1."""
        stride, padding, dilation = (
            (default, *sizes)[-2:] for default, sizes in ((1, self.stride), (0, self.padding), (1, self.dilation))
        )
        return ops.pt_conv2d(
            planes,
            prediction.unsqueeze(4),
            tuning.unflatten(3, (1, *self.kernel_size)[-2:]),
            prediction_bias,
            self.tuning_bias,
            stride=(stride[0], stride[1]),
            padding=(padding[0], padding[1]),
            dilation=(dilation[0], dilation[1]),
            tune_first=self.tune_first,
        )

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        outputs = math.prod(output_shape[3:])
        return self._count_stages(outputs if self.tune_first else math.prod(input_shape[3:]), outputs)

    def extra_repr(self) -> str:
        window = ", ".join(f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", "padding", "dilation"))
        return f"{super().extra_repr()}, {window}"


class PTConv1d(_PTConvNd):
    """The form of `PTConv2d` for signals. It predicts at each position alone.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The length of the tuning window.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        dilation: The spacing of the window's taps.
        bias: Whether both stages add a bias.
        tune_first: Whether to mix the types at the input's pose size, and then predict once for each output type.
        init: How the first weights are drawn. "unit" keeps the signal's variance, and "identity" starts the
            layer near a copy of its input. "paper" is uniform within `1 / sqrt(fan_in)`, and "fan_in" and
            "fan_out" are He's normal.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, L]`.
        - Output: `[batch, out_capsules, out_dim, L']`.

    Example:
        >>> layer = nn.PTConv1d(6, 4, 8, 2, kernel_size=3)
        >>> layer(torch.randn(3, 6, 4, 5)).shape
        torch.Size([3, 8, 2, 3])
    """

    axes = "L"

    def forward(self, capsules: Tensor) -> Tensor:
        self._check(capsules)
        return self._on_planes(capsules.unsqueeze(3), *self.weights[:3]).squeeze(3)


class PTConv3d(_PTConvNd):
    """The form of `PTConv2d` for volumes. It predicts at each position alone.

    Each output slice is computed by the 2D layer, which takes the slices in its window as more capsule types.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the tuning window, as one number or as `(depth, height, width)`.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        dilation: The spacing of the window's taps.
        bias: Whether both stages add a bias.
        tune_first: Whether to mix the types at the input's pose size, and then predict once for each output type.
        init: How the first weights are drawn. "unit" keeps the signal's variance, and "identity" starts the
            layer near a copy of its input. "paper" is uniform within `1 / sqrt(fan_in)`, and "fan_in" and
            "fan_out" are He's normal.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, D, H, W]`.
        - Output: `[batch, out_capsules, out_dim, D', H', W']`.

    Example:
        >>> layer = nn.PTConv3d(6, 4, 8, 2, kernel_size=2, padding=1, bias=True)
        >>> layer(torch.randn(3, 6, 4, 5, 7, 2)).shape
        torch.Size([3, 8, 2, 6, 8, 3])
    """

    axes = "DHW"

    def forward(self, capsules: Tensor) -> Tensor:
        self._check(capsules)
        taps, stride, padding, dilation = (
            sizes[0] for sizes in (self.kernel_size, self.stride, self.padding, self.dilation)
        )
        span = capsules.shape[3] + 2 * padding - dilation * (taps - 1)
        if span < 1:
            depth = capsules.shape[3]
            raise ValueError(f"A depth of {depth} is too small for this PTConv3d. {depth + 1 - span} would work.")
        stored = capsules.permute(0, 3, 4, 5, 2, 1)
        (prediction, tuning, bias, _) = self.weights
        if not self.tune_first:
            if bias is not None:  # it is added before the padding, which must stay zero
                stored, matrices = absorb_bias(stored, prediction.squeeze(3), bias)
                prediction = matrices.unsqueeze(3)
                bias = None
            prediction = prediction.repeat(taps, 1, 1, 1)
        stored = F.pad(stored, (0, 0, 0, 0, 0, 0, 0, 0, padding, padding)) if padding else stored
        windows = torch.cat([stored[:, tap * dilation : tap * dilation + span : stride] for tap in range(taps)], dim=5)
        by_slice = tuning.unflatten(3, (taps, -1)).transpose(2, 3).flatten(2, 3)
        slices = self._on_planes(windows.flatten(0, 1).permute(0, 4, 3, 1, 2), prediction, by_slice, bias)
        return slices.unflatten(0, windows.shape[:2]).movedim(1, 3)


class _CapsuleBatchNormNd(CapsuleBatchNorm):
    axes: ClassVar[str]

    def forward(self, capsules: Tensor, shortcut: Tensor | None = None) -> Tensor:
        sizes = {"batch": None, "capsules": self.capsules, "dim": None} | dict.fromkeys(self.axes)
        check_shape(type(self).__name__, capsules, **sizes)
        if shortcut is not None:
            check_shape("The shortcut", shortcut, **dict(zip(sizes, capsules.shape, strict=True)))
            shortcut = shortcut.flatten(3).unsqueeze(3)
        return super().forward(capsules.flatten(3).unsqueeze(3), shortcut).reshape(capsules.shape)


class CapsuleBatchNorm1d(_CapsuleBatchNormNd):
    """Normalizes capsules along a signal, as `CapsuleBatchNorm` does those of a map.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        capsules: The number of capsule types.
        eps: This is added to the variance before its square root is taken.
        momentum: The momentum of the running statistics, from 0 to 1, or `None` for their plain mean.
        activation: `None`, "relu", "leaky_relu" (with a slope of 0.1), "silu" (also called "swish"), "hardswish" or
            "squash".
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, capsules, dim, L]`, and optionally a shortcut of the same shape.
        - Output: the same as the input.

    Example:
        >>> layer = nn.CapsuleBatchNorm1d(6)
        >>> layer(torch.randn(3, 6, 4, 5)).shape
        torch.Size([3, 6, 4, 5])
    """

    axes = "L"


class CapsuleBatchNorm3d(_CapsuleBatchNormNd):
    """Normalizes capsules in a volume, as `CapsuleBatchNorm` does those of a map.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        capsules: The number of capsule types.
        eps: This is added to the variance before its square root is taken.
        momentum: The momentum of the running statistics, from 0 to 1, or `None` for their plain mean.
        activation: `None`, "relu", "leaky_relu" (with a slope of 0.1), "silu" (also called "swish"), "hardswish" or
            "squash".
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, capsules, dim, D, H, W]`, and optionally a shortcut of the same shape.
        - Output: the same as the input.

    Example:
        >>> layer = nn.CapsuleBatchNorm3d(6)
        >>> layer(torch.randn(3, 6, 4, 5, 7, 2)).shape
        torch.Size([3, 6, 4, 5, 7, 2])
    """

    axes = "DHW"
