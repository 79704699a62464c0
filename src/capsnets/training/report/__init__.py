"""What a person looks at after a run: one self-contained page, and a table of the test predictions."""

import base64
import io
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

import cv2
import jinja2
import torch
from torch import Tensor

from capsnets.data.splits import Split
from capsnets.deploy.atomic import write_atomically
from capsnets.deploy.text import csv_line, printable
from capsnets.training.checkpoint import Checkpoint, EpochRecord

REPORT_FILE, PREDICTIONS_FILE = "report.html", "test_predictions.csv"
MAX_MATRIX_CLASSES, MAX_CONFUSIONS, MAX_MISTAKES = 30, 20, 32


def write_report(folder: Path, checkpoint: Checkpoint, metrics: dict[str, Any], test: Split, logits: Tensor) -> None:
    """`logits` `[count, classes]` are the chosen model's on `test`."""
    classes, origins, labels = checkpoint.description["classes"], test.origins(), test.labels.tolist()
    log_probabilities = logits.log_softmax(1)
    scores, predicted = (column.tolist() for column in log_probabilities.exp().max(1))
    rows = [(origins[n], classes[labels[n]], classes[predicted[n]], round(scores[n], 4)) for n in range(len(test))]
    table = "".join(map(csv_line, [("image", "label", "predicted", "score"), *rows]))
    write_atomically(folder / PREDICTIONS_FILE, table.encode("utf-8-sig", "backslashreplace"))

    by_loss = log_probabilities.gather(1, test.labels[:, None]).flatten().argsort(stable=True).tolist()
    worst = [place for place in by_loss if predicted[place] != labels[place]][:MAX_MISTAKES]
    pictures = [_picture(images[0]) for images in test.images(torch.tensor([place]) for place in worst)]
    confusions = Counter(zip(labels, predicted, strict=True))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=lambda value: printable(str(value))
    )
    environment.filters["percent"] = lambda fraction: "-" if fraction is None else f"{fraction:.1%}"
    page = environment.from_string(resources.files(__name__).joinpath("page.html").read_text("utf-8")).render(
        settings={name: value for name, value in checkpoint.settings.items() if value is not None},
        metrics=metrics,
        history=checkpoint.history,
        curves=_curves(checkpoint.history, metrics["epoch"]),
        classes=classes,
        confusions=confusions if len(classes) <= MAX_MATRIX_CLASSES else None,
        commonest=[(*pair, count) for pair, count in confusions.most_common() if pair[0] != pair[1]][:MAX_CONFUSIONS],
        mistakes=[(picture, *rows[place]) for picture, place in zip(pictures, worst, strict=True)],
    )
    write_atomically(folder / REPORT_FILE, page.encode())


def _picture(image: Tensor) -> str:
    """uint8 `[channels, H, W]`, as the model saw it. Of other channels than RGB it shows the first."""
    pixels = image.flip(0).movedim(0, 2) if len(image) == 3 else image[0]
    return _address("image/png", cv2.imencode(".png", pixels.contiguous().numpy())[1].tobytes())


def _curves(history: list[EpochRecord], chosen_epoch: int) -> str:
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure, epochs = Figure((9, 3), layout="constrained"), [record.epoch for record in history]
    panels = {
        "Loss": {"training": "train_loss", "validation (cross-entropy)": "validation_loss"},
        "Validation": {"accuracy": "validation_accuracy", "balanced accuracy": "validation_balanced_accuracy"},
    }
    for axes, (title, lines) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for label, name in lines.items():
            axes.plot(epochs, [getattr(record, name) for record in history], ".-", label=label)
        axes.axvline(chosen_epoch, color="grey", linestyle=":", label="chosen epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.savefig(content := io.BytesIO(), format="svg")
    return _address("image/svg+xml", content.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
