"""Segmenting an image in overlapping tiles. Each pixel is taken from the tile whose centre is nearest."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from capsnets.data.images.tiles import TileScorer, score_tiles
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.tasks.segmentation.loss import pixel_losses
from capsnets.tasks.segmentation.results import to_mask, to_probabilities


def segment_in_tiles(
    image: np.ndarray,
    size: tuple[int, int],
    score: TileScorer,
    batch_size: int,
    probabilities: np.ndarray | None = None,
    temperature: float = 1.0,
) -> np.ndarray:
    """From an image `[H, W, channels]` to its mask, uint8 `[H, W]`.

    Args:
        size: the tiles' height and width.
        score: from tiles to their logits `[count, classes, h, w]`, which are resized to the tiles.
        probabilities: `[classes, H, W]`, to be filled with the softmax at this `temperature`.
    """
    mask = np.empty(image.shape[:2], np.uint8)
    for (window, core), logits in score_tiles(image, size, score, batch_size):
        mask[window][core] = to_mask(logits, mask[window].shape)[core]
        if probabilities is not None:
            of_tile = to_probabilities(logits, mask[window].shape, temperature)
            probabilities[:, *window][:, *core] = of_tile[:, *core]
    return mask


def compare_in_tiles(
    image: np.ndarray,
    actual: np.ndarray,
    size: tuple[int, int],
    score: TileScorer,
    batch_size: int,
    measure: Callable[[Tensor, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, float, np.ndarray]:
    """The mask of `segment_in_tiles`, the mean cross-entropy against `actual` `[H, W]`, and the sum of `measure`.

    The logits must have the tiles' own size. `measure` is given each core's logits and its part of `actual`.
    """
    mask = np.empty(image.shape[:2], np.uint8)
    total_loss = 0.0
    measured = []
    for (window, core), logits in score_tiles(image, size, score, batch_size):
        mask[window][core] = to_mask(logits, mask[window].shape)[core]
        targets = torch.from_numpy(actual[window][core])
        mean_loss = pixel_losses(logits[None, :, *core].float(), targets[None])
        total_loss += float(mean_loss * (targets != IGNORE).sum())
        measured.append(measure(logits[:, *core], actual[window][core]))
    return mask, total_loss / max(1, int(np.count_nonzero(actual != IGNORE))), np.sum(measured, 0)
