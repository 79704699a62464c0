"""PT-CapsNet's Tables 3-7 and MixCaps' Tables II-V: models side by side on one data set."""

from itertools import product
from pathlib import Path

from capsnets.deploy.devices import choose_device
from capsnets.models.tools.summary import summary
from capsnets.studies.cells import Cell, Row, StudyArguments, read_data, split_model, training_columns
from capsnets.studies.comparison import compare
from capsnets.studies.costs import peak_megabytes
from capsnets.studies.tables import Table, column_mean, grouped, mean_and_deviation, model_title
from capsnets.training.run import Run
from capsnets.training.setup.request import make_request
from capsnets.utils.modules import copy_model

REFUSED_ARGUMENTS = ("run",)
_SHORT_MODELS = ("pt_small", "pt_capsnet", "resnet110:{depth: 20}", "mixcaps_simple", "efficient_capsnet")
_PAPER_TABLE = "pt-3"
_MEMORY_BATCH = 8
_TEST, _OUT_OF_FOLD = "test", "out-of-fold"


def cells(arguments: StudyArguments) -> list[Cell]:
    """The short protocol gives all models the same epochs and images; the paper's gives each its own recipe."""
    _, data = read_data(arguments.one_data_set("fashion-mnist-sample" if arguments.is_short else "cifar10"))
    models = arguments.read_models(_SHORT_MODELS, _PAPER_TABLE)
    tasks = {make_request(data=data, **model).task.name for model in models.values()}
    if len(tasks) > 1:
        raise ValueError(f"The models must have one task, but these are for {' and '.join(sorted(tasks))}.")
    if len(arguments.batch_sizes or ()) > 1:
        raise ValueError("This study takes one batch size, for all models.")
    settings = arguments.budget(2, None) | {"data": data}
    settings |= {"batch_size": arguments.batch_sizes[0]} if arguments.batch_sizes else {}
    splitting = {"folds": arguments.folds, "group_column": arguments.group_column}
    settings |= {name: value for name, value in splitting.items() if value is not None}
    return [
        Cell(
            {"model": text, "seed": seed},
            settings | models[text] | {"seed": seed},
            _measure,
            choose_device(arguments.device).type,
        )
        for seed, text in product(range(arguments.seeds or 2), models)
    ]


def _measure(run: Run) -> list[Row]:
    predictor = (run.folds or [run])[0].predictor
    macs = summary(predictor.model, batch_size=2).total.paper_macs
    metrics, kind = (run.metrics["out_of_fold"], _OUT_OF_FOLD) if run.folds else (run.metrics["test"], _TEST)
    scores = {title: metrics[name] for name, title in predictor.task.metrics.items()}
    costs = {"MACs": macs, "peak MB": peak_megabytes(copy_model(predictor.model), _MEMORY_BATCH)}
    return [
        training_columns(run)
        | costs
        | {f"{kind} {title}": score for title, score in scores.items() if score is not None}
    ]


def tables(rows: list[Row]) -> list[Table]:
    columns = dict.fromkeys(column for row in rows for column in row)
    kind = _OUT_OF_FOLD if any(column.startswith(_OUT_OF_FOLD) for column in columns) else _TEST
    scores = [column for column in columns if column.startswith(f"{kind} ")]
    lines = [
        [
            model_title(model, group),
            *(mean_and_deviation(group, column) for column in scores),
            *(f"{column_mean(group, column):,.0f}" for column in ("parameters", "MACs", "epochs")),
            *(f"{column_mean(group, column):,.1f}" for column in ("seconds", "peak MB")),
        ]
        for (model,), group in grouped(rows, "model").items()
    ]
    costs = ["parameters", "MACs", "epochs", "seconds", f"peak MB at batch {_MEMORY_BATCH}"]
    header = ["model", *(column.removeprefix(f"{kind} ") for column in scores), *costs]
    return [Table(f"{kind.capitalize()} scores, %, and costs", header, lines)]


def paired_tables(rows: list[Row], folder: Path, device: str) -> list[Table]:
    """Each model against the first, over the runs in the study's `folder` that did not fail."""
    finished = [row for row in rows if "failure" not in row]
    by_model = grouped(finished, "model")
    if len(by_model) < 2:
        return []
    order = [model for (model,) in grouped(rows, "model")]
    finished.sort(key=lambda row: order.index(row["model"]))
    names = [row["model"] for row in finished]
    try:
        comparison = compare(
            [folder / row["run"] for row in finished],
            names=names,
            models=[split_model(name)[0] for name in names],
            device=device,
        )
    except (ValueError, OSError) as error:  # the scores stand without it
        return [Table("Paired comparison", ["model"], [], note=f"There is none. {error}")]
    return [comparison.to_table()]
