"""What a person looks at after a run: one self-contained page, and a table of the test images."""

import math
import warnings
from pathlib import Path
from typing import Any

from capsnets.deploy.predictor import Predictor
from capsnets.tasks.predictions import with_identities, write_predictions
from capsnets.tasks.report import ReportInputs
from capsnets.training.storage.checkpoint import Checkpoint, EpochRecord
from capsnets.utils.files import write_atomically
from capsnets.utils.html import figure_url, render

REPORT_FILE, PREDICTIONS_FILE = "report.html", "test_predictions.csv"


def write_report(
    folder: Path, checkpoint: Checkpoint, metrics: dict[str, Any], predictor: Predictor, tested: ReportInputs | None
) -> None:
    """Write both files.

    Args:
        metrics: as in `metrics.json`.
        tested: `None` if there is no test split.
    """
    task = predictor.task
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the names in full
        section = None if tested is None else task.report(tested)
    if section and tested:
        write_predictions(folder / PREDICTIONS_FILE, with_identities(section.table, tested.split))
    template, packages = "run.html", ["capsnets.tasks"]
    if section and task.package:
        template, packages = "report.html", [task.package, *packages]
    page = render(
        template,
        packages,
        settings={name: value for name, value in checkpoint.settings.items() if value is not None},
        task=task,
        metrics=metrics,
        history=checkpoint.history,
        curves=_curves(from_probe(checkpoint, list(task.metrics)), metrics["epoch"], list(task.metrics.values())),
        classes=predictor.classes,
        **(section.values if section else {}),
    )
    write_atomically(folder / REPORT_FILE, page.encode())


def from_probe(checkpoint: Checkpoint, keys: list[str]) -> list[EpochRecord]:
    """The history, after epoch 0 if the run started as a linear probe."""
    if not (probe := checkpoint.probe):
        return checkpoint.history
    return [EpochRecord(0, math.nan, probe["loss"], probe[keys[0]], probe[keys[1]], 0.0), *checkpoint.history]


def _curves(history: list[EpochRecord], chosen_epoch: int, titles: list[str]) -> str:
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure((9, 3))
    figure.subplots_adjust(0.07, 0.16, 0.99, 0.9, 0.24)  # a layout engine would draw it twice
    epochs = [record.epoch for record in history]
    panels = {
        "Loss": {"training": "train_loss", "validation": "validation_loss"},
        "Validation": {titles[0]: "first_score", titles[1]: "second_score"},
    }
    for axes, (title, lines) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for label, name in lines.items():
            axes.plot(epochs, [getattr(record, name) for record in history], ".-", label=label)
        axes.axvline(chosen_epoch, color="grey", linestyle=":", label="chosen epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure_url(figure)
