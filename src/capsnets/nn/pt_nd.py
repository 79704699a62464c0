"""PT layers and their norm for signals and volumes. They reshape, and run the code of the 2D ones."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets import ops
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
        name, count = type(self).__name__, len(self.axes)
        kernel = as_sizes(name, "kernel_size", kernel_size, count)
        taps = (1,), (math.prod(kernel),)
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, *taps, bias, tune_first, init, device, dtype)
        self.kernel_size, self.padding = kernel, as_sizes(name, "padding", padding, count, minimum=0)
        self.stride, self.dilation = (
            as_sizes(name, "stride", stride, count),
            as_sizes(name, "dilation", dilation, count),
        )

    def _check(self, capsules: Tensor) -> None:
        sizes = {"batch": None, "capsules": self.in_capsules, "dim": self.in_dim} | dict.fromkeys(self.axes)
        check_shape(type(self).__name__, capsules, **sizes)

    def _on_planes(self, planes: Tensor, prediction: Tensor, tuning: Tensor, prediction_bias: Tensor | None) -> Tensor:
        """The last two axes of the window, which are the first and 1 for a signal."""
        stride, padding, dilation = (
            (unit, *sizes)[-2:] for unit, sizes in ((1, self.stride), (0, self.padding), (1, self.dilation))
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

    def extra_repr(self) -> str:
        window = ", ".join(f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", "padding", "dilation"))
        return f"{super().extra_repr()}, {window}"


class PTConv1d(_PTConvNd):
    """`PTConv2d` for signals: `[batch, in_capsules, in_dim, L]` -> `[batch, out_capsules, out_dim, L']`.

    It predicts at each position alone.
    """

    axes = "L"

    def forward(self, capsules: Tensor) -> Tensor:
        self._check(capsules)
        return self._on_planes(capsules.unsqueeze(3), *self.weights[:3]).squeeze(3)


class PTConv3d(_PTConvNd):
    """`PTConv2d` for volumes: `[batch, in_capsules, in_dim, D, H, W]` -> `[batch, out_capsules, out_dim, D', H', W']`.

    It predicts at each position alone. Each output slice is a 2D layer on its window's slices, taken as more types.
    """

    axes = "DHW"

    def forward(self, capsules: Tensor) -> Tensor:
        self._check(capsules)
        taps, stride, padding, dilation = (
            own[0] for own in (self.kernel_size, self.stride, self.padding, self.dilation)
        )
        span = capsules.shape[3] + 2 * padding - dilation * (taps - 1)
        if span < 1:
            depth = capsules.shape[3]
            raise ValueError(f"A depth of {depth} is too small for this PTConv3d. {depth + 1 - span} would work.")
        stored, (prediction, tuning, bias, _) = capsules.permute(0, 3, 4, 5, 2, 1), self.weights
        if not self.tune_first:
            if bias is not None:  # before the padding, which must stay zero
                stored, matrices = absorb_bias(stored, prediction.squeeze(3), bias)
                prediction, bias = matrices.unsqueeze(3), None
            prediction = prediction.repeat(taps, 1, 1, 1)
        stored = F.pad(stored, (0, 0) * 4 + (padding, padding)) if padding else stored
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
    """`CapsuleBatchNorm` for `[batch, capsules, dim, L]`."""

    axes = "L"


class CapsuleBatchNorm3d(_CapsuleBatchNormNd):
    """`CapsuleBatchNorm` for `[batch, capsules, dim, D, H, W]`."""

    axes = "DHW"
