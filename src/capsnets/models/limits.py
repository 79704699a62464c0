"""Stopping a model that is too large while it is still being built."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

MAX_PARAMETER_TENSORS = 10_000  # a ResNet of 1,000 layers has 3,000


class TooLargeError(ValueError):
    """A model has more parameters than it may."""


@contextmanager
def limit_parameters(limit: float, reason: str) -> Iterator[None]:
    """Raise as soon as this thread's new layers have more than `limit` values, before those are drawn.

    Args:
        reason: ends the message "It has more than so many parameters, ...".
    """
    thread = threading.get_ident()
    values = 0
    tensors = 0

    def count(_layer: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal values, tensors
        if threading.get_ident() == thread:
            values, tensors = values + (0 if nn.parameter.is_lazy(parameter) else parameter.numel()), tensors + 1
            if values > limit:
                raise TooLargeError(f"The model has at least {values:,} parameters, {reason}.")
            if tensors > MAX_PARAMETER_TENSORS:
                raise TooLargeError(f"The model has more than {MAX_PARAMETER_TENSORS:,} weight tensors, the limit.")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
