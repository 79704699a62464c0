"""A detector's precision-recall curves, and examples."""

from typing import Any

import numpy as np

from capsnets.data.readers.detection.boxes import Boxes
from capsnets.deploy.predictor import MIN_SCORE
from capsnets.tasks.detection.metrics import RECALLS, Judged, precision_curves
from capsnets.tasks.detection.task import Detected
from capsnets.tasks.drawing import class_colour, draw_boxes
from capsnets.tasks.report import Part, Tested
from capsnets.utils.html import figure_url, picture_url
from capsnets.utils.text import printable

CASES, MAX_NAMED_CURVES = 4, 12


def describe(tested: Tested) -> Part:
    images, origins = [image for own in tested.findings for image in own.images], tested.split.origins()
    outcomes = [image.outcomes[image.scores > MIN_SCORE, 0] for image in images]
    right, wrong = (np.array([(own == kind).sum() for own in outcomes]) for kind in (1, -1))
    missed = np.array([len(image.actual) for image in images]) - right
    scores = np.where(right + wrong + missed, 2 * right / (2 * right + wrong + missed).clip(min=1), 1.0)
    order = np.argsort(scores, kind="stable").tolist()
    worst = order[: min(CASES, (len(order) + 1) // 2)]
    best = [place for place in reversed(order) if right[place] and place not in worst][:CASES]
    values = {
        "precision_curves": _curves(images, tested.predictor.classes),
        "min_score": MIN_SCORE,
        "cases": {
            title: [(*_pictures(tested, place), origins[place], scores[place]) for place in places]
            for title, places in (("Worst", worst), ("Best", best))
        },
    }
    rows = zip(origins, right.tolist(), wrong.tolist(), missed.tolist(), strict=True)
    return Part([("image", "right", "wrong", "missed"), *rows], values)


def _pictures(tested: Tested, place: int) -> list[str]:
    """The true boxes and the predicted ones."""
    assert isinstance(tested.split.annotations, Boxes)
    picture, truth = tested.picture(place), tested.split.annotations[int(tested.split.rows[place])]
    classes, scale = tested.predictor.classes, picture.width / truth.size[1]
    actual = [Detected(classes[label], 1, tuple(box)) for label, box in zip(truth.labels, truth.corners, strict=True)]
    return [
        picture_url(
            draw_boxes(picture, (own._replace(box=tuple(scale * side for side in own.box)) for own in boxes), classes)
        )
        for boxes in (actual, tested.predictor.predict([tested.original(place)])[0].boxes)
    ]


def _curves(images: list[Judged], classes: tuple[str, ...]) -> str:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    curves = {place: own[0] for place, own in enumerate(precision_curves(images, len(classes))) if own is not None}
    lines, names = list[Any](), list[str]()
    for place, curve in curves.items():
        is_named = len(curves) <= MAX_NAMED_CURVES
        colour = np.divide(class_colour(place), 280) if is_named else "lightgrey"
        (line,) = axes.plot(RECALLS, curve, color=colour)
        lines, names = lines + [line] * is_named, names + [printable(classes[place])[:30]] * is_named
    lines += axes.plot(RECALLS, np.mean(list(curves.values()) or [0 * RECALLS], axis=0), color="black", linewidth=2)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    for text in figure.legend(lines, [*names, "mean"], frameon=False, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return figure_url(figure)
