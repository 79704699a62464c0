"""PT-CapsNet's Table 1: the order of the stages, the kind of logits and the activation, in pt_small."""

from itertools import product

from capsnets.studies.cells import Cell, Request, Row, read_data, training_columns
from capsnets.studies.tables import Table, grouped, spread
from capsnets.training.run import Run

UNUSED = ("models", "run", "batch_sizes")
_VARIANTS = (("tune", "predict"), ("generated", "lengths"), ("relu", "squash", "swish"))


def cells(request: Request) -> list[Cell]:
    data_sets = request.data or ("mnist", "fashion-mnist", *["kmnist"] * (not request.is_short))
    budget, seeds = request.budget(1, 20_000), range(request.seeds or (2 if request.is_short else 5))
    if request.is_short:  # augmentation only slows one epoch
        budget |= {"batch_size": 128, "shift": 0, "rotate": 0.0, "zoom": 0.0, "flip": False}
    found = [read_data(text) for text in data_sets]
    if len({name for name, _ in found}) < len(found):
        found = [(text, data) for text, (_, data) in zip(data_sets, found, strict=True)]
    return [
        Cell(
            {"data": name, "first stage": first, "logits": logits, "activation": activation, "seed": seed},
            {"model": "pt_small", "data": data, "seed": seed, **budget}
            | {"options": {"tune_first": first == "tune", "logits": logits, "activation": activation}},
            _measure,
        )
        for seed, (name, data), first, logits, activation in product(seeds, found, *_VARIANTS)
    ]


def _measure(run: Run) -> list[Row]:
    return [training_columns(run) | {"test error": 1 - run.metrics["test"]["accuracy"]}]


def tables(rows: list[Row]) -> list[Table]:
    keys, lines = ("first stage", "logits", "activation"), []
    for variant, own in grouped(rows, *keys).items():
        counts = " / ".join(dict.fromkeys(f"{row['parameters']:,}" for row in own if "parameters" in row))
        lines.append([*variant, counts, *(spread(seeds, "test error") for seeds in grouped(own, "data").values())])
    return [
        Table("Test error, %", [*keys, "parameters", *(name for (name,) in grouped(rows, "data"))], lines, len(keys))
    ]
