"""Time a CPU training step of mixcaps_resnet beside its backbone alone, and MixCaps beside inverted routing."""

import argparse
from functools import partial
from itertools import product

import torch
from torch import Tensor

import capsnets
from benchmarks.harness import Workload, compare
from capsnets.data.named import find_named
from capsnets.tasks import get_task
from capsnets.training.setup.recipes import apply_recipe

FORMS = {"CIFAR-10": {}, "CIFAR-100": {"num_classes": 100, "dim": 36}}


def build(form: str, batch_size: int, whole: bool) -> Workload:
    model = capsnets.create_model("mixcaps_resnet", **FORMS[form])
    return training_step(model if whole else model.features, batch_size)


def training_step(network: torch.nn.Module, batch_size: int) -> Workload:
    images = torch.randn(batch_size, 3, 32, 32)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6, momentum=0.9, weight_decay=5e-4, nesterov=True)
    grads: list[Tensor] = []

    def finish(outputs: Tensor) -> None:
        if not grads:
            grads.append(torch.randn_like(outputs) / batch_size)
        outputs.backward(grads)
        optimizer.step()
        optimizer.zero_grad()

    return Workload(network, partial(network, images), finish)


def build_as_printed(name: str, data: str, batch_size: int) -> Workload:
    """A model in the form that it has on `data`. Inverted routing takes one pass, its fewest."""
    given = {"model": name, "recipe": "paper", "options": {"iterations": 1} if name.startswith("inverted") else {}}
    options = apply_recipe(get_task("classification"), given, find_named(data)).options
    return training_step(capsnets.create_model(name, 100 if data == "cifar100" else 10, **options), batch_size)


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

    print("\n| Backbone | Data | Batch | MixCaps, ms | Inverted routing, ms | Ratio |\n|---|---|--:|--:|--:|--:|")
    for backbone, data, batch_size in product(("simple", "resnet"), ("cifar10", "cifar100"), arguments.batch_sizes):
        names = (f"mixcaps_{backbone}", f"inverted_{backbone}")
        contenders = {name: partial(build_as_printed, name, data, batch_size) for name in names}
        mix, inverted = (1000 * result.seconds for result in compare(contenders, arguments.rounds, False).values())
        print(f"| {backbone} | {data} | {batch_size} | {mix:.0f} | {inverted:.0f} | {mix / inverted:.2f} |", flush=True)


if __name__ == "__main__":
    main()
