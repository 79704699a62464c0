"""A detector's precision-recall curves, and examples."""

from typing import Any

import numpy as np

from capsnets.data.readers.detection.boxes import Boxes
from capsnets.tasks.detection.drawing import draw_boxes
from capsnets.tasks.detection.matching import MatchedBoxes
from capsnets.tasks.detection.metrics import RECALLS, RankedBoxes
from capsnets.tasks.detection.results import Detected
from capsnets.tasks.drawing import class_color
from capsnets.tasks.report import ReportInputs, ReportSection, worst_and_best_cases
from capsnets.utils.html import figure_url, picture_url
from capsnets.utils.text import printable

CASES, MAX_NAMED_CURVES = 4, 12


def report_section(inputs: ReportInputs, images: list[MatchedBoxes], thresholds: list[float]) -> ReportSection:
    outcomes = [image.outcomes[image.scores > limit, 0] for image, limit in zip(images, thresholds, strict=True)]
    right = np.array([(outcome == 1).sum() for outcome in outcomes])
    wrong = np.array([(outcome == -1).sum() for outcome in outcomes])
    missed = np.array([len(image.actual) for image in images]) - right
    f1_scores = np.where(right + wrong + missed, 2 * right / (2 * right + wrong + missed).clip(min=1), 1.0)
    values = {
        "precision_curves": _plot_curves(images, inputs.classes),
        "cases": worst_and_best_cases(inputs, f1_scores, right > 0, CASES, _draw_pair),
    }
    rows = zip(inputs.split.origins(), right.tolist(), wrong.tolist(), missed.tolist(), strict=True)
    return ReportSection([("image", "right", "wrong", "missed"), *rows], values)


def _draw_pair(inputs: ReportInputs, index: int) -> list[str]:
    """The true boxes and the predicted ones."""
    assert isinstance(inputs.split.annotations, Boxes)
    picture = inputs.picture(index)
    truth = inputs.split.annotations[int(inputs.split.rows[index])]
    classes, scale = inputs.classes, picture.width / truth.size[1]
    actual = [Detected(classes[label], 1, tuple(box)) for label, box in zip(truth.labels, truth.corners, strict=True)]
    urls = []
    for boxes in (actual, inputs.predict([inputs.original(index)])[0].boxes):
        scaled = [detected._replace(box=tuple(scale * side for side in detected.box)) for detected in boxes]
        urls.append(picture_url(draw_boxes(picture, scaled, classes)))
    return urls


def _plot_curves(images: list[MatchedBoxes], classes: tuple[str, ...]) -> str:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    by_class = enumerate(RankedBoxes(images, len(classes)).precision_curves())
    curves = {index: by_threshold[0] for index, by_threshold in by_class if by_threshold is not None}
    lines = list[Any]()
    names = list[str]()
    for index, curve in curves.items():
        if len(curves) <= MAX_NAMED_CURVES:
            lines += axes.plot(RECALLS, curve, color=np.divide(class_color(index), 255) * 0.9)  # darker, on white
            names.append(printable(classes[index])[:30])
        else:
            axes.plot(RECALLS, curve, color="lightgrey")
    lines += axes.plot(RECALLS, np.mean(list(curves.values()) or [0 * RECALLS], axis=0), color="black", linewidth=2)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    for text in figure.legend(lines, [*names, "mean"], frameon=False, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return figure_url(figure)
