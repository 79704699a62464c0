"""Capsule batch norm in plain PyTorch: the specification, and the path for any device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.ops._compat import is_exporting
from capsnets.ops.batch_norm.activations import activate
from capsnets.ops.layout import from_storage_order, to_storage_order


def batch_norm(
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    shortcut: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    activation: str | None,
) -> Tensor:
    """`activation(normalized + shortcut)` on `[batch, capsules, dim, H, W]`; the other tensors are `[capsules]`."""

    def norm(values: Tensor) -> Tensor:
        return F.batch_norm(values, running_mean, running_var, weight, bias, training, momentum, eps)

    result = _call_norm(norm, capsules) if is_exporting() else apply_norm(norm, capsules)
    if shortcut is not None:
        result = result + shortcut
    # The result may be a view, and changing a view in place adds copies to the backward pass.
    return activate(result, activation, may_overwrite=False)


def apply_norm(norm: Callable[[Tensor], Tensor], capsules: Tensor) -> Tensor:
    """Apply a norm of images, which sees `[batch, capsules, H, W * dim]`, to `[batch, capsules, dim, H, W]`."""
    stored = to_storage_order(capsules)
    normalized = _call_norm(norm, stored.flatten(2, 3).permute(0, 3, 1, 2))
    return from_storage_order(normalized.permute(0, 2, 3, 1).unflatten(2, stored.shape[2:4]))


def _call_norm(norm: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """`norm(values)`, in a form whose strides a compiler predicts correctly.

    If its input is neither contiguous nor channels-last, torch's batch norm returns a contiguous output and input
    gradient, but the compiler expects the input's strides. It may then turn a `reshape` into a `view` that fails.
    """
    if not torch.compiler.is_compiling() or values.is_contiguous() or values.movedim(1, -1).is_contiguous():
        return norm(values)
    # The backward pass of a slice makes the gradient contiguous. Copying the input would change the norm's rounding.
    return norm(values.narrow(1, 0, values.shape[1])).contiguous()


def normalize(
    capsules: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    batch_moments: bool,
    eps: float,
    activation: str | None,
) -> Tensor:
    """What the kernels compute. With `batch_moments`, `mean` and `var` are the batch's own, and depend on it."""
    running_mean, running_var = (None, None) if batch_moments else (mean, var)
    return batch_norm(capsules, weight, bias, None, running_mean, running_var, batch_moments, 0.0, eps, activation)


def scale_and_shift(weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """A norm with these moments as `capsules * scale + shift`. All are `[capsules]`."""
    scale = weight * (var + eps).rsqrt()
    return scale, bias.addcmul(mean, scale, value=-1)
