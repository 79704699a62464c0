"""Prediction-tuning capsule layers (Pan and Velipasalar, ICCV 2021)."""

import math
from functools import partial
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_capsule_set, check_choice, check_positive

Init = Literal["unit", "paper", "fan_in", "fan_out"]


class PTLayer(nn.Module):
    """The weights that `PTLinear` and `PTConv2d` share.

    Prediction acts on `P` capsule types and tuning on `T` pose components: `in_capsules` and
    `out_dim`, or `out_capsules` and `in_dim` with `tune_first`. In `PTConv2d` both weights have
    one more axis, for their window's taps row by row: with two, `to(memory_format=channels_last)` would fail.

    Attributes:
        prediction_weight: `[P, in_dim, out_dim]`.
        tuning_weight: `[T, out_capsules, in_capsules]`.
        prediction_bias: `[P, out_dim]`, or `None`.
        tuning_bias: `[out_capsules, T]`, or `None`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        prediction_taps: tuple[int, ...],
        tuning_taps: tuple[int, ...],
        bias: bool,
        tune_first: bool,
        init: Init,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_positive(name, in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        check_choice(name, "init", init, get_args(Init))
        self.in_capsules, self.in_dim, self.out_capsules, self.out_dim = in_capsules, in_dim, out_capsules, out_dim
        self.tune_first, self.init = tune_first, init

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        types, components = (out_capsules, in_dim) if tune_first else (in_capsules, out_dim)
        self.prediction_weight = parameter(types, in_dim, out_dim, *prediction_taps)
        self.tuning_weight = parameter(components, out_capsules, in_capsules, *tuning_taps)
        self.prediction_bias = parameter(types, out_dim) if bias else None
        self.tuning_bias = parameter(out_capsules, components) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights.

        "unit" keeps the signal's variance; "paper" is uniform within `1 / sqrt(fan_in)`, which
        counts on a norm to follow; "fan_in" and "fan_out" are He's normal, as in its DeepLab and DenseNet.
        """
        for weight, bias, inputs in (
            (self.prediction_weight, self.prediction_bias, self.in_dim),
            (self.tuning_weight, self.tuning_bias, self.in_capsules),
        ):
            fan_in = inputs * math.prod(weight.shape[3:])
            if self.init in ("fan_in", "fan_out"):
                fan = fan_in if self.init == "fan_in" else weight.numel() / inputs
                nn.init.normal_(weight, std=math.sqrt(2 / fan))
            else:
                bound = math.sqrt((3 if self.init == "unit" else 1) / fan_in)
                nn.init.uniform_(weight, -bound, bound)
            if bias is not None:
                nn.init.uniform_(bias, -(fan_in**-0.5), fan_in**-0.5)

    @property
    def weights(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """In the order and the shapes that `ops.pt_conv2d` and `ops.pt_linear` take them."""
        return self.prediction_weight, self.tuning_weight, self.prediction_bias, self.tuning_bias

    def extra_repr(self) -> str:
        flags = ", bias=True" * (self.tuning_bias is not None) + ", tune_first=True" * self.tune_first
        return f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}{flags}"


class PTLinear(PTLayer):
    """FC-PT-Caps: `h_i = x_i M_i`, then `y_j = sum_i v_ij * h_i` (equations 3 and 4).

    Maps `[batch, in_capsules, in_dim]` to `[batch, out_capsules, out_dim]`.

    Args:
        bias: give both stages a bias.
        tune_first: mix the types at the input's pose size, then predict once per output type.
        init: see `reset_parameters`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        bias: bool = False,
        *,
        tune_first: bool = False,
        init: Init = "unit",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, (), (), bias, tune_first, init, device, dtype)

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_set("PTLinear", capsules, self.in_capsules, self.in_dim)
        return ops.pt_linear(capsules, *self.weights, tune_first=self.tune_first)


class PTConv2d(PTLayer):
    """LC-PT-Caps: a window of pose matrices per type, then a window of vector weights (equations 12 and 13).

    Maps `[batch, in_capsules, in_dim, H, W]` to `[batch, out_capsules, out_dim, H', W']`, where
    each stage sizes its output as `torch.nn.Conv2d` does.

    Args:
        kernel_size: the tuning window, the paper's K2. `stride`, `padding` and `dilation` belong to it.
        bias: give both stages a bias.
        prediction_kernel_size: the prediction window, the paper's K1.
        prediction_padding: by default `(K1 - 1) // 2`, so that an odd window keeps the map's size.
        tune_first: mix the types at the input's pose size, then predict once per output type.
        init: see `reset_parameters`.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        kernel_size: Size = 1,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        bias: bool = False,
        *,
        prediction_kernel_size: Size = 1,
        prediction_stride: Size = 1,
        prediction_padding: Size | None = None,
        tune_first: bool = False,
        init: Init = "unit",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        pair = partial(as_pair, "PTConv2d")
        first, second = pair("prediction_kernel_size", prediction_kernel_size), pair("kernel_size", kernel_size)
        taps = (math.prod(first),), (math.prod(second),)
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, *taps, bias, tune_first, init, device, dtype)
        if prediction_padding is None:
            prediction_padding = ((first[0] - 1) // 2, (first[1] - 1) // 2)
        self.prediction_kernel_size, self.kernel_size = first, second
        self.stride, self.dilation = pair("stride", stride), pair("dilation", dilation)
        self.padding = pair("padding", padding, minimum=0)
        self.prediction_stride = pair("prediction_stride", prediction_stride)
        self.prediction_padding = pair("prediction_padding", prediction_padding, minimum=0)

    @property
    def weights(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        prediction = self.prediction_weight.unflatten(3, self.prediction_kernel_size)
        return prediction, self.tuning_weight.unflatten(3, self.kernel_size), self.prediction_bias, self.tuning_bias

    @property
    def is_plain(self) -> bool:
        """Whether it is the usual layer: bias-free, and predicting first and per pixel."""
        window = (self.prediction_kernel_size, self.prediction_stride, self.prediction_padding)
        return not self.tune_first and self.tuning_bias is None and window == ((1, 1), (1, 1), (0, 0))

    def forward(self, capsules: Tensor) -> Tensor:
        check_capsule_map("PTConv2d", capsules, self.in_capsules, self.in_dim)
        return ops.pt_conv2d(
            capsules,
            *self.weights,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            prediction_stride=self.prediction_stride,
            prediction_padding=self.prediction_padding,
            tune_first=self.tune_first,
        )

    def extra_repr(self) -> str:
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "prediction_kernel_size": 1, "prediction_stride": 1}
        options = [
            f"{name}={getattr(self, name)}" for name, size in defaults.items() if getattr(self, name) != (size, size)
        ]
        return ", ".join([super().extra_repr(), f"kernel_size={self.kernel_size}", *options])
