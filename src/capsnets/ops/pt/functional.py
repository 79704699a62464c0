"""The PT layers as functions: each arranges its stages so that the fastest path applies."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.checks import Pair, Size, as_pair, check_capsule_map, check_capsule_set, check_shape
from capsnets.ops.dispatch import can_use_kernel, is_on_gpu, retry_without_kernels
from capsnets.ops.layout import from_scalars, from_storage_order, to_storage_order
from capsnets.ops.precision import autocast
from capsnets.ops.pt import definition, operator, spectral
from capsnets.ops.taps import Window, check_fit

# The CPU kernels reorder the weights on each call, so the definition is faster for few outputs and many weights.
_MANY_WEIGHTS = 2**18
_MIN_PIXELS = 16  # output pixels in the batch that a convolution with many weights needs, and any linear layer
_VERY_MANY_WEIGHTS = 2**22
_MIN_BATCH_FOR_VERY_MANY_WEIGHTS = 128  # for a linear layer


def pt_conv2d(
    capsules: Tensor,
    prediction_weight: Tensor,
    tuning_weight: Tensor,
    prediction_bias: Tensor | None = None,
    tuning_bias: Tensor | None = None,
    *,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    prediction_stride: Size = 1,
    prediction_padding: Size = 0,
    tune_first: bool = False,
) -> Tensor:
    """The locally connected PT layer. Prediction gives each capsule a new pose, and tuning mixes the capsule types.

    Prediction acts on `P` capsule types and tuning on `T` pose components: `in_capsules` and
    `out_dim`, or `out_capsules` and `in_dim` with `tune_first`.

    Args:
        capsules: `[batch, in_capsules, in_dim, H, W]`.
        prediction_weight: `[P, in_dim, out_dim, K1 height, K1 width]`.
        tuning_weight: `[T, out_capsules, in_capsules, K2 height, K2 width]`.
        prediction_bias: `[P, out_dim]`, added after prediction.
        tuning_bias: `[out_capsules, T]`, added after tuning.
        stride: the step between tuning windows. Like each size below, it is one number or `(height, width)`.
        padding: the zeros added on each side of the tuning stage's input.
        dilation: the spacing between the taps of a tuning window.
        prediction_stride: the step between prediction windows.
        prediction_padding: the zeros added on each side of the prediction stage's input.
        tune_first: run tuning before prediction.

    Returns:
        `[batch, out_capsules, out_dim, H', W']`.
    """
    check_layer(capsules, prediction_weight, tuning_weight, tune_first)
    types, _, out_dim = prediction_weight.shape[:3]
    for name, bias, capsule_count, dim in (
        ("prediction_bias", prediction_bias, types, out_dim),
        ("tuning_bias", tuning_bias, tuning_weight.shape[1], tuning_weight.shape[0]),
    ):
        if bias is not None:
            check_shape(name, bias, capsules=capsule_count, dim=dim)
    per_pixel = (
        prediction_weight.shape[3:] == (1, 1) and prediction_stride in (1, (1, 1)) and prediction_padding in (0, (0, 0))
    )

    def predict(poses: Tensor) -> Tensor:
        geometry = check_window(poses, prediction_weight, prediction_stride, prediction_padding, 1)
        return _add_bias(definition.predict(poses, prediction_weight, *geometry[:2]), prediction_bias)

    if tune_first:
        return predict(_add_bias(tune(capsules, tuning_weight, stride, padding, dilation), tuning_bias))
    if not per_pixel:
        return _add_bias(tune(predict(capsules), tuning_weight, stride, padding, dilation), tuning_bias)

    matrices = prediction_weight.squeeze((3, 4))
    if prediction_bias is not None:
        stored, matrices = absorb_bias(to_storage_order(capsules), matrices, prediction_bias)
        capsules = from_storage_order(stored)
    if matrices.shape[1] == 1:
        outputs = _dense_convolution(capsules, matrices, tuning_weight, stride, padding, dilation)
    else:
        outputs = _predict_and_tune(capsules, matrices, tuning_weight, stride, padding, dilation)
    return _add_bias(outputs, tuning_bias)


def pt_linear(
    capsules: Tensor,
    prediction_weight: Tensor,
    tuning_weight: Tensor,
    prediction_bias: Tensor | None = None,
    tuning_bias: Tensor | None = None,
    *,
    tune_first: bool = False,
) -> Tensor:
    """The fully connected PT layer: `pt_conv2d` without windows.

    Prediction acts on `P` capsule types and tuning on `T` pose components: `in_capsules` and
    `out_dim`, or `out_capsules` and `in_dim` with `tune_first`.

    Args:
        capsules: `[batch, in_capsules, in_dim]`.
        prediction_weight: `[P, in_dim, out_dim]`.
        tuning_weight: `[T, out_capsules, in_capsules]`.
        prediction_bias: `[P, out_dim]`, added after prediction.
        tuning_bias: `[out_capsules, T]`, added after tuning.
        tune_first: run tuning before prediction.

    Returns:
        `[batch, out_capsules, out_dim]`.
    """
    check_capsule_set("pt_linear", capsules, tuning_weight.shape[2], prediction_weight.shape[1])
    if prediction_bias is None and tuning_bias is None and not tune_first:
        sizes = {"capsules": capsules.shape[1], "in_dim": None, "out_dim": tuning_weight.shape[0]}
        check_shape("prediction_weight", prediction_weight, **sizes)
        has_kernel = can_use_kernel(capsules, prediction_weight, tuning_weight)
        min_batch = _MIN_BATCH_FOR_VERY_MANY_WEIGHTS if tuning_weight.numel() > _VERY_MANY_WEIGHTS else _MIN_PIXELS
        if not has_kernel or (capsules.shape[0] < min_batch and not is_on_gpu(capsules)):
            return definition.predict_and_tune_set(capsules, prediction_weight, tuning_weight)
    pixel, prediction, tuning = (tensor[..., None, None] for tensor in (capsules, prediction_weight, tuning_weight))
    return pt_conv2d(pixel, prediction, tuning, prediction_bias, tuning_bias, tune_first=tune_first).squeeze((3, 4))


def tune(capsules: Tensor, weight: Tensor, stride: Size = 1, padding: Size = 0, dilation: Size = 1) -> Tensor:
    """The tuning stage alone: one convolution per pose component. On poses of size 1 it is an ordinary convolution.

    Args:
        capsules: `[batch, in_capsules, dim, H, W]`.
        weight: `[dim, out_capsules, in_capsules, kernel height, kernel width]`.
        stride: the step between tuning windows. Like each size below, it is one number or `(height, width)`.
        padding: the zeros added on each side of the tuning stage's input.
        dilation: the spacing between the taps of a tuning window.

    Returns:
        `[batch, out_capsules, dim, H', W']`.
    """
    check_capsule_map("tune", capsules, weight.shape[2], weight.shape[0])
    return _predict_and_tune(capsules, None, weight, stride, padding, dilation)


@retry_without_kernels
def _predict_and_tune(
    capsules: Tensor, matrices: Tensor | None, tuning: Tensor, stride: Size, padding: Size, dilation: Size
) -> Tensor:
    geometry = check_window(capsules, tuning, stride, padding, dilation)
    if not can_use_kernel(capsules, matrices, tuning):
        return definition.predict_and_tune(capsules, matrices, tuning, *geometry)
    if not is_on_gpu(capsules):
        batch = capsules.shape[0]
        rows, columns = map(Window, capsules.shape[3:], tuning.shape[3:], *geometry)
        is_product = matrices is None and definition.covers_map(capsules, tuning, geometry[1])
        has_few_pixels = batch * rows.output_size * columns.output_size < _MIN_PIXELS
        if tuning.numel() > _MANY_WEIGHTS and (is_product or has_few_pixels):
            return definition.predict_and_tune(capsules, matrices, tuning, *geometry)
        is_ordinary = matrices is None and len(tuning) == 1
        if is_ordinary and spectral.is_faster(batch, tuning.shape[2], tuning.shape[1], rows, columns):
            return spectral.convolve(capsules, tuning, rows, columns)
    return operator.predict_and_tune(autocast(capsules), matrices, tuning, *geometry)


def _dense_convolution(
    capsules: Tensor, matrices: Tensor, tuning: Tensor, stride: Size, padding: Size, dilation: Size
) -> Tensor:
    """For poses of size 1, prediction only scales, so the dense weight is no larger than the tuning weight."""
    filters = definition.dense_weight(matrices, tuning).reshape(1, -1, *tuning.shape[2:])
    return from_scalars(tune(capsules, filters, stride, padding, dilation), len(tuning))


def absorb_bias(stored: Tensor, matrices: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Make a prediction bias the matrix row of one more component of `[..., dim, capsules]`, which is always 1."""
    return F.pad(stored, (0, 0, 0, 1), value=1.0), torch.cat([matrices, bias.unsqueeze(1)], dim=1)


def _add_bias(capsules: Tensor, bias: Tensor | None) -> Tensor:
    return capsules if bias is None else capsules + bias[..., None, None].to(capsules.dtype)


def check_layer(capsules: Tensor, prediction_weight: Tensor, tuning_weight: Tensor, tune_first: bool) -> None:
    check_shape("prediction_weight", prediction_weight, capsules=None, in_dim=None, out_dim=None, H=None, W=None)
    types, in_dim, out_dim = prediction_weight.shape[:3]
    dim, out_capsules, in_capsules = (in_dim, types, None) if tune_first else (out_dim, None, types)
    check_shape(
        "tuning_weight", tuning_weight, dim=dim, out_capsules=out_capsules, in_capsules=in_capsules, H=None, W=None
    )
    check_capsule_map("pt_conv2d", capsules, tuning_weight.shape[2], in_dim)


def check_window(
    capsules: Tensor, weight: Tensor, stride: Size, padding: Size, dilation: Size
) -> tuple[Pair, Pair, Pair]:
    """The stride, padding and dilation as pairs, once the window is known to fit the map."""
    owner = "A PT layer"
    geometry = (
        as_pair(owner, "stride", stride),
        as_pair(owner, "padding", padding, minimum=0),
        as_pair(owner, "dilation", dilation),
    )
    rows, columns = (
        Window(capsules.shape[3 + n], weight.shape[3 + n], *(pair[n] for pair in geometry)) for n in (0, 1)
    )
    check_fit(rows, columns)
    return geometry
