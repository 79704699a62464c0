"""A cross-validation's page, and its table of all images."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from capsnets.data.files.listing import OUTPUT_MARK
from capsnets.data.splits import Split
from capsnets.deploy.ensemble import fold_folder
from capsnets.tasks import Task
from capsnets.tasks.predictions import with_identities, write_predictions
from capsnets.tasks.report import ReportInputs
from capsnets.training.storage.checkpoint import Checkpoint, EpochRecord
from capsnets.training.storage.folder import read_config
from capsnets.training.storage.report import PREDICTIONS_FILE, REPORT_FILE, from_probe
from capsnets.utils.files import write_atomically
from capsnets.utils.html import figure_url, render


def write_folds_report(folder: Path, metrics: dict[str, Any], tested: list[tuple[Task, ReportInputs]]) -> None:
    """Write both files.

    Args:
        metrics: as in `metrics.json`.
        tested: the folds' test splits, one after another; then any test split that the data has of its own.
    """
    task, pooled = tested[0]
    (folder / OUTPUT_MARK).touch()  # so that its table is never taken for labels
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the names in full
        sections = [task.report(inputs) for task, inputs in tested]
    if section := sections[0]:
        folds = [fold for fold, results in enumerate(metrics["folds"], 1) for _ in range(results["test"]["count"])]
        tables = [_with_folds(section.table, pooled.split, folds)]
        if len(tested) > 1 and sections[1]:
            split = tested[1][1].split
            tables.append(_with_folds(sections[1].table, split, ["test"] * len(split)))
        write_predictions(folder / PREDICTIONS_FILE, _one_after_another(tables))

    checkpoints = (Checkpoint.load(fold_folder(folder, fold + 1)) for fold in range(len(metrics["folds"])))
    histories = [from_probe(checkpoint, list(task.metrics)) for checkpoint in checkpoints]
    packages = [task.package] if section and task.package else []
    page = render(
        "folds.html",
        ["capsnets.training", *packages, "capsnets.tasks"],
        base="report.html" if packages else "run.html",
        settings={name: value for name, value in read_config(folder).items() if value is not None},
        task=task,
        results=metrics,
        has_test=len(tested) > 1,
        group_columns=list(pooled.split.group_columns),
        metrics={"test": metrics["out_of_fold"]},
        curves=_curves(histories, next(iter(task.metrics.values()))),
        classes=pooled.classes,
        **(section.values if section else {}),
    )
    write_atomically(folder / REPORT_FILE, page.encode())


def _with_folds(table: Iterable[Sequence[Any]], split: Split, folds: Sequence[int | str]) -> Iterator[Sequence[Any]]:
    return with_identities(((*row, fold) for row, fold in zip(table, ["fold", *folds], strict=True)), split)


def _one_after_another(tables: list[Iterator[Sequence[Any]]]) -> Iterator[Sequence[Any]]:
    """Under one header. Only some of them may have the column of groups."""
    headers = [next(table) for table in tables]
    yield (titles := max(headers, key=len))
    for header, table in zip(headers, tables, strict=True):
        for row in table:
            cells = dict(zip(header, row, strict=True))
            yield [cells.get(title, "") for title in titles]


def _curves(histories: list[list[EpochRecord]], title: str) -> str:
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure((9, 2.8), layout="constrained")
    panels = {"Training loss": "train_loss", "Validation loss": "validation_loss", f"Validation {title}": "first_score"}
    for axes, (name, field) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for fold, history in enumerate(histories, 1):
            epochs = [record.epoch for record in history]
            values = [getattr(record, field) for record in history]
            axes.plot(epochs, values, ".-", linewidth=1, label=f"fold {fold}")
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(histories) <= 10:  # then the colours repeat
        figure.legend(handles=axes.lines, frameon=False, loc="outside right upper")
    return figure_url(figure)
