"""The PT programs, told to normalize their input as they read it, and batch norm's own backward passes."""

from typing import Any

import torch
from torch import Tensor

from capsnets.ops.batch_norm import cpu as norm_cpu
from capsnets.ops.batch_norm.definition import scale_and_shift
from capsnets.ops.pt import cpu as pt_cpu


def preactivated_pt(
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    _batch_moments: bool,
    eps: float,
    *layer: Any,
) -> Tensor:
    affine = torch.stack(scale_and_shift(weight, bias, mean, var, eps))
    return pt_cpu.predict_and_tune(capsules, *layer, affine=affine)


def preactivated_pt_backward(
    output_grad: Tensor,
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    batch_moments: bool,
    eps: float,
    *layer: Any,
) -> tuple[Tensor, ...]:
    """The gradients of the input, the norm's weight and bias, and the two PT weights."""
    affine = torch.stack(scale_and_shift(weight, bias, mean, var, eps))
    activated_grad, *layer_grads = pt_cpu.predict_and_tune_backward(output_grad, True, capsules, *layer, affine=affine)
    _, *norm_grads = norm_cpu.normalize_backward(
        activated_grad, None, capsules, weight, bias, mean, var, batch_moments, eps, "relu", overwrite_grad=True
    )
    return *norm_grads, *layer_grads
