"""Time forward plus backward of one PT unit (layer, batch norm, ReLU) on the CPU, on each path."""

import argparse
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.baseline import to_baseline
from benchmarks.harness import Workload, compare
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
PATHS = ("kernels", "definition", "baseline")


def build(path: str, batch: int, side: int, *sizes: int) -> Workload:
    *widths, kernel_size, stride = sizes
    unit = nn.Sequential(
        PTConv2d(*widths, kernel_size, stride, kernel_size // 2), CapsuleBatchNorm(widths[2], activation="relu")
    )
    # Each path gets its input, and its output's gradient, in the layout that its own layers return.
    inputs = new_capsule_map(torch.empty(0), (batch, *widths[:2], side, side)).normal_()
    if path == "baseline":
        unit, inputs = to_baseline(unit), inputs.contiguous()
    inputs.requires_grad_()
    grads: list[Tensor] = []

    def forward() -> Tensor:
        with use_kernels(path == "kernels"):
            return unit(inputs)

    def finish(outputs: Tensor) -> None:
        if not grads:
            grads.append(torch.randn_like(outputs))
        torch.autograd.grad(outputs, (inputs, *unit.parameters()), grads)

    return Workload(unit, forward, finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--huge-pages", action="store_true", help="let torch use huge pages, on every path")
    arguments = parser.parse_args()

    print("| Unit | Input | Kernels, ms | Definition, ms | Baseline, ms | Baseline / kernels |")
    print("|---|---|--:|--:|--:|--:|")
    for shape in SHAPES:
        results = compare(
            {path: partial(build, path, *shape) for path in PATHS}, arguments.rounds, arguments.huge_pages
        )
        times = [1000 * results[path].seconds for path in PATHS]
        unit = "{2}x{3} -> {4}x{5}, k{6}, s{7} | {0} of {1}x{1}".format(*shape)
        print(f"| {unit} | {' | '.join(f'{time:.1f}' for time in times)} | {times[-1] / times[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
