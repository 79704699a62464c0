"""Time a CPU training step of each PT classifier beside the plain baseline, the authors' code and its CNN twin."""

import argparse
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import capsnets
from benchmarks import authors
from benchmarks.baseline import to_baseline
from benchmarks.harness import Workload, compare

BATCH_SIZES = {"pt_resnet110": 128, "pt_capsnet": 128, "pt_densenet100": 64, "pt_wrn28": 32, "pt_small": 128}
SETTINGS = ("bfloat16", "channels-last")


def build(model: str, contender: str, batch_size: int, checkout: Path | None, setting: str | None = None) -> Workload:
    torch.manual_seed(0)
    if contender == "authors":
        network = authors.load_network(checkout, model)
    else:
        network = capsnets.create_model(model.removeprefix("pt_") if contender == "CNN twin" else model)
        network = to_baseline(network) if contender == "baseline" else network
    if setting == "channels-last" or contender == "CNN twin":
        for weight in network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=torch.channels_last)
    images, labels = torch.randn(batch_size, 3, 32, 32), torch.randint(10, (batch_size,))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, nesterov=True)

    def forward() -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=setting == "bfloat16"):
            return F.cross_entropy(network(images), labels)

    def finish(loss: Tensor) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return Workload(network, forward, finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BATCH_SIZES, default=list(BATCH_SIZES))
    parser.add_argument("--authors", type=Path, help="a checkout of Christinepan881/PT-CapsNet")
    parser.add_argument("--batch-size", type=int, help="by default each model's own")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--also", nargs="+", choices=SETTINGS, default=[], help="time the peer in these settings too")
    parser.add_argument("--huge-pages", action="store_true", help="let torch use huge pages, for every contender")
    arguments = parser.parse_args()

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}\n")
    print("| Model | Code | Parameters | Step, s | Times ours | Kept for backward, MB | Peak, MB | First step, s |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for model in arguments.models:
        batch_size = arguments.batch_size or BATCH_SIZES[model]
        peers = ["baseline", "authors"] if arguments.authors and model in authors.NETWORKS else ["baseline"]
        twins = ["CNN twin"] if model in authors.NETWORKS else []
        contenders = {
            name: partial(build, model, name, batch_size, arguments.authors) for name in ("capsnets", *peers, *twins)
        }
        contenders |= {f"{peers[-1]}, {setting}": partial(contenders[peers[-1]], setting) for setting in arguments.also}
        results = compare(contenders, arguments.rounds, arguments.huge_pages)
        for name, result in results.items():
            print(
                f"| `{model}`, batch {batch_size} | {name} | {result.parameters:,} | {result.seconds:.3f} "
                f"| {result.seconds / results['capsnets'].seconds:.2f} | {result.saved_mb:,.0f} "
                f"| {result.peak_mb:,.0f} | {result.first_seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
