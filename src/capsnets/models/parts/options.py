"""Reading the options that several model families share."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from capsnets.models.parts.factory import Width
from capsnets.ops.checks import check_above_zero, check_positive

CapsuleWidths = Sequence[tuple[int, int]]


def capsule_widths(model: str, widths: CapsuleWidths) -> list[Width]:
    """Read a list of `(capsules, dim)` pairs."""
    if not _is_list(widths) or not all(_are_sizes(width) and len(width) == 2 for width in widths):
        raise ValueError(
            f"{model} takes (capsules, dim) pairs for widths, such as [[8, 4], [16, 8]], but got {widths!r}."
        )
    return [Width(*width) for width in widths]


def channel_widths(model: str, name: str, widths: Sequence[int]) -> list[Width]:
    """Read a list of channel counts."""
    if not _are_sizes(widths):
        raise ValueError(f"{model} takes channel counts for {name}, such as [16, 32], but got {widths!r}.")
    return [Width(width) for width in widths]


def scaled(model: str, width: float, widths: list[Width]) -> list[Width]:
    """Multiply the capsules of `widths` by the option `width`."""
    check_above_zero(model, width=width)
    return [Width(max(1, round(width * capsules)), dim) for capsules, dim in widths]


def blocks_per_stage(model: str, depth: int, stages: int, other_layers: int) -> int:
    """How many two-layer blocks each stage has, in a network `depth` layers deep."""
    check_positive(model, depth=depth)
    step = 2 * stages
    blocks, spare = divmod(depth - other_layers, step)
    if blocks < 1 or spare:
        near = other_layers + step * max(blocks, 1)
        raise ValueError(
            f"{model} takes a depth of {step}n + {other_layers}, such as {near} or {near + step}, but got {depth}."
        )
    return blocks


def check_square(model: str, dim: int) -> None:
    """Require the size of a matrix pose."""
    check_positive(model, dim=dim)
    if dim == 1 or math.isqrt(dim) ** 2 != dim:
        raise ValueError(f"{model} has matrix poses, so it takes a square dim such as 16 or 36, but got {dim}.")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _are_sizes(values: Any) -> bool:
    return _is_list(values) and all(isinstance(value, Integral) and int(value) >= 1 for value in values)
