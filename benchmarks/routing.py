"""Time forward plus backward of each routed layer on the CPU, beside the plain baseline and the released code."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import routing_baseline
from benchmarks.harness import Workload, compare, differentiator
from benchmarks.routing_peers import checkouts_with, load_peer
from capsnets import nn


class Case(NamedTuple):
    build: Callable[[], torch.nn.Module]
    batch: int
    side: int | None = None
    """Of the input map, if the layer takes one."""

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in self.build.keywords.items()]
        layer = "`{}` {}x{} -> {}x{}".format(self.build.func.__name__, *self.build.args)
        return f"{', '.join([layer, *options])} | {self.batch}" + (f" of {self.side}x{self.side}" if self.side else "")


HALVING = {"kernel_size": 3, "stride": 2}
CASES = {
    "dynamic": [
        Case(partial(nn.DynamicLinear, 1152, 8, 10, 16), 128),
        Case(partial(nn.DynamicLinear, 2048, 8, 43, 16), 16),
        Case(partial(nn.DynamicConv2d, 8, 8, 16, 8, kernel_size=3), 16, 12),
    ],
    "inverted": [
        Case(partial(nn.InvertedConv2d, 32, 16, 32, 16, **HALVING, iterations=1), 16, 16),
        Case(partial(nn.InvertedConv2d, 32, 16, 32, 16, **HALVING), 16, 16),
        Case(partial(nn.InvertedLinear, 800, 16, 10, 16), 128),
        Case(partial(nn.InvertedConv2d, 16, 36, 24, 36, kernel_size=3), 8, 7),
    ],
    "self-routing": [
        Case(partial(nn.SelfRoutingConv2d, 32, 16, 32, 16, **HALVING, padding=1), 16, 8),
        Case(partial(nn.SelfRoutingConv2d, 16, 8, 16, 8, kernel_size=3), 32, 8),
        Case(partial(nn.SelfRoutingLinear, 512, 16, 20, 16), 64),
    ],
    "em": [
        Case(partial(nn.EMConv2d, 32, 16, 32, 16, **HALVING), 8, 14),
        Case(partial(nn.EMConv2d, 16, 16, 16, 16, kernel_size=3), 32, 6),
        Case(partial(nn.EMLinear, 512, 16, 10, 16), 64),
    ],
    "mix": [
        Case(partial(nn.MixLinear, 8192, 16, 10, 16), 64),
        Case(partial(nn.MixLinear, 8192, 36, 100, 36), 16),
        Case(partial(nn.MixLinear, 1568, 16, 7, 16), 128),
    ],
}


def draw_inputs(case: Case) -> list[Tensor]:
    """Poses of about unit length, and activations if the layer takes them."""
    (capsules, dim, *_), grid = case.build.args, (case.side,) * 2 if case.side else ()
    poses, activations = (
        torch.randn(case.batch, capsules, dim, *grid) / dim**0.5,
        torch.rand(case.batch, capsules, *grid),
    )
    return [poses, activations] if case.build.func.__name__.startswith(("EM", "SelfRouting")) else [poses]


def build(case: Case, contender: str | Path) -> Workload:
    torch.manual_seed(0)
    layer, inputs = case.build(), draw_inputs(case)
    if contender == "capsnets":
        run = layer if len(inputs) == 1 else lambda *pair: layer(pair)
    elif contender == "baseline":
        run = partial(routing_baseline.run, layer)
    else:
        layer, arrange, run = load_peer(contender, layer)
        inputs = [arrange(tensor).contiguous() for tensor in inputs]
    leaves = [*(tensor.requires_grad_() for tensor in inputs), *layer.parameters()]
    return Workload(layer, partial(run, *inputs), differentiator(leaves))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routers", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", type=Path, help="a folder with the checkouts that routing_peers.py names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--huge-pages", action="store_true", help="let torch use huge pages, for every contender")
    arguments = parser.parse_args()

    print("| Layer | Input | Ours, ms | Kept, MB | First call, s | Baseline: time, kept | Fastest peer: time, kept |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in (case for router in arguments.routers for case in CASES[router]):
        peers = [arguments.peers / name for name in checkouts_with(case.build())] if arguments.peers else []
        contenders = {str(name): partial(build, case, name) for name in ("capsnets", "baseline", *peers)}
        ours, baseline, *theirs = compare(contenders, arguments.rounds, arguments.huge_pages).values()
        ratios = [
            f"{other.seconds / ours.seconds:.1f}x, {other.saved_mb / ours.saved_mb:.1f}x" if other else ""
            for other in (baseline, min(theirs, default=None))
        ]
        costs = f"{1000 * ours.seconds:.1f} | {ours.saved_mb:.1f} | {ours.first_seconds:.1f}"
        print(f"| {case} | {costs} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
