"""Capsule batch norm as a function."""

from torch import Tensor

from capsnets.ops.batch_norm import definition, operator
from capsnets.ops.checks import check_capsules, check_shape
from capsnets.ops.dispatch import kernels_take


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
    relu: bool = False,
) -> Tensor:
    """Normalise each capsule type over the batch, the pose and the positions; add `shortcut`; apply a ReLU.

    Args:
        capsules: `[batch, capsules, dim]` or `[batch, capsules, dim, H, W]`, like `shortcut` and the result.
        running_mean: `[capsules]`, like the next three. Training updates it and `running_var` in place.
    """
    check_capsules("capsule_batch_norm", capsules, weight.shape[0])
    for name, vector in (("running_mean", running_mean), ("running_var", running_var), ("bias", bias)):
        check_shape(name, vector, capsules=weight.shape[0])
    if shortcut is not None and shortcut.shape != capsules.shape:
        raise ValueError(f"The shortcut must have the shape {list(capsules.shape)}, but has {list(shortcut.shape)}.")
    samples = capsules.numel() // weight.shape[0]
    if training and samples == 1:
        raise ValueError(
            f"Training a batch norm takes at least two values per capsule, but got {list(capsules.shape)}."
        )

    is_set = capsules.ndim == 3
    if is_set:
        capsules = capsules[..., None, None]
        shortcut = None if shortcut is None else shortcut[..., None, None]
    result: Tensor
    if not kernels_take(capsules, weight, bias, running_mean, running_var, shortcut):
        result = definition.batch_norm(
            capsules, weight, bias, shortcut, running_mean, running_var, training, momentum, eps, relu
        )
    elif training:
        mean, var = operator.moments(capsules.detach())
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(var * (samples / (samples - 1)), momentum)
        result = operator.normalise(shortcut, capsules, weight, bias, mean, var, True, eps, relu)
    else:
        result = operator.normalise(shortcut, capsules, weight, bias, running_mean, running_var, False, eps, relu)
    return result.squeeze((3, 4)) if is_set else result
