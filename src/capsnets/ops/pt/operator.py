"""`predict_and_tune` as a registered operator, with its shape and gradient rules."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsnets.ops.dispatch import differentiate_definition
from capsnets.ops.layout import new_capsule_map
from capsnets.ops.pt import definition
from capsnets.ops.registration import Gradient, define_operator
from capsnets.ops.taps import Window

LAYER_OPERANDS = "Tensor? prediction, Tensor tuning, int[] stride, int[] padding, int[] dilation"
_OPERANDS = f"Tensor capsules, {LAYER_OPERANDS}"
_KERNELS = "capsnets.ops.pt.cpu"


def output_like(capsules: Tensor, _prediction: Tensor | None, tuning: Tensor, *geometry: list[int]) -> Tensor:
    height, width = (window.output_size for window in map(Window, capsules.shape[3:], tuning.shape[3:], *geometry))
    return new_capsule_map(capsules, (capsules.shape[0], tuning.shape[1], tuning.shape[0], height, width))


def _gradients_like(
    _output_grad: Tensor, wants_input_grad: bool, capsules: Tensor, prediction: Tensor | None, tuning: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        new_capsule_map(capsules, capsules.shape) if wants_input_grad else tuning.new_empty(0),
        tuning.new_empty(0) if prediction is None else torch.empty_like(prediction),
        torch.empty_like(tuning),
    )


_predict_and_tune_backward = define_operator(
    "predict_and_tune_backward",
    f"(Tensor output_grad, bool wants_input_grad, {_OPERANDS}) -> (Tensor, Tensor, Tensor)",
    _KERNELS,
    _gradients_like,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.geometry = inputs[3:]


def _backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    operands = ctx.saved_tensors
    stride, padding, dilation = ctx.geometry
    if torch.is_grad_enabled():
        layer = partial(definition.predict_and_tune, stride=stride, padding=padding, dilation=dilation)
        return *differentiate_definition(layer, operands, output_grad), None, None, None
    grads = _predict_and_tune_backward(output_grad, ctx.needs_input_grad[0], *operands, *ctx.geometry)
    wanted_grads = [grad if wanted else None for grad, wanted in zip(grads, ctx.needs_input_grad[:3], strict=True)]
    return *wanted_grads, None, None, None


predict_and_tune = define_operator(
    "predict_and_tune", f"({_OPERANDS}) -> Tensor", _KERNELS, output_like, Gradient(_save, _backward)
)
