"""Time forward plus backward of the layers at small, large and odd sizes, each beside its plain baseline."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from benchmarks import layers, routing
from benchmarks.harness import Workload, compare_here
from capsnets import nn

Case = tuple[str, str, Callable[[str], Workload]]
"""The layer, its size, and how to build the contenders "capsnets" and "baseline"."""

WIDTHS = ((6, 3), (18, 8))
MAPS = ((1, 8), (1, 32), (256, 8), (1, 224), (1, 512))  # the batch and the side
SETS = tuple(product((1, 256), (2, 10, 1000)))  # the batch and the classes
SET_CAPSULES = 4  # positions that a fully connected layer takes
MAX_VOTES = 2**27  # the baselines store them, several times over
ROUTERS = (
    (nn.DynamicLinear, nn.DynamicConv2d, {}),
    (nn.InvertedLinear, nn.InvertedConv2d, {"pose": "vector"}),
    (nn.EMLinear, nn.EMConv2d, {"pose": "vector"}),
    (nn.SelfRoutingLinear, nn.SelfRoutingConv2d, {}),
    (nn.EfficientLinear, nn.EfficientConv2d, {}),
    (nn.MixLinear, None, {}),
)


def pt_cases() -> Iterator[Case]:
    for (capsules, dim), (batch, side) in product(WIDTHS, MAPS):
        size, shape = f"{capsules}x{dim}, {batch} of {side}x{side}", (batch, capsules, dim, side, side)
        widths = (capsules, dim, capsules, dim)
        for name, build in (
            ("PTConv2d", partial(nn.PTConv2d, *widths, 3, padding=1)),
            ("PTConv2d", partial(nn.PTConv2d, *widths, 3, 2, padding=1)),
            ("PTConv2d", partial(nn.PTConv2d, *widths)),
            ("CapsuleBatchNorm", partial(nn.CapsuleBatchNorm, capsules, activation="relu")),
        ):
            window = f", k{build().kernel_size[0]}, s{build().stride[0]}" if name == "PTConv2d" else ""
            yield name, size + window, partial(layers.build, build, shape)
    for (capsules, dim), (batch, classes) in product(WIDTHS, SETS):
        build, shape = (
            partial(nn.PTLinear, SET_CAPSULES * capsules, dim, classes, dim),
            (batch, SET_CAPSULES * capsules, dim),
        )
        yield "PTLinear", f"{shape[1]}x{dim} -> {classes}, {batch}", partial(layers.build, build, shape)


def routed_cases() -> Iterator[Case]:
    for (linear, conv, options), (capsules, dim) in product(ROUTERS, WIDTHS):
        for batch, classes in SETS:
            count = SET_CAPSULES * capsules
            if batch * count * classes * dim <= MAX_VOTES:
                case = routing.Case(partial(linear, count, dim, classes, dim, **options), batch)
                yield linear.__name__, f"{count}x{dim} -> {classes}, {batch}", partial(routing.build, case)
        for batch, side in MAPS if conv else ():
            if batch * (side // 2) ** 2 * 9 * capsules**2 * dim <= MAX_VOTES:
                case = routing.Case(partial(conv, capsules, dim, capsules, dim, 3, 2, **options), batch, side)
                yield conv.__name__, f"{capsules}x{dim}, {batch} of {side}x{side}", partial(routing.build, case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", nargs="+", help="by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--each", action="store_true", help="print every case too")
    arguments = parser.parse_args()

    ratios: dict[str, dict[str, float]] = {}
    for layer, size, build in (*pt_cases(), *routed_cases()):
        if layer in (arguments.layers or [layer]):
            ours, baseline = compare_here([build("capsnets"), build("baseline")], arguments.rounds)
            ratios.setdefault(layer, {})[size] = baseline / ours
            if arguments.each:
                print(f"{layer} {size}: {1000 * ours:.2f} ms, {baseline / ours:.2f}x", flush=True)
    print("| Layer | Sizes | Baseline / ours: median | Best | Worst | At |\n|---|--:|--:|--:|--:|---|")
    for layer, layer_ratios in ratios.items():
        worst = min(layer_ratios, key=layer_ratios.__getitem__)
        spread = (statistics.median(layer_ratios.values()), max(layer_ratios.values()), layer_ratios[worst])
        print(f"| `{layer}` | {len(layer_ratios)} | {' | '.join(f'{ratio:.1f}' for ratio in spread)} | {worst} |")


if __name__ == "__main__":
    main()
