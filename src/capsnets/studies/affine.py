"""PT-CapsNet's Table 2: accuracy when the training and the test images are shifted and turned at random."""

import zlib
from functools import partial
from itertools import product
from typing import Any

import torch

from capsnets.data.augment import Augmentation, warp
from capsnets.deploy import weights
from capsnets.studies.cells import Cell, Request, Row, fingerprint, read_data, read_model, training_columns
from capsnets.studies.tables import Table, grouped, mean_of, model_title, spread
from capsnets.tasks import task_of
from capsnets.training.evaluation import open_split

UNUSED = ("batch_sizes",)
GRID = ((0, 0), (2, 30), (2, 60), (2, 90), (2, 180))
"""The largest shift in pixels, and the largest turn in degrees."""
_SHORT_MODELS = ("pt_capsnet", "resnet110:{depth: 20}", "efficient_capsnet", "sovnet")
_PAPER_MODELS = ("capsnet", "em_capsnet", "gcaps", "sr_capsnet", "deepcaps:{side: 32}", "sovnet", "pt_capsnet")
_SHORT_TEST_IMAGES = 2000


def cells(request: Request) -> list[Cell]:
    most = _SHORT_TEST_IMAGES if request.is_short else None
    if request.run:
        if any((request.models, request.seeds, request.epochs, request.max_images)):
            raise ValueError("Testing a run trains nothing, so it takes no models, seeds, epochs or max_images.")
        data = read_data(request.one_data_set(""))[1] if request.data else None
        identity = (zlib.crc32(weights.find_weights(request.run).read_bytes()), data and fingerprint(data), most)
        labels = {"model": request.run, "trained with": "its own", "seed": ""}
        return [Cell(labels, None, lambda _: _test(request.run, data, request.device, most), identity)]

    _, data = read_data(request.one_data_set("fashion-mnist" if request.is_short else "cifar10"))
    models = {
        text: read_model(text) for text in request.models or (_SHORT_MODELS if request.is_short else _PAPER_MODELS)
    }
    for own in models.values():
        _require_classifier(own["model"])
    settings = request.budget(1, 12_000) | {"data": data, "zoom": 0.0, "flip": False, "settle": 0.0}
    settings |= {"batch_size": 64} if request.is_short else {}
    return [
        Cell(
            {"model": text, "trained with": _title(shift, turn), "seed": seed},
            settings | models[text] | {"shift": shift, "rotate": float(turn), "seed": seed},
            partial(_measure, device=request.device, most=most),
            most,
            [{"tested with": _title(*own)} for own in GRID],
        )
        for seed, text, (shift, turn) in product(range(request.seeds or 1), models, GRID)
    ]


def _measure(run: Any, device: str, most: int | None) -> list[Row]:
    return [training_columns(run) | row for row in _test(run, None, device, most)]


def _test(run: Any, data: str | None, device: str, most: int | None) -> list[Row]:
    """Every model sees the same images, moved in the same way."""
    predictor = weights.load(run, device)
    _require_classifier(predictor.model.problem.model_name)
    split, right = open_split(run, predictor, data).at_most(most), dict.fromkeys(GRID, 0)
    draws = {own: Augmentation(*own).draw(len(split), torch.Generator().manual_seed(0)) for own in GRID}
    batches = torch.arange(len(split)).split(predictor.batch_size)
    for places, images, labels in zip(batches, split.images(batches), split.targets(batches), strict=True):
        for own, matrices in draws.items():
            right[own] += int((predictor.scores(warp(images, matrices[places])).argmax(1) == labels).sum())
    return [{"tested with": _title(*own), "images": len(split), "accuracy": right[own] / len(split)} for own in GRID]


def _require_classifier(model: str) -> None:
    if task_of(model).name != "classification":
        raise ValueError(f"The affine study takes classifiers, but {model} is for {task_of(model).name}.")


def _title(shift: int, turn: int) -> str:
    return f"{shift} px, {turn}°"


def tables(rows: list[Row]) -> list[Table]:
    found = []
    for (model,), own in grouped(rows, "model").items():
        grid = {name: grouped(line, "tested with").values() for (name,), line in grouped(own, "trained with").items()}
        lines = [[name, *(spread(seeds, "accuracy") for seeds in line)] for name, line in grid.items()]
        heat = [[mean_of(seeds, "accuracy") for seeds in line] for line in grid.values()]
        size = f", {own[0]['parameters']:,} parameters" if "parameters" in own[0] else ""
        header = ["trained with \N{DOWNWARDS ARROW}, tested with \N{RIGHTWARDS ARROW}", *(_title(*own) for own in GRID)]
        found.append(Table(f"{model_title(model, own)}{size}: test accuracy, %", header, lines, heat=heat))
    return found
