"""Noticing any change to a model. An edit through `.data`, a hook or a new attribute leaves no other trace."""

import ctypes
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

_PLAIN_VALUES = (bool, int, float, str, type(None), dict, set, nn.Module)


class Snapshot:
    """The attributes, children and hooks of each of `model`'s layers, and the values of some `tensors` on the CPU."""

    def __init__(self, model: nn.Module, tensors: Sequence[Tensor]) -> None:
        attributes = [vars(layer) for layer in model.modules()]
        # A layer keeps its parameters, children and hooks in dicts among its attributes.
        self._tables = attributes + [
            value for table in attributes for value in table.values() if isinstance(value, dict)
        ]
        self._old_tables = [{name: _comparable(value) for name, value in table.items()} for table in self._tables]
        self._tensors = list(tensors)
        self._storages = [tensor.untyped_storage() for tensor in tensors]  # so that their addresses are not reused
        self._old_layouts = self._layouts()
        self._memory = list(map(_memory_of, tensors))
        self._old_bytes = list(map(bytes, self._memory))

    def is_current(self) -> bool:
        """Each comparison runs in C, since this is asked before every prediction."""
        return (
            self._old_tables == self._tables
            and self._old_layouts == self._layouts()  # before the memory is read, which may have moved
            and all(map(bytes.startswith, self._old_bytes, self._memory))  # `==` would need a copy
        )

    def _layouts(self) -> list[list[Any]]:
        return [list(map(ask, self._tensors)) for ask in (Tensor.data_ptr, Tensor.size, Tensor.stride)]


class _Identical:
    """Equals one object alone, for those such as tensors whose own `==` means something else."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return self.value is other


def _comparable(value: Any) -> Any:
    is_sizes = isinstance(value, tuple) and all(isinstance(item, int) for item in value)
    return value if is_sizes or isinstance(value, _PLAIN_VALUES) else _Identical(value)


def _memory_of(tensor: Tensor) -> Any:
    """The bytes from its first value to its last, where they lie."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return (ctypes.c_char * size).from_address(tensor.data_ptr())
