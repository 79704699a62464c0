"""MNIST's digits, moved, distorted or laid over one another. The draws are the same on every machine."""

import cv2
import numpy as np

AFFINE_SIDE, OVERLAP_SIDE = 40, 36
_MAX_TURN, _MAX_SHEAR, _MAX_STRETCH = np.radians(20), 0.2, 0.2


def place(digits: np.ndarray, side: int, random: np.random.RandomState) -> np.ndarray:
    """Put each of `digits` `[count, H, W]` anywhere on a black `[count, side, side]`."""
    count, height, width = digits.shape
    canvases = np.zeros((count, side, side), np.uint8)
    tops, lefts = random.randint(side - height + 1, size=count), random.randint(side - width + 1, size=count)
    for canvas, digit, top, left in zip(canvases, digits, tops, lefts, strict=True):
        canvas[top : top + height, left : left + width] = digit
    return canvases


def distort(digits: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Turn, shear and stretch `digits` `[count, H, W]` within affNIST's limits, and put them anywhere on 40x40."""
    canvases = np.zeros((len(digits), AFFINE_SIDE, AFFINE_SIDE), np.uint8)
    for canvas, digit in zip(canvases, digits, strict=True):
        turn, shear, wider, taller = random.uniform(-1, 1, 4) * (_MAX_TURN, _MAX_SHEAR, _MAX_STRETCH, _MAX_STRETCH)
        rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        matrix = np.diag([1 + wider, 1 + taller]) @ np.array([[1, shear], [0, 1]]) @ rotation
        ink = np.argwhere(digit)[:, ::-1] @ matrix.T if digit.any() else np.zeros((1, 2))
        # Interpolation spreads the ink by up to two pixels, and none of it may leave the canvas.
        shift = random.uniform(2 - ink.min(0), AFFINE_SIDE - 3 - ink.max(0))
        canvas[:] = cv2.warpAffine(digit, np.column_stack([matrix, shift]), canvas.shape)
    return canvases


def overlap(digits: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """Lay a digit of another class over each of `digits` `[count, H, W]`, with both put anywhere on 36x36.

    Returns:
        The images `[count, 36, 36]`, and which two digits each shows, `[count, 10]` of 0 and 1.
    """
    partners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        partners[labels == label] = random.choice(np.flatnonzero(labels != label), (labels == label).sum())
    first, second = (place(part, OVERLAP_SIDE, random).astype(np.uint16) for part in (digits, digits[partners]))
    one_hot = np.eye(10, dtype=np.uint8)
    return (first + second).clip(max=255).astype(np.uint8), one_hot[labels] + one_hot[labels[partners]]
