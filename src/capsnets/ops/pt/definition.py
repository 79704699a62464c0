"""The two stages of a PT layer in plain PyTorch: the specification, and the path for any device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsnets.ops._compat import is_exporting
from capsnets.ops.convolution import conv2d
from capsnets.ops.layout import apply_to_planes, to_capsule_map, to_storage_order
from capsnets.ops.products import einsum, matmul


def predict(
    capsules: Tensor, weight: Tensor, stride: Sequence[int] = (1, 1), padding: Sequence[int] = (0, 0)
) -> Tensor:
    """Give each capsule a new pose from its own type's matrices (the paper's equations 3 and 12).

    Args:
        capsules: `[batch, capsules, in_dim, H, W]`.
        weight: `[capsules, in_dim, out_dim, kernel_height, kernel_width]`.

    Returns:
        `[batch, capsules, out_dim, H', W']`.
    """
    count, _, out_dim = weight.shape[:3]
    filters = weight.transpose(1, 2).flatten(0, 1)
    return to_capsule_map(conv2d(capsules.flatten(1, 2), filters, stride, padding, groups=count), out_dim)


def tune(
    capsules: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """Mix the capsule types, with one convolution per pose component (equations 4 and 13).

    Args:
        capsules: `[batch, in_capsules, dim, H, W]`.
        weight: `[dim, out_capsules, in_capsules, kernel_height, kernel_width]`.

    Returns:
        `[batch, out_capsules, dim, H', W']`.
    """
    if covers_map(capsules, weight, padding):
        stored = to_storage_order(capsules)  # flattened as it lies, so that its gradient comes back in that order
        by_component = stored.flatten(1).unflatten(1, stored.shape[1:]).permute(3, 0, 4, 1, 2).flatten(2)
        return matmul(by_component, weight.flatten(2).mT).permute(1, 2, 0)[..., None, None]
    filters = weight.flatten(0, 1)
    groups = weight.shape[0]
    return apply_to_planes(lambda planes: conv2d(planes, filters, stride, padding, dilation, groups), capsules)


def covers_map(capsules: Tensor, weight: Tensor, padding: Sequence[int]) -> bool:
    """Whether tuning has a single window, which makes it a matrix product."""
    return capsules.shape[3:] == weight.shape[3:] and not any(padding)


def dense_weight(prediction: Tensor, tuning: Tensor, out: Tensor | None = None) -> Tensor:
    """A per-pixel prediction and a tuning as the weight of one ordinary convolution.

    Args:
        prediction: `[in_capsules, in_dim, out_dim]`.
        tuning: `[out_dim, out_capsules, in_capsules, kernel_height, kernel_width]`.
        out: where to write the result.

    Returns:
        `[out_dim, out_capsules, in_dim, in_capsules, kernel_height, kernel_width]`. The first two axes are the output
        channels and the next two the input channels, in storage order. For the channels of `to_feature_map`, swap
        the axes of each pair.
    """
    in_capsules, in_dim, out_dim = prediction.shape
    factors = prediction.permute(2, 1, 0).view(out_dim, 1, in_dim, in_capsules, 1, 1)
    return torch.mul(tuning.unsqueeze(2), factors, out=out)


def predict_and_tune_set(capsules: Tensor, prediction: Tensor, tuning: Tensor) -> Tensor:
    """Both stages without windows: `[batch, in_capsules, in_dim]` -> `[batch, out_capsules, out_dim]`."""
    hidden = matmul(capsules.transpose(0, 1), prediction)
    return matmul(hidden.permute(2, 1, 0), tuning.mT).permute(1, 2, 0)


def predict_and_tune(
    capsules: Tensor,
    prediction: Tensor | None,
    tuning: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    """What the kernels compute: a per-pixel prediction `[in_capsules, in_dim, out_dim]`, if any, then tuning."""
    if prediction is not None and is_exporting():  # ONNX Runtime's einsum is several times slower
        capsules = predict(capsules, prediction[..., None, None])
    elif prediction is not None:
        capsules = einsum("bcnhw,cnm->bcmhw", capsules, prediction)
    return tune(capsules, tuning, stride, padding, dilation)
