"""Capsule batch norm as registered operators, with their shape and gradient rules."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsnets.ops.batch_norm import definition
from capsnets.ops.dispatch import differentiate_definition
from capsnets.ops.layout import new_capsule_map
from capsnets.ops.registration import Gradient, define_operator

NORM_OPERANDS = "Tensor weight, Tensor bias, Tensor mean, Tensor var, bool batch_moments, float eps"
_OPERANDS = f"Tensor capsules, {NORM_OPERANDS}, str? activation"
_KERNELS = "capsnets.ops.batch_norm.cpu"


def _moments_like(capsules: Tensor) -> tuple[Tensor, Tensor]:
    mean, var = (capsules.new_empty(capsules.shape[1], dtype=torch.float32) for _ in range(2))
    return mean, var


def _output_like(_shortcut: Tensor | None, capsules: Tensor, *_: Any) -> Tensor:
    return new_capsule_map(capsules, capsules.shape)


def _gradients_like(_output_grad: Tensor, output: Tensor | None, capsules: Tensor, *_: Any) -> tuple[Tensor, ...]:
    shortcut_grad = capsules.new_empty(0) if output is None else _output_like(None, capsules)
    return shortcut_grad, _output_like(None, capsules), *_moments_like(capsules)


moments = define_operator("moments", "(Tensor capsules) -> (Tensor, Tensor)", _KERNELS, _moments_like)
_normalize_backward = define_operator(
    "normalize_backward",
    f"(Tensor output_grad, Tensor? output, {_OPERANDS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _KERNELS,
    _gradients_like,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    shortcut, *tensors, batch_moments, eps, activation = inputs
    ctx.options = batch_moments, eps, activation
    # Backward recomputes the activation's input. With a shortcut it cannot, but then the activation is a ReLU, whose
    # gradient follows from the output.
    ctx.save_for_backward(output if activation and shortcut is not None else None, *tensors)


def _backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    output, capsules, weight, bias, mean, var = saved = ctx.saved_tensors
    batch_moments, eps, activation = ctx.options
    if torch.is_grad_enabled():
        shortcut_grad = output_grad if output is None else output_grad * (output > 0)
        options = {"batch_moments": batch_moments, "eps": eps, "activation": activation if output is None else None}
        layer = partial(definition.normalize, mean=mean, var=var, **options)
        grads = differentiate_definition(layer, (capsules, weight, bias), shortcut_grad)
    else:
        gated_grad, *grads = _normalize_backward(output_grad, *saved, *ctx.options)
        shortcut_grad = output_grad if output is None else gated_grad
    return shortcut_grad if ctx.needs_input_grad[0] else None, *grads, None, None, None, None, None


normalize = define_operator(
    "normalize", f"(Tensor? shortcut, {_OPERANDS}) -> Tensor", _KERNELS, _output_like, Gradient(_save, _backward)
)
