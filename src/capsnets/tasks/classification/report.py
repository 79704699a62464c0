"""A classifier's curves, confusions and worst mistakes, and its table of predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from capsnets.tasks.classification.curves import curves_url
from capsnets.tasks.drawing import as_picture
from capsnets.tasks.predictions import probability_cells, probability_titles
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.utils.html import picture_url

MAX_MATRIX_CLASSES, MAX_CONFUSIONS, MAX_MISTAKES = 30, 20, 32


def prediction_table(
    origins: Sequence[str], probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """A header, and a row for each of `probabilities` `[images, classes]` and `labels` `[images]`."""
    yield ("image", "label", "predicted", "score", *probability_titles(classes))
    for origin, label, row in zip(origins, labels.tolist(), probabilities, strict=True):
        yield (origin, classes[label], classes[row.argmax()], round(float(row.max()), 4), *probability_cells(row))


def report_section(inputs: ReportInputs, probabilities: np.ndarray, labels: np.ndarray) -> ReportSection:
    split, classes = inputs.split, inputs.classes
    origins, predicted = split.origins(), probabilities.argmax(1)
    by_loss = probabilities[np.arange(len(labels)), labels].argsort(kind="stable")
    worst = by_loss[(predicted != labels)[by_loss]][:MAX_MISTAKES].tolist()
    batches_of_one = split.images(torch.tensor([index]) for index in worst)
    pictures = [picture_url(as_picture(images[0].movedim(0, 2).numpy()), "png") for images in batches_of_one]
    confusions = Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    commonest = [(label, guess, count) for (label, guess), count in confusions.most_common() if label != guess]
    values = {
        "roc_and_reliability": curves_url(probabilities, labels, classes),
        "confusions": confusions if len(classes) <= MAX_MATRIX_CLASSES else None,
        "commonest": commonest[:MAX_CONFUSIONS],
        "mistakes": [
            (picture, origins[index], classes[labels[index]], classes[predicted[index]], probabilities[index].max())
            for picture, index in zip(pictures, worst, strict=True)
        ],
    }
    return ReportSection(prediction_table(origins, probabilities, labels, classes), values)
