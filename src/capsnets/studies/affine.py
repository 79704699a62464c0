"""PT-CapsNet's Table 2: accuracy when the training and the test images are shifted and turned at random."""

import zlib
from functools import partial
from itertools import product
from typing import Any

import torch

from capsnets.data.augment import draw_warps, warp
from capsnets.deploy import weights
from capsnets.settings import AugmentationSettings
from capsnets.studies.cells import (
    Cell,
    Row,
    StudyArguments,
    fingerprint,
    read_data,
    split_model,
    training_columns,
)
from capsnets.studies.tables import Table, column_mean, grouped, mean_and_deviation, model_title
from capsnets.tasks import Task
from capsnets.tasks.classification import Classification
from capsnets.training.evaluation import open_split
from capsnets.training.setup.request import make_request

REFUSED_ARGUMENTS = ("batch_sizes",)
GRID = ((0, 0), (2, 30), (2, 60), (2, 90), (2, 180))
"""The largest shift in pixels, and the largest turn in degrees."""
_SHORT_MODELS = ("pt_capsnet", "resnet110:{depth: 20}", "efficient_capsnet", "sovnet")
_PAPER_TABLE = "pt-2"
_SHORT_TEST_IMAGES = 2000


def cells(arguments: StudyArguments) -> list[Cell]:
    most = _SHORT_TEST_IMAGES if arguments.is_short else None
    if arguments.run:
        if len(arguments.models or ()) > 1 or any((arguments.seeds, arguments.epochs, arguments.max_images)):
            raise ValueError(
                "Testing a run trains nothing, so it takes no seeds, epochs or max_images, and no models but its own."
            )
        model = split_model(arguments.models[0])[0] if arguments.models else None
        data = read_data(arguments.one_data_set(""))[1] if arguments.data else None
        identity = (zlib.crc32(weights.find_weights(arguments.run).read_bytes()), data and fingerprint(data), most)
        labels = {"model": arguments.run, "trained with": "its own", "seed": ""}
        return [Cell(labels, None, lambda _: _test(arguments.run, data, arguments.device, most, model), identity)]

    _, data = read_data(arguments.one_data_set("fashion-mnist" if arguments.is_short else "cifar10"))
    models = arguments.read_models(_SHORT_MODELS, _PAPER_TABLE)
    for model_settings in models.values():
        request = make_request(data=data, **model_settings)
        _require_classifier(request.info.name, request.task)
    settings = arguments.budget(1, 12_000) | {"data": data, "zoom": 0.0, "flip": False, "settle": 0.0}
    settings |= {"batch_size": 64} if arguments.is_short else {}
    return [
        Cell(
            {"model": text, "trained with": _title(shift, turn), "seed": seed},
            settings | models[text] | {"shift": shift, "rotate": float(turn), "seed": seed},
            partial(_measure, device=arguments.device, most=most),
            most,
            [{"tested with": _title(*limits)} for limits in GRID],
        )
        for seed, text, (shift, turn) in product(range(arguments.seeds or 1), models, GRID)
    ]


def _measure(run: Any, device: str, most: int | None) -> list[Row]:
    return [training_columns(run) | row for row in _test(run, None, device, most)]


def _test(run: Any, data: str | None, device: str, most: int | None, model: str | None = None) -> list[Row]:
    """Every model sees the same images, moved in the same way."""
    predictor = weights.load(run, device, model=model)
    _require_classifier(predictor.model.problem.model_name, predictor.task)
    split = open_split(run, predictor, data).at_most(most)
    warps = {
        _title(shift, turn): draw_warps(
            AugmentationSettings(shift=shift, rotate=turn), len(split), torch.Generator().manual_seed(0)
        )
        for shift, turn in GRID
    }
    right = dict.fromkeys(warps, 0)
    batches = torch.arange(len(split)).split(predictor.batch_size)
    for indices, images, labels in zip(batches, split.images(batches), split.targets(batches), strict=True):
        for title, matrices in warps.items():
            right[title] += int((predictor.scores(warp(images, matrices[indices])).argmax(1) == labels).sum())
    return [
        {"tested with": title, "images": len(split), "accuracy": count / len(split)} for title, count in right.items()
    ]


def _require_classifier(model: str, task: Task) -> None:
    if not isinstance(task, Classification):
        raise ValueError(f"The affine study takes classifiers, but {model} is for {task.name}.")


def _title(shift: int, turn: int) -> str:
    return f"{shift} px, {turn}°"


def tables(rows: list[Row]) -> list[Table]:
    results = []
    for (model,), group in grouped(rows, "model").items():
        grid = {name: grouped(line, "tested with").values() for (name,), line in grouped(group, "trained with").items()}
        lines = [[name, *(mean_and_deviation(seeds, "accuracy") for seeds in line)] for name, line in grid.items()]
        heat = [[column_mean(seeds, "accuracy") for seeds in line] for line in grid.values()]
        size = f", {group[0]['parameters']:,} parameters" if "parameters" in group[0] else ""
        header = [
            "trained with \N{DOWNWARDS ARROW}, tested with \N{RIGHTWARDS ARROW}",
            *(_title(*limits) for limits in GRID),
        ]
        results.append(Table(f"{model_title(model, group)}{size}: test accuracy, %", header, lines, heat=heat))
    return results
