"""The activations that a norm can end in."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.length.functional import squash

LEAKY_SLOPE = 0.1
ACTIVATIONS: dict[str | None, Callable[..., Tensor]] = {
    None: lambda values, inplace: values,
    "relu": F.relu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=LEAKY_SLOPE),
    "swish": lambda values, inplace: F.silu(values),
    "hardswish": lambda values, inplace: F.hardswish(values, inplace and not values.requires_grad),
    "squash": lambda values, inplace: squash(values),
}


def activate(values: Tensor, name: str | None, may_overwrite: bool = True) -> Tensor:
    return ACTIVATIONS[name](values, inplace=may_overwrite)
