"""The GPU's PT layer, told to normalize its input as it reads it."""

from typing import Any

from torch import Tensor

from capsnets.ops.batch_norm.gpu import as_norm
from capsnets.ops.pt import gpu as pt_gpu


def preactivated_pt(capsules: Tensor, *operands: Any) -> Tensor:
    weight, bias, mean, var, _, eps, *layer = operands
    return pt_gpu.predict_and_tune(capsules, *layer, norm=as_norm(weight, bias, mean, var, eps))


def preactivated_pt_backward(output_grad: Tensor, capsules: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    """The gradients of the input, the norm's weight and bias, and the two PT weights."""
    weight, bias, mean, var, batch_moments, eps, prediction, tuning, *geometry = operands
    norm = as_norm(weight, bias, mean, var, eps)
    return pt_gpu.differentiate(output_grad, capsules, prediction, tuning, tuple(geometry), norm, batch_moments)
