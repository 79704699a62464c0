"""The pre-activated PT layer as a registered operator, with its shape and gradient rules."""

from typing import Any

import torch
from torch import Tensor

from capsnets.ops.batch_norm import definition as norm_definition
from capsnets.ops.batch_norm import operator as norm_operator
from capsnets.ops.dispatch import differentiate_definition
from capsnets.ops.layout import new_capsule_map
from capsnets.ops.pt import definition as pt_definition
from capsnets.ops.pt import operator as pt_operator
from capsnets.ops.registration import Gradient, define_operator

_OPERANDS = f"Tensor capsules, {norm_operator.NORM_OPERANDS}, {pt_operator.LAYER_OPERANDS}"
_KERNELS = "capsnets.ops.preactivated.cpu"
_PREDICTION_INDEX = 7  # the PT layer's operands follow the input and the norm's six


def _output_like(*operands: Any) -> Tensor:
    return pt_operator.output_like(operands[0], *operands[_PREDICTION_INDEX:])


def _gradients_like(_output_grad: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    capsules, _, _, _, _, _, _, prediction, tuning, *_ = operands
    norm_grads = (capsules.new_empty(capsules.shape[1], dtype=torch.float32) for _ in range(2))
    return (
        new_capsule_map(capsules, capsules.shape),
        *norm_grads,
        torch.empty_like(prediction),
        torch.empty_like(tuning),
    )


_preactivated_pt_backward = define_operator(
    "preactivated_pt_backward",
    f"(Tensor output_grad, {_OPERANDS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _KERNELS,
    _gradients_like,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    capsules, weight, bias, mean, var, ctx.batch_moments, ctx.eps, prediction, tuning, *ctx.geometry = inputs
    ctx.save_for_backward(capsules, weight, bias, mean, var, prediction, tuning)


def _backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    capsules, weight, bias, mean, var, prediction, tuning = ctx.saved_tensors
    norm = (mean, var, ctx.batch_moments, ctx.eps)

    def norm_and_layer(capsules: Tensor, weight: Tensor, bias: Tensor, prediction: Tensor, tuning: Tensor) -> Tensor:
        activated = norm_definition.normalize(capsules, weight, bias, *norm, activation="relu")
        return pt_definition.predict_and_tune(activated, prediction, tuning, *ctx.geometry)

    if torch.is_grad_enabled():
        grads = differentiate_definition(norm_and_layer, (capsules, weight, bias, prediction, tuning), output_grad)
    else:
        grads = _preactivated_pt_backward(output_grad, capsules, weight, bias, *norm, prediction, tuning, *ctx.geometry)
    return *grads[:3], None, None, None, None, *grads[3:], None, None, None


preactivated_pt = define_operator(
    "preactivated_pt", f"({_OPERANDS}) -> Tensor", _KERNELS, _output_like, Gradient(_save, _backward)
)
