"""A segmenter's best and worst cases."""

import cv2

from capsnets.data.readers.segmentation.masks import Masks
from capsnets.tasks.drawing import class_color
from capsnets.tasks.report import ReportInputs, ReportSection, worst_and_best_cases
from capsnets.tasks.segmentation.drawing import draw_mask
from capsnets.tasks.segmentation.metrics import image_scores, join_batches, mean_distances
from capsnets.utils.html import picture_url

CASES = 8


def report_section(inputs: ReportInputs) -> ReportSection:
    overlaps, distances, _, _, first_class = join_batches(inputs.batches)
    scores = image_scores(overlaps, first_class)
    has_foreground = overlaps[:, 2, first_class:].sum(1) > 0  # an empty mask that is left empty shows nothing
    values = {
        "cases": worst_and_best_cases(inputs, scores, has_foreground, CASES, _draw_pair),
        "colors": [(name, class_color(index)) for index, name in enumerate(inputs.classes)][1:],
    }
    dices = image_scores(overlaps, first_class, dice=True)
    hd95s = ["" if distance is None else round(distance, 2) for distance in mean_distances(distances.T)]
    rows = zip(inputs.split.origins(), scores.round(4).tolist(), dices.round(4).tolist(), hd95s, strict=True)
    return ReportSection([("image", "iou", "dice", "hd95"), *rows], values)


def _draw_pair(inputs: ReportInputs, index: int) -> list[str]:
    """The true mask and the predicted one."""
    assert isinstance(inputs.split.annotations, Masks)
    picture = inputs.picture(index)
    actual = inputs.split.annotations[int(inputs.split.rows[index])]
    masks = (actual, inputs.predict([inputs.original(index)])[0].mask)
    resized = (cv2.resize(mask, picture.size, interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks)
    return [picture_url(draw_mask(picture, mask)) for mask in resized]
