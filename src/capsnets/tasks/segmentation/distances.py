"""How far the borders of predicted and true masks lie apart."""

import math

import cv2
import numpy as np

from capsnets.data.readers.segmentation.mask_values import IGNORE

_PERCENTILE = 95
_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def hausdorff_distances(predicted: np.ndarray, actual: np.ndarray, overlap: np.ndarray, first_class: int) -> np.ndarray:
    """Each class's 95% Hausdorff distance in pixels, `[classes]`. Ignored pixels are taken out of both masks.

    A class that only one of the masks has gets the image's diagonal, so that missing it never pays. One that neither
    has is NaN, as are those before `first_class`.

    Args:
        predicted: uint8 `[H, W]`, like `actual`.
        overlap: their `count_overlap`.
    """
    masks_with_class = (overlap[1:] > 0).sum(0)
    masks_with_class[:first_class] = 0
    distances = np.where(masks_with_class > 0, math.hypot(*actual.shape), np.nan)
    is_counted = actual != IGNORE
    for label in np.flatnonzero(masks_with_class == 2).tolist():
        distances[label] = _hausdorff((predicted == label) & is_counted, actual == label)
    return distances


def _hausdorff(first: np.ndarray, second: np.ndarray) -> float:
    """The larger of the two percentiles of the distances from one border's pixels to the other border."""
    left, top, width, height = cv2.boundingRect((first | second).astype(np.uint8))
    borders = [_border(region[top : top + height, left : left + width]) for region in (first, second)]
    percentiles = []
    for start, end in (borders, borders[::-1]):
        to_end = cv2.distanceTransform((~end).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        percentiles.append(float(np.percentile(to_end[start], _PERCENTILE)))
    return max(percentiles)


def _border(region: np.ndarray) -> np.ndarray:
    """The pixels of `region` that have a side outside it, or on the image's edge."""
    inner = cv2.erode(region.astype(np.uint8), _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    return region & (inner == 0)
