"""Detecting masks that resizing or JPEG has smoothed, whose values along the edges are not classes."""

from collections import Counter

import cv2
import numpy as np

from capsnets.data.readers.segmentation.mask_files import count_values

WHITE = 255
MIN_EDGE_SHADES = 2
"""A mask with at least this many `edge_shades` counts as smoothed."""
_MAX_THIN_COLORS = 3


def has_smoothed_colors(mask: np.ndarray) -> bool:
    """Whether a color mask `[H, W]` of `0xRRGGBB` has several colors that occur only in thin lines or along edges."""
    thin = count_values(mask).keys() - solid_values(mask, 2)
    return len(thin) > _MAX_THIN_COLORS or len(edge_shades(mask)) >= MIN_EDGE_SHADES


def has_soft_edges(counts: Counter[int]) -> bool:
    """Whether pixel counts by value show blurred black and white: shades near white, but no class between."""
    between = np.array([counts[value] for value in range(32, 224)])
    has_peak = np.convolve(between, np.ones(17)).max() > max(0.5 * between.sum(), 0.001 * counts.total())
    near_white = sum(240 <= value < WHITE for value in counts)
    return max(counts) <= WHITE and near_white >= 2 and between.sum() < 0.1 * counts.total() and not has_peak


def solid_values(mask: np.ndarray, side: int) -> set[int]:
    """Return the values that fill a square of this side somewhere in a mask `[H, W]`."""
    values = mask.astype(np.float32)
    window = np.ones((side, side), np.uint8)
    is_solid = cv2.erode(values, window) == cv2.dilate(values, window)
    return set(np.unique(mask[1:-1, 1:-1][is_solid[1:-1, 1:-1]]).tolist())


def edge_shades(mask: np.ndarray) -> list[int]:
    """Return the values that nearly always lie between a lower and a higher one, as smoothing makes them."""
    values = mask.astype(np.float32)
    window = np.ones((3, 3), np.uint8)
    is_between = (cv2.erode(values, window) < values) & (values < cv2.dilate(values, window))
    everywhere = count_values(mask)
    between = count_values(mask[is_between].astype(np.int64))
    return [value for value, count in between.items() if count >= 0.9 * everywhere[value]]
