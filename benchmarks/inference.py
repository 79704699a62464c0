"""Time `Predictor.scores` on the CPU, beside the plain baseline and the authors' code in evaluation mode."""

import argparse
from functools import partial
from pathlib import Path

import torch

import capsnets
from benchmarks import authors
from benchmarks.baseline import to_baseline
from benchmarks.harness import Workload, compare
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.deploy.predictor import Predictor
from capsnets.tasks import get_task


def build(model: str, contender: str, batch_size: int, checkout: Path | None) -> Workload:
    torch.manual_seed(0)
    network, preprocessing = capsnets.create_model(model), Preprocessing((32, 32), (0.5,) * 3, (0.25,) * 3)
    images = torch.randint(256, (batch_size, 3, 32, 32), dtype=torch.uint8)
    if contender == "capsnets":
        forward = partial(
            Predictor(network, get_task("classification"), {}, tuple("0123456789"), preprocessing).scores, images
        )
    else:
        network = authors.load_network(checkout, model) if contender == "authors" else to_baseline(network)
        forward = torch.inference_mode(partial(network.eval(), preprocessing.normalize(images)))
    return Workload(network, forward, lambda _: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["pt_resnet110"])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--authors", type=Path, help="a checkout of Christinepan881/PT-CapsNet")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print("| Model | Batch | Ours, ms | Baseline / ours | Authors / ours |\n|---|--:|--:|--:|--:|")
    for model in arguments.models:
        names = ["capsnets", "baseline", *["authors"] * bool(arguments.authors and model in authors.NETWORKS)]
        for batch_size in arguments.batch_sizes:
            contenders = {name: partial(build, model, name, batch_size, arguments.authors) for name in names}
            ours, *others = (result.seconds for result in compare(contenders, arguments.rounds, False).values())
            ratios = " | ".join(f"{seconds / ours:.2f}" for seconds in others)
            print(f"| `{model}` | {batch_size} | {1000 * ours:.1f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
