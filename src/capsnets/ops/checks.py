"""Checks of shapes and options. Each error says what was given and what would work."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

from torch import Tensor

Pair = tuple[int, int]
Size = int | Pair


def check_shape(owner: str, tensor: Tensor, **axes: int | None) -> None:
    """Raise `ValueError` unless `tensor` has exactly `axes`; `None` allows any size."""
    fits = tensor.ndim == len(axes)
    for size, expected in zip(tensor.shape, axes.values(), strict=False):  # a generator would take twice as long
        fits = fits and (expected is None or size == expected)
    if not fits:
        wanted = ", ".join(name if size is None else f"{name}={size}" for name, size in axes.items())
        raise ValueError(f"{owner} takes the shape [{wanted}], but got {list(tensor.shape)}.")


def check_capsule_map(owner: str, tensor: Tensor, capsules: int | None = None, dim: int | None = None) -> None:
    """Require `[batch, capsules, dim, H, W]`."""
    check_shape(owner, tensor, batch=None, capsules=capsules, dim=dim, H=None, W=None)


def check_capsule_set(owner: str, tensor: Tensor, capsules: int | None = None, dim: int | None = None) -> None:
    """Require `[batch, capsules, dim]`."""
    check_shape(owner, tensor, batch=None, capsules=capsules, dim=dim)


def check_capsules(owner: str, tensor: Tensor, capsules: int | None = None, dim: int | None = None) -> None:
    """Require a capsule map or a capsule set."""
    check = check_capsule_set if tensor.ndim <= 3 else check_capsule_map
    check(owner, tensor, capsules, dim)


def as_pair(owner: str, name: str, value: int | Sequence[int], minimum: int = 1) -> Pair:
    """Read an option that is one whole number, or one each for the height and the width."""
    if type(value) is tuple and tuple(map(type, value)) == (int, int) and min(value) >= minimum:  # as layers store it
        return value
    height, width = as_sizes(owner, name, value, 2, minimum)
    return height, width


def as_sizes(owner: str, name: str, value: int | Sequence[int], count: int, minimum: int = 1) -> tuple[int, ...]:
    """Read an option that is one whole number, or one for each of `count` axes."""
    sizes = tuple(value) if isinstance(value, Sequence) else (value,) * count
    if len(sizes) != count or not all(isinstance(size, Integral) and size >= minimum for size in sizes):
        wanted = ("one whole number", "one or two whole numbers", "one or three whole numbers")[count - 1]
        raise ValueError(f"{owner} takes {wanted} of at least {minimum} for {name}, but got {value!r}.")
    return tuple(map(int, sizes))


def check_choice(owner: str, name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ValueError(f"{owner} takes {', '.join(map(repr, choices))} for {name}, but got {value!r}.")


def check_positive(owner: str, **sizes: int) -> None:
    """Raise `ValueError` unless each of `sizes` is a whole number of at least 1."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{owner} takes a whole number of at least 1 for {name}, but got {size!r}.")


def check_above_zero(owner: str, **values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 < value < math.inf:
            raise ValueError(f"{owner} takes a number above 0 for {name}, but got {value!r}.")
