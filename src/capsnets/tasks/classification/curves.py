"""A classifier's ROC and reliability curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from capsnets.tasks.classification.calibration import BINS, calibration_error, confidence_bins
from capsnets.tasks.classification.metrics import class_scores
from capsnets.tasks.intervals import wilson_interval
from capsnets.tasks.ranking import roc_curve
from capsnets.utils.html import figure_url
from capsnets.utils.text import printable

_MAX_CURVES, _MAX_NAME = 10, 24
_GRID = np.linspace(0, 1, 501)
_LIMITS = (-0.02, 1.02)


def curves_url(probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str:
    """One figure of both, from `probabilities` `[images, classes]` and `labels` `[images]`."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((9, 4.4))
    roc, reliability = figure.subplots(1, 2, gridspec_kw={"left": 0.06, "right": 0.99, "top": 0.93, "bottom": 0.11})
    for axes in (roc, reliability):
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
        axes.set(xlim=_LIMITS, ylim=_LIMITS, aspect="equal")
    _draw_roc(roc, probabilities, labels, classes)
    _draw_reliability(reliability, probabilities.max(1), probabilities.argmax(1) == labels)
    return figure_url(figure)


def _draw_roc(axes: Any, probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> None:
    axes.set(title="ROC", xlabel="1 \N{MINUS SIGN} specificity", ylabel="sensitivity")
    present = np.unique(labels).tolist()
    if len(present) < 2:
        axes.text(0.5, 0.7, "All images are of one class.", horizontalalignment="center")
        return
    shown = [1] if len(classes) == 2 else present
    curves = [(classes[index], roc_curve(class_scores(probabilities, index), labels == index)) for index in shown]
    areas = [np.trapezoid(rates[1], rates[0]) for _, rates in curves]
    if len(curves) > _MAX_CURVES:
        mean = np.mean([np.interp(_GRID, *rates) for _, rates in curves], axis=0)
        curves = [(f"mean of {len(curves):,} classes", (np.append(0, _GRID), np.append(0, mean)))]
        areas = [np.mean(areas)]
    lines = [axes.plot(*rates)[0] for _, rates in curves]
    names = [name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…" for name, _ in curves]
    titles = [f"{printable(name)} (AUC {area:.1%})" for name, area in zip(names, areas, strict=True)]
    for text in axes.legend(lines, titles, loc="lower right", frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)


def _draw_reliability(axes: Any, confidences: np.ndarray, is_right: np.ndarray) -> None:
    bins = confidence_bins(confidences)
    filled, counts = np.unique(bins, return_counts=True)
    means, accuracies = (np.bincount(bins, values)[filled] / counts for values in (confidences, is_right))
    lows, highs = zip(*map(wilson_interval, accuracies, counts), strict=True)
    axes.bar((filled + 0.5) / BINS, counts / len(bins), 0.9 / BINS, color="0.87", label="share of the images")
    axes.vlines(means, lows, highs, linewidth=1, alpha=0.5)
    axes.plot(means, accuracies, "o-", markersize=4, label=f"ECE {calibration_error(confidences, is_right):.1%}")
    axes.set(title="Reliability", xlabel="probability of the predicted class", ylabel="accuracy")
    axes.legend(loc="upper left", frameon=False, fontsize="small")
