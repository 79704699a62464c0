"""A segmenter's best and worst cases."""

import cv2
import numpy as np

from capsnets.data.readers.segmentation.masks import Masks
from capsnets.tasks.drawing import class_colour, draw_mask
from capsnets.tasks.report import Part, Tested
from capsnets.tasks.segmentation.metrics import image_scores
from capsnets.utils.html import picture_url

CASES = 8


def describe(tested: Tested) -> Part:
    overlaps, origins = np.concatenate([own.overlaps for own in tested.findings]), tested.split.origins()
    first = tested.findings[0].first_class
    scores = image_scores(overlaps, first)
    has_foreground = overlaps[:, 2, first:].sum(1)  # an empty mask that is left empty shows nothing
    order = np.argsort(scores, kind="stable").tolist()
    worst = order[: min(CASES, (len(order) + 1) // 2)]
    best = [place for place in reversed(order) if has_foreground[place] and place not in worst][:CASES]
    values = {
        "cases": {
            title: [(*_pictures(tested, place), origins[place], scores[place]) for place in places]
            for title, places in (("Worst", worst), ("Best", best))
        },
        "colours": [(name, class_colour(place)) for place, name in enumerate(tested.predictor.classes)][1:],
    }
    return Part([("image", "iou"), *zip(origins, scores.round(4).tolist(), strict=True)], values)


def _pictures(tested: Tested, place: int) -> list[str]:
    """The true mask and the predicted one."""
    assert isinstance(tested.split.annotations, Masks)
    picture, actual = tested.picture(place), tested.split.annotations[int(tested.split.rows[place])]
    masks = (actual, tested.predictor.predict([tested.original(place)])[0].mask)
    resized = (cv2.resize(mask, picture.size, interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks)
    return [picture_url(draw_mask(picture, mask)) for mask in resized]
