"""Resizing images, with or without keeping their proportions."""

import cv2
import numpy as np

LETTERBOX_GREY = 114


def letterbox_scales(shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """Return the four factors by which letterboxing scales a box's left, top, right and bottom.

    Args:
        shape: the image's shape, which starts with its height and width.
        size: the height and width that it is fitted into.
    """
    height, width = letterbox_size(shape, size)
    return np.array([width / shape[1], height / shape[0]] * 2)


def letterbox_size(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[int, int]:
    """Return the largest height and width within `size` that keep the proportions of `shape`."""
    scale = min(size[0] / shape[0], size[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def crop_center(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a copy of the middle of an image `[H, W, channels]`, of at most `size`."""
    top, left = (max(0, length - side) // 2 for length, side in zip(image.shape[:2], size, strict=True))
    return image[top : top + size[0], left : left + size[1]].copy()


def pad_to_size(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Fill the right and the bottom of an image `[H, W, channels]` with grey, up to `size`."""
    if image.shape[:2] == size:
        return image
    margins = ((0, size[0] - image.shape[0]), (0, size[1] - image.shape[1]), (0, 0))
    return np.pad(image, margins, constant_values=LETTERBOX_GREY)


def resize(image: np.ndarray, size: tuple[int, int], always_averages: bool = True) -> np.ndarray:
    """Resize `[H, W, channels]`, by means along an axis that shrinks and linearly along one that grows."""
    if image.shape[:2] == size:
        return image
    if image.shape[2] > 4:  # OpenCV's limit for area resampling
        return np.dstack([resize(plane, size, always_averages) for plane in np.dsplit(image, image.shape[2])])
    smaller = min(size[0], image.shape[0]), min(size[1], image.shape[1])
    if always_averages and smaller not in (size, image.shape[:2]):  # OpenCV takes means only if no side grows
        return resize(resize(image, smaller), size)
    interpolation = cv2.INTER_LINEAR if smaller == image.shape[:2] else cv2.INTER_AREA
    return cv2.resize(image, size[::-1], interpolation=interpolation).reshape(*size, -1)
