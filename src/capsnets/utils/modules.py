"""Copying, walking and evaluating any module, whatever it keeps and whichever of its parts are frozen."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def copy_model(model: Model) -> Model:
    """`copy.deepcopy`, which would refuse a computed tensor on a layer, such as a kept activation."""
    values = (value for layer in model.modules() for value in vars(layer).values())
    computed = (value for value in values if isinstance(value, Tensor) and not value.is_leaf)
    return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})


def named_children(layer: nn.Module) -> list[tuple[str, nn.Module]]:
    """With a child as often as it is held, where torch's method would give it once."""
    return [(name, child) for name, child in layer.named_modules(remove_duplicate=False) if name and "." not in name]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode while the block runs. Each layer then gets its own mode back, so a frozen one stays frozen."""
    modes = [(layer, layer.training) for layer in model.modules()]
    if any(training for _, training in modes):
        model.eval()
    try:
        yield
    finally:
        for layer, training in modes:  # parents first, since `train` sets their children too
            if layer.training != training:
                layer.train(training)
