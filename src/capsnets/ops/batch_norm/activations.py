"""The activations that a norm can end in."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.ops._compat import is_exporting
from capsnets.ops.length.functional import squash

LEAKY_SLOPE = 0.1


def _silu(values: Tensor, inplace: bool) -> Tensor:
    return F.silu(values)


def _hardswish(values: Tensor, inplace: bool) -> Tensor:
    if torch.compiler.is_compiling() and not is_exporting():  # the compiler mispredicts the strides of its gradient
        return values * F.relu6(values + 3) / 6
    return F.hardswish(values, inplace and not values.requires_grad)


ACTIVATIONS: dict[str | None, Callable[..., Tensor]] = {
    None: lambda values, inplace: values,
    "relu": F.relu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=LEAKY_SLOPE),
    "silu": _silu,
    "swish": _silu,  # its name in the PT-CapsNet paper
    "hardswish": _hardswish,
    "squash": lambda values, inplace: squash(values),
}


def activate(values: Tensor, name: str | None, may_overwrite: bool = True) -> Tensor:
    """Apply the activation called `name`. With `may_overwrite`, it works in place where that is faster."""
    return ACTIVATIONS[name](values, inplace=may_overwrite)
