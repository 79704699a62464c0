"""Time a CPU training step of mixcaps_resnet beside that of its backbone and primary convolution alone."""

import argparse
from functools import partial

import torch
from torch import Tensor

import capsnets
from benchmarks.harness import Workload, compare

FORMS = {"CIFAR-10": {}, "CIFAR-100": {"num_classes": 100, "dim": 36}}


def build(form: str, batch_size: int, whole: bool) -> Workload:
    model = capsnets.create_model("mixcaps_resnet", **FORMS[form])
    network, images = model if whole else model.features, torch.randn(batch_size, 3, 32, 32)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6, momentum=0.9, weight_decay=5e-4, nesterov=True)
    grads: list[Tensor] = []

    def finish(outputs: Tensor) -> None:
        if not grads:
            grads.append(torch.randn_like(outputs) / batch_size)
        outputs.backward(grads)
        optimizer.step()
        optimizer.zero_grad()

    return Workload(network, partial(network, images), finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print("| Form | Batch | Whole step, ms | Backbone and primary convolution, ms | Ratio |\n|---|--:|--:|--:|--:|")
    for form in FORMS:
        for batch_size in arguments.batch_sizes:
            contenders = {str(whole): partial(build, form, batch_size, whole) for whole in (True, False)}
            whole, front = (1000 * result.seconds for result in compare(contenders, arguments.rounds, False).values())
            print(f"| {form} | {batch_size} | {whole:.0f} | {front:.0f} | {whole / front:.2f} |", flush=True)


if __name__ == "__main__":
    main()
