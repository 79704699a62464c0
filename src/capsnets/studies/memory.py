"""MixCaps' Table VI: the memory of a training step against the batch size, for CIFAR-100."""

from functools import partial
from itertools import product
from typing import Any

import torch

from capsnets.data.named import find_named
from capsnets.deploy.devices import choose_device
from capsnets.models import resolve_model
from capsnets.ops.checks import check_positive
from capsnets.studies.cells import Cell, Row, StudyArguments
from capsnets.studies.costs import peak_megabytes
from capsnets.studies.tables import Table, grouped
from capsnets.tasks import get_task
from capsnets.training.setup.recipes import apply_recipe, recipes_of

REFUSED_ARGUMENTS = ("data", "seeds", "epochs", "max_images", "run")
_PAPER_TABLE = "mixcaps-6"
_SHORT_MODELS = ("inverted_simple", "mixcaps_hybrid", "mixcaps_simple")
_CLASSES = 100


def cells(arguments: StudyArguments) -> list[Cell]:
    sizes = arguments.batch_sizes or ((2, 8, 32) if arguments.is_short else (2, 4, 8, 16, 32))
    check_positive("The memory study", batch_sizes=min(sizes))
    device = choose_device(arguments.device)
    return [
        Cell({"model": text, "batch": size}, None, partial(_measure, settings, size, device), device.type)
        for (text, settings), size in product(arguments.read_models(_SHORT_MODELS, _PAPER_TABLE).items(), sizes)
    ]


def _measure(settings: dict[str, Any], batch_size: int, device: torch.device, _: None) -> list[Row]:
    info = resolve_model(settings["model"])
    task = get_task(info.task or "classification")
    recipe = "paper" if "paper" in recipes_of(task, info.name) else "default"
    config = apply_recipe(task, settings | {"model": info.name, "recipe": recipe}, find_named("cifar100"))
    with torch.random.fork_rng(devices=[]):
        model = info.create(_CLASSES, 3, None, config.options).to(device)
        return [{"peak MB": peak_megabytes(model, batch_size)}]


def tables(rows: list[Row]) -> list[Table]:
    lines = [
        [model, *(row.get("failure") or f"{row['peak MB']:,.0f}" for row in group)]
        for (model,), group in grouped(rows, "model").items()
    ]
    return [
        Table(
            "Peak memory of the tensors, MB", ["model", *(f"batch {size}" for (size,) in grouped(rows, "batch"))], lines
        )
    ]
