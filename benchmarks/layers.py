"""Time forward plus backward of one PT unit (layer, batch norm, ReLU) on the CPU, on each path."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from benchmarks.baseline import to_baseline
from benchmarks.harness import Workload, compare_here, differentiator
from capsnets.nn import CapsuleBatchNorm, PTConv2d
from capsnets.ops import use_kernels
from capsnets.ops.layout import new_capsule_map

# batch, side, in_capsules, in_dim, out_capsules, out_dim, kernel size, stride
SHAPES = (
    (128, 32, 8, 4, 8, 4, 3, 1),
    (128, 8, 16, 8, 16, 8, 3, 1),
    (16, 32, 80, 4, 80, 4, 3, 1),
    (64, 32, 57, 3, 24, 3, 1, 1),
    (128, 1, 512, 8, 10, 16, 1, 1),
    (32, 28, 6, 3, 6, 3, 3, 1),
    (8, 56, 18, 8, 36, 8, 3, 2),
    (2, 224, 16, 4, 16, 4, 3, 1),
    (1, 32, 16, 4, 16, 4, 3, 1),
)
PATHS = ("capsnets", "definition", "baseline")


def unit(*sizes: int) -> nn.Module:
    *widths, kernel_size, stride = sizes
    conv = PTConv2d(*widths, kernel_size, stride, kernel_size // 2)
    return nn.Sequential(conv, CapsuleBatchNorm(widths[2], activation="relu"))


def build(make: Callable[[], nn.Module], shape: tuple[int, ...], path: str) -> Workload:
    layer = nn.Sequential(make())
    # Each path gets its input, and its output's gradient, in the layout that its own layers return.
    inputs = new_capsule_map(torch.empty(0), shape).normal_() if len(shape) == 5 else torch.randn(shape)
    if path == "baseline":
        layer, inputs = to_baseline(layer), inputs.contiguous()
    leaves = (inputs.requires_grad_(), *layer.parameters())
    run = use_kernels(False)(layer) if path == "definition" else layer
    return Workload(layer, partial(run, inputs), differentiator(leaves))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print("| Unit | Input | Kernels, ms | Definition, ms | Baseline, ms | Baseline / kernels |")
    print("|---|---|--:|--:|--:|--:|")
    for batch, side, *sizes in SHAPES:
        case = (partial(unit, *sizes), (batch, *sizes[:2], side, side))
        times = [1000 * seconds for seconds in compare_here([build(*case, path) for path in PATHS], arguments.rounds)]
        name = "{2}x{3} -> {4}x{5}, k{6}, s{7} | {0} of {1}x{1}".format(batch, side, *sizes)
        print(f"| {name} | {' | '.join(f'{time:.1f}' for time in times)} | {times[-1] / times[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
