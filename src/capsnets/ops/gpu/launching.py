"""Sizing and starting Triton kernels."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
import triton
from torch import Tensor

from capsnets.ops.dispatch import building

PROGRAMS = 1024
"""Enough to fill any GPU several times over. Each leaves partial sums, so more would only cost memory."""

_fastest: dict[Hashable, str] = {}


def padded(size: int, least: int = 1) -> int:
    """Tiles have sides that are powers of two."""
    return max(least, triton.next_power_of_2(size))


def divide_tiles(tiles: int, other_programs: int) -> tuple[int, int]:
    """How many programs take `tiles` along one axis of the grid, and how many each takes."""
    steps = math.ceil(tiles / max(1, PROGRAMS // other_programs))
    return math.ceil(tiles / steps), steps


def count_programs(tiles: int, other_programs: int) -> int:
    """For a kernel whose programs take turns at the `tiles`, and so need not know how many there are."""
    return divide_tiles(tiles, other_programs)[0]


def in_groups(count: int) -> dict[str, int]:
    """`count` as `groups * GROUP`. Only `GROUP` is compiled in, which is all that wide loads need to be known."""
    group = math.gcd(count, 8)
    return {"groups": count // group, "GROUP": group}


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **constants: Any) -> None:
    """On the device of `first`, which need not be the current one."""
    with torch.cuda.device(first.device.index if first.is_cuda else -1), building("gpu"):
        kernel[grid](first, *arguments, **constants)


def new_floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def run_fastest[Result](device: torch.device, key: Hashable, ways: Mapping[str, Callable[[], Result]]) -> Result:
    """Run whichever of `ways` was quickest when `key` was first seen, as cuDNN's benchmark mode does."""
    if (device, key) not in _fastest:
        if len(ways) == 1 or device.type != "cuda" or torch.cuda.is_current_stream_capturing():
            return next(iter(ways.values()))()
        with torch.cuda.device(device):
            torch.cuda.synchronize()  # they are timed on another stream, in a graph, as the step will run them
            _fastest[device, key] = min(ways, key=lambda name: triton.testing.do_bench_cudagraph(ways[name], rep=2))
    return ways[_fastest[device, key]]()
