"""Prediction-tuning capsule layers (Pan and Velipasalar, ICCV 2021)."""

import math
from functools import partial
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from capsnets import ops
from capsnets.nn.fused import FusedConv2d
from capsnets.nn.layer import Layer, Macs, MatrixKind
from capsnets.ops.checks import Size, as_pair, check_capsule_map, check_capsule_set, check_choice, check_positive
from capsnets.ops.pt.frozen import FrozenPT
from capsnets.ops.taps import Window

Init = Literal["unit", "identity", "paper", "fan_in", "fan_out"]
_NOISE_BESIDE_IDENTITY = 0.35


def start_as_copy(weight: Tensor) -> None:
    """Make the first outputs of `[..., outputs, inputs, taps]` copy an input each, through the middle tap."""
    copied = torch.arange(min(weight.shape[-3:-1]))
    weight[..., copied, :, :] = 0
    weight[..., copied, copied, weight.shape[-1] // 2] = 1


class PTLayer(Layer):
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
        self.in_capsules = in_capsules
        self.in_dim = in_dim
        self.out_capsules = out_capsules
        self.out_dim = out_dim
        self.tune_first = tune_first
        self.init = init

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
        With "identity" each prediction nearly copies its pose, and the first output capsules copy the inputs'.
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
        if self.init == "identity":
            components = torch.arange(self.out_dim)
            taps = self.prediction_weight.detach().view(*self.prediction_weight.shape[:3], -1)
            taps.mul_(_NOISE_BESIDE_IDENTITY)[:, components % self.in_dim, components, taps.shape[3] // 2] += 1
            start_as_copy(self.tuning_weight.detach().view(*self.tuning_weight.shape[:3], -1))

    @property
    def weights(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """In the order and the shapes that `ops.pt_conv2d` and `ops.pt_linear` take them."""
        return self.prediction_weight, self.tuning_weight, self.prediction_bias, self.tuning_bias

    def weight_matrices(self) -> dict[str, MatrixKind]:
        matrices: dict[str, MatrixKind] = {"tuning_weight": "stack"}
        if self.in_dim > 1:
            matrices["prediction_weight"] = "pose_stack"
        return matrices

    def _count_stages(self, predicted_positions: int, tuned_positions: int) -> Macs:
        """The work of both stages, given at how many positions each of them has an output."""
        weights = predicted_positions * self.prediction_weight.numel() + tuned_positions * self.tuning_weight.numel()
        biases = 0
        if self.prediction_bias is not None:
            biases += predicted_positions * self.prediction_bias.numel()
        if self.tuning_bias is not None:
            biases += tuned_positions * self.tuning_bias.numel()
        return Macs(weights, biases)

    def extra_repr(self) -> str:
        text = f"{self.in_capsules}x{self.in_dim} -> {self.out_capsules}x{self.out_dim}"
        if self.tuning_bias is not None:
            text += ", bias=True"
        if self.tune_first:
            text += ", tune_first=True"
        return text


class PTLinear(PTLayer):
    """A fully connected capsule layer that needs no routing. It is the paper's FC-PT-Caps.

    Prediction gives each input capsule a new pose, `h_i = x_i M_i`. Tuning then makes each output capsule a sum of
    those with a vector of weights for each pair, `y_j = sum_i v_ij * h_i` (equations 3 and 4).

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        in_capsules: The number of input capsules.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsules.
        out_dim: The size of an output pose.
        bias: Whether both stages add a bias.
        tune_first: Whether to mix the types at the input's pose size, and then predict once for each output type.
        init: How the first weights are drawn. "unit" keeps the signal's variance, and "identity" starts the
            layer near a copy of its input. "paper" is uniform within `1 / sqrt(fan_in)`, and "fan_in" and
            "fan_out" are He's normal.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim]`.
        - Output: `[batch, out_capsules, out_dim]`.

    Attributes:
        prediction_weight: The matrices `M`, `[in_capsules, in_dim, out_dim]`.
        tuning_weight: The vectors `v`, `[out_dim, out_capsules, in_capsules]`. `PTLayer` gives the shapes with
            `tune_first`.

    Example:
        >>> layer = nn.PTLinear(6, 4, 5, 2)
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 5, 2])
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

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return self._count_stages(1, 1)


class PTConv2d(PTLayer):
    """A convolutional capsule layer that needs no routing. It is the paper's LC-PT-Caps.

    It has the two stages of `PTLinear`, and sums each over a window (equations 12 and 13). Each stage sizes its output
    as `torch.nn.Conv2d` does. `stride`, `padding` and `dilation` belong to the tuning stage.

    Paper: PT-CapsNet (Pan and Velipasalar, 2021),
    https://openaccess.thecvf.com/content/ICCV2021/html/Pan_PT-CapsNet_A_Novel_Prediction-Tuning_Capsule_Network_Suitable_for_Deeper_Architectures_ICCV_2021_paper.html

    Args:
        in_capsules: The number of input capsule types.
        in_dim: The size of an input pose.
        out_capsules: The number of output capsule types.
        out_dim: The size of an output pose.
        kernel_size: The size of the tuning window, which is the paper's K2.
        stride: The step from one window to the next.
        padding: The number of zeros added on each side of the input.
        dilation: The spacing of the window's taps.
        bias: Whether both stages add a bias.
        prediction_kernel_size: The size of the prediction window, which is the paper's K1.
        prediction_stride: The step from one prediction window to the next.
        prediction_padding: The padding of the prediction stage. By default it is `(K1 - 1) // 2`, so that an odd window
            keeps the map's size.
        tune_first: Whether to mix the types at the input's pose size, and then predict once for each output type.
        init: How the first weights are drawn. "unit" keeps the signal's variance, and "identity" starts the
            layer near a copy of its input. "paper" is uniform within `1 / sqrt(fan_in)`, and "fan_in" and
            "fan_out" are He's normal.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Shape:
        - Input: `[batch, in_capsules, in_dim, H, W]`.
        - Output: `[batch, out_capsules, out_dim, H', W']`.

    Attributes:
        prediction_weight: The matrices `M`, `[in_capsules, in_dim, out_dim, taps]`.
        tuning_weight: The vectors `v`, `[out_dim, out_capsules, in_capsules, taps]`. `PTLayer` gives the shapes with
            `tune_first`.

    Example:
        >>> layer = nn.PTConv2d(6, 4, 8, 2, kernel_size=3, padding=1, bias=True)
        >>> layer(torch.randn(3, 6, 4, 5, 7)).shape
        torch.Size([3, 8, 2, 5, 7])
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
        prediction_kernel = pair("prediction_kernel_size", prediction_kernel_size)
        tuning_kernel = pair("kernel_size", kernel_size)
        taps = (math.prod(prediction_kernel),), (math.prod(tuning_kernel),)
        super().__init__(in_capsules, in_dim, out_capsules, out_dim, *taps, bias, tune_first, init, device, dtype)
        if prediction_padding is None:
            prediction_padding = ((prediction_kernel[0] - 1) // 2, (prediction_kernel[1] - 1) // 2)
        self.prediction_kernel_size = prediction_kernel
        self.kernel_size = tuning_kernel
        self.stride = pair("stride", stride)
        self.dilation = pair("dilation", dilation)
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

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        size = input_shape[3:]
        outputs = math.prod(output_shape[3:])
        if self.tune_first:
            windows = map(Window, size, self.kernel_size, self.stride, self.padding, self.dilation)
            return self._count_stages(outputs, math.prod(window.output_size for window in windows))
        windows = map(
            Window, size, self.prediction_kernel_size, self.prediction_stride, self.prediction_padding, (1, 1)
        )
        return self._count_stages(math.prod(window.output_size for window in windows), outputs)

    def fuse(self) -> nn.Module | None:
        if not self.is_plain:
            return None
        prediction, tuning = (weight.detach() for weight in self.weights[:2])
        return FusedConv2d(FrozenPT(prediction.squeeze((3, 4)), tuning, self.stride, self.padding, self.dilation))

    def extra_repr(self) -> str:
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "prediction_kernel_size": 1, "prediction_stride": 1}
        options = [
            f"{name}={getattr(self, name)}" for name, size in defaults.items() if getattr(self, name) != (size, size)
        ]
        return ", ".join([super().extra_repr(), f"kernel_size={self.kernel_size}", *options])
