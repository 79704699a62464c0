"""The pre-activated PT layer as a function."""

from torch import Tensor

from capsnets.ops.batch_norm.functional import capsule_batch_norm, check_norm, take_moments, track_moments
from capsnets.ops.checks import Size
from capsnets.ops.dispatch import can_use_kernel, retry_without_kernels
from capsnets.ops.preactivated import operator
from capsnets.ops.precision import autocast
from capsnets.ops.pt.functional import check_layer, check_window, pt_conv2d


@retry_without_kernels
def preactivated_pt_conv2d(
    capsules: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    prediction_weight: Tensor,
    tuning_weight: Tensor,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
) -> Tensor:
    """`capsule_batch_norm` with a ReLU, then `pt_conv2d`.

    With a 1x1 prediction, the kernels do both without storing the activated capsules.

    Args:
        capsules: `[batch, in_capsules, in_dim, H, W]`.
        running_mean: `[in_capsules]`. Training updates it in place.
        running_var: `[in_capsules]`. Training updates it in place, with the unbiased variance.
        weight: `[in_capsules]`, the norm's scale.
        bias: `[in_capsules]`, the norm's shift.
        prediction_weight: `[in_capsules, in_dim, out_dim, K1 height, K1 width]`.
        tuning_weight: `[out_dim, out_capsules, in_capsules, K2 height, K2 width]`.
        training: normalize with the batch's mean and variance, rather than the running ones.
        momentum: how far training moves the running statistics towards the batch's.
        eps: added to the variance.
        stride: the step between tuning windows. Like each size below, it is one number or `(height, width)`.
        padding: the zeros added on each side of the tuning stage's input.
        dilation: the spacing between the taps of a tuning window.

    Returns:
        `[batch, out_capsules, out_dim, H', W']`.
    """
    norm = (running_mean, running_var, weight, bias)
    if prediction_weight.shape[3:] != (1, 1) or not can_use_kernel(capsules, *norm, prediction_weight, tuning_weight):
        activated = capsule_batch_norm(
            capsules, *norm, training=training, momentum=momentum, eps=eps, activation="relu"
        )
        return pt_conv2d(activated, prediction_weight, tuning_weight, stride=stride, padding=padding, dilation=dilation)

    check_layer(capsules, prediction_weight, tuning_weight, tune_first=False)
    geometry = check_window(capsules, tuning_weight, stride, padding, dilation)
    check_norm(capsules, *norm, training)
    capsules = autocast(capsules)
    mean, var = take_moments(capsules, running_mean, running_var, training)
    layer = (prediction_weight.squeeze((3, 4)), tuning_weight, *geometry)
    result = operator.preactivated_pt(capsules, weight, bias, mean, var, training, eps, *layer)
    if training:
        track_moments(capsules, running_mean, running_var, mean, var, momentum)
    return result
