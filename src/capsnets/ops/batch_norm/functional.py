"""Capsule batch norm as a function."""

import torch
from torch import Tensor

from capsnets.ops.batch_norm import definition, operator
from capsnets.ops.batch_norm.activations import ACTIVATIONS, activate
from capsnets.ops.checks import check_capsules, check_choice
from capsnets.ops.dispatch import can_use_kernel, is_on_gpu, retry_without_kernels

_FUSED_ON_CPU = ("leaky_relu", "hardswish")


@retry_without_kernels
def capsule_batch_norm(
    capsules: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    shortcut: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """Normalize each capsule type over the batch, the pose and the positions; add `shortcut`; activate.

    Args:
        capsules: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.
        running_mean: `[capsules]`. Training updates it in place.
        running_var: `[capsules]`. Training updates it in place, with the unbiased variance.
        weight: `[capsules]`, the scale of the normalized values.
        bias: `[capsules]`, their shift.
        training: normalize with the batch's mean and variance, rather than the running ones.
        momentum: how far training moves the running statistics towards the batch's.
        eps: added to the variance.
        shortcut: added before the activation. It has the shape of `capsules`.
        activation: `None`, "relu", "leaky_relu" (with a slope of 0.1), "silu" (or "swish"), "hardswish" or "squash".

    Returns:
        A tensor with the shape of `capsules`.
    """
    check_choice("capsule_batch_norm", "activation", activation, ACTIVATIONS)
    check_norm(capsules, running_mean, running_var, weight, bias, training)
    if shortcut is not None and shortcut.shape != capsules.shape:
        raise ValueError(f"The shortcut must have the shape {list(capsules.shape)}, but has {list(shortcut.shape)}.")
    is_set = capsules.ndim == 3
    if is_set:
        capsules = capsules[..., None, None]
        shortcut = None if shortcut is None else shortcut[..., None, None]

    if can_use_kernel(capsules, weight, bias, running_mean, running_var, shortcut):
        mean, var = take_moments(capsules, running_mean, running_var, training)
        is_fused = activation == "relu" or (
            activation in _FUSED_ON_CPU and shortcut is None and not is_on_gpu(capsules)
        )
        norm = (weight, bias, mean, var, training, eps)
        result = operator.normalize(shortcut, capsules, *norm, activation if is_fused else None)
        result = result if is_fused else activate(result, activation)
        if training:
            track_moments(capsules, running_mean, running_var, mean, var, momentum)
    else:
        result = definition.batch_norm(
            capsules, weight, bias, shortcut, running_mean, running_var, training, momentum, eps, activation
        )
    return result.squeeze((3, 4)) if is_set else result


def check_norm(
    capsules: Tensor, running_mean: Tensor, running_var: Tensor, weight: Tensor, bias: Tensor, training: bool
) -> None:
    count = weight.numel()
    check_capsules("capsule_batch_norm", capsules, count)
    if not weight.shape == bias.shape == running_mean.shape == running_var.shape == (count,):
        shapes = [list(vector.shape) for vector in (running_mean, running_var, weight, bias)]
        raise ValueError(f"capsule_batch_norm takes four vectors of shape [{count}], but got {shapes}.")
    if training and capsules.numel() == count:
        raise ValueError(
            f"Training a batch norm takes at least two values per capsule, but got {list(capsules.shape)}."
        )


def take_moments(capsules: Tensor, running_mean: Tensor, running_var: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    """The mean and variance that the kernels normalize with."""
    if training:
        return operator.moments(capsules.detach())
    # A training call may update these before backward reads them.
    return (running_mean.clone(), running_var.clone()) if torch.is_grad_enabled() else (running_mean, running_var)


def track_moments(
    capsules: Tensor, running_mean: Tensor, running_var: Tensor, mean: Tensor, var: Tensor, momentum: float
) -> None:
    """Move the running moments towards the batch's. Call it last, so that a retried call updates them once."""
    samples = capsules.numel() // capsules.shape[1]
    running_mean.lerp_(mean.to(running_mean.dtype), momentum)
    running_var.lerp_((var * (samples / (samples - 1))).to(running_var.dtype), momentum)
