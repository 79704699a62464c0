"""PT-CapsNet's Table 1: the order of the stages, the kind of logits and the activation, in pt_small."""

from itertools import product

from capsnets.studies.cells import Cell, Row, StudyArguments, read_data, training_columns
from capsnets.studies.tables import Table, grouped, mean_and_deviation
from capsnets.training.run import Run

REFUSED_ARGUMENTS = ("models", "run", "batch_sizes")
_SHORT_DATA = ("mnist", "fashion-mnist")
_PAPER_DATA = (*_SHORT_DATA, "kmnist")
_VARIANTS = (("tune", "predict"), ("generated", "lengths"), ("relu", "squash", "swish"))


def cells(arguments: StudyArguments) -> list[Cell]:
    data_sets = arguments.data or (_SHORT_DATA if arguments.is_short else _PAPER_DATA)
    budget = arguments.budget(1, 20_000)
    seeds = range(arguments.seeds or (2 if arguments.is_short else 5))
    if arguments.is_short:  # augmentation only slows one epoch
        budget |= {"batch_size": 128, "shift": 0, "rotate": 0.0, "zoom": 0.0, "flip": False}
    located = [read_data(text) for text in data_sets]
    if len({name for name, _ in located}) < len(located):
        located = [(text, data) for text, (_, data) in zip(data_sets, located, strict=True)]
    return [
        Cell(
            {"data": name, "first stage": first, "logits": logits, "activation": activation, "seed": seed},
            {"model": "pt_small", "data": data, "seed": seed, **budget}
            | {"options": {"tune_first": first == "tune", "logits": logits, "activation": activation}},
            _measure,
        )
        for seed, (name, data), first, logits, activation in product(seeds, located, *_VARIANTS)
    ]


def _measure(run: Run) -> list[Row]:
    return [training_columns(run) | {"test error": 1 - run.metrics["test"]["accuracy"]}]


def tables(rows: list[Row]) -> list[Table]:
    keys, lines = ("first stage", "logits", "activation"), []
    for variant, group in grouped(rows, *keys).items():
        counts = " / ".join(dict.fromkeys(f"{row['parameters']:,}" for row in group if "parameters" in row))
        lines.append(
            [*variant, counts, *(mean_and_deviation(seeds, "test error") for seeds in grouped(group, "data").values())]
        )
    return [
        Table("Test error, %", [*keys, "parameters", *(name for (name,) in grouped(rows, "data"))], lines, len(keys))
    ]
