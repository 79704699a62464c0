"""The activations that a norm can end in."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.length.functional import squash

LEAKY_SLOPE = 0.1


def _silu(values: Tensor, inplace: bool) -> Tensor:
    return F.silu(values)


ACTIVATIONS: dict[str | None, Callable[..., Tensor]] = {
    None: lambda values, inplace: values,
    "relu": F.relu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=LEAKY_SLOPE),
    "silu": _silu,
    "swish": _silu,  # its name in the PT-CapsNet paper
    "hardswish": lambda values, inplace: F.hardswish(values, inplace and not values.requires_grad),
    "squash": lambda values, inplace: squash(values),
}


def activate(values: Tensor, name: str | None, may_overwrite: bool = True) -> Tensor:
    """Apply the activation called `name`. With `may_overwrite`, it works in place where that is faster."""
    return ACTIVATIONS[name](values, inplace=may_overwrite)
