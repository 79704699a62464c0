"""Segmenting an image in overlapping tiles. Each pixel is taken from the tile whose centre is nearest."""

import numpy as np
import torch

from capsnets.data.images.tiles import TileScorer, score_tiles
from capsnets.data.readers.segmentation.mask_values import IGNORE
from capsnets.tasks.segmentation.loss import pixel_losses
from capsnets.tasks.segmentation.results import to_mask


def segment_in_tiles(image: np.ndarray, size: tuple[int, int], score: TileScorer, batch_size: int) -> np.ndarray:
    """From an image `[H, W, channels]` to its mask, uint8 `[H, W]`.

    Args:
        size: the tiles' height and width.
        score: from tiles to their logits `[count, classes, h, w]`, which are resized to the tiles.
    """
    mask = np.empty(image.shape[:2], np.uint8)
    for (window, core), logits in score_tiles(image, size, score, batch_size):
        mask[window][core] = to_mask(logits, mask[window].shape)[core]
    return mask


def compare_in_tiles(
    image: np.ndarray, actual: np.ndarray, size: tuple[int, int], score: TileScorer, batch_size: int
) -> tuple[np.ndarray, float]:
    """The mask of `segment_in_tiles`, and the mean cross-entropy against the true one, `actual` `[H, W]`.

    The logits must have the tiles' own size.
    """
    mask = np.empty(image.shape[:2], np.uint8)
    total_loss = 0.0
    for (window, core), logits in score_tiles(image, size, score, batch_size):
        mask[window][core] = to_mask(logits, mask[window].shape)[core]
        targets = torch.from_numpy(actual[window][core])
        mean_loss = pixel_losses(logits[None, :, *core].float(), targets[None])
        total_loss += float(mean_loss * (targets != IGNORE).sum())
    return mask, total_loss / max(1, int(np.count_nonzero(actual != IGNORE)))
