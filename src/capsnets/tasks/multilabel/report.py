"""A multi-label classifier's curves and worst mistakes, and its table of predictions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from capsnets.tasks.classification.report import MAX_MISTAKES
from capsnets.tasks.drawing import as_picture
from capsnets.tasks.multilabel.results import joined_tags
from capsnets.tasks.predictions import probability_cells, probability_titles
from capsnets.tasks.ranking import roc_curve
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.utils.html import figure_url, picture_url
from capsnets.utils.text import printable

MAX_CURVES, _MAX_NAME = 10, 24
_LIMITS = (-0.02, 1.02)


def prediction_table(
    origins: Sequence[str], probabilities: np.ndarray, marks: np.ndarray, predicted: np.ndarray, classes: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """A header, and a row for each image. The three arrays are `[images, tags]`."""
    yield ("image", "tags", "predicted", *probability_titles(classes))
    for origin, row, actual, guessed in zip(origins, probabilities, marks, predicted, strict=True):
        yield (origin, joined_tags(classes, actual), joined_tags(classes, guessed), *probability_cells(row))


def report_section(
    inputs: ReportInputs, probabilities: np.ndarray, marks: np.ndarray, predicted: np.ndarray
) -> ReportSection:
    split, classes = inputs.split, inputs.classes
    origins, is_wrong = split.origins(), marks != predicted
    errors = np.array(
        [np.abs(row - actual)[wrong].sum() for row, actual, wrong in zip(probabilities, marks, is_wrong, strict=True)]
    )
    by_error = (-errors).argsort(kind="stable")
    worst = by_error[is_wrong.any(1)[by_error]][:MAX_MISTAKES].tolist()

    def named(index: int, chosen: np.ndarray) -> list[tuple[str, float]]:
        return [(classes[tag], probabilities[index, tag]) for tag in np.flatnonzero(chosen).tolist()]

    mistakes = [
        (
            picture_url(as_picture(images[0].movedim(0, 2).numpy())),
            origins[index],
            named(index, marks[index] & is_wrong[index]),
            named(index, predicted[index] & is_wrong[index]),
        )
        for index, images in zip(worst, split.images(torch.tensor([index]) for index in worst), strict=True)
    ]
    values = {"tag_curves": curves_url(probabilities, marks, classes), "max_curves": MAX_CURVES, "mistakes": mistakes}
    return ReportSection(prediction_table(origins, probabilities, marks, predicted, classes), values)


def curves_url(probabilities: np.ndarray, marks: np.ndarray, classes: Sequence[str]) -> str | None:
    """The ROC and precision-recall curves of the commonest tags, or `None` if no tag has images of both kinds."""
    from matplotlib.figure import Figure  # slow to import

    counts = marks.sum(0)
    commonest = (-counts).argsort(kind="stable").tolist()
    shown = sorted([tag for tag in commonest if 0 < counts[tag] < len(marks)][:MAX_CURVES])
    if not shown:
        return None
    figure = Figure((9, 4.4))
    roc, precision = figure.subplots(1, 2, gridspec_kw={"left": 0.06, "right": 0.99, "top": 0.93, "bottom": 0.11})
    roc.set(title="ROC", xlabel="1 \N{MINUS SIGN} specificity", ylabel="sensitivity")
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    for axes in (roc, precision):
        axes.set(xlim=_LIMITS, ylim=_LIMITS, aspect="equal")
    roc.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
    lines = []
    for tag in shown:
        false_rates, recalls = roc_curve(probabilities[:, tag], marks[:, tag])
        lines += roc.plot(false_rates, recalls)
        false_rates, recalls = false_rates[2::2], recalls[2::2]  # the corners at which a positive image is taken
        hits = recalls * counts[tag]
        precision.plot(recalls, hits / (hits + false_rates * (len(marks) - counts[tag])), drawstyle="steps-pre")
    names = (classes[tag] for tag in shown)
    titles = [printable(name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…") for name in names]
    for text in roc.legend(lines, titles, loc="lower right", frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
    return figure_url(figure)
