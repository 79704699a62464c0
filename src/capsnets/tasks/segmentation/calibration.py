"""The temperature of a segmenter's probabilities. Pixels are too many to keep, so each image tries them all at once."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.readers.segmentation.mask_values import IGNORE

TEMPERATURES = 2 ** (np.arange(-12, 19) / 6)  # from 1/4 to 8
_MAX_PIXELS = 4096


def temperature_losses(logits: Tensor, mask: np.ndarray) -> np.ndarray:
    """The cross-entropy at each of `TEMPERATURES`, summed over the pixels that count.

    For a large mask it is estimated from a fixed draw of them.

    Args:
        logits: `[classes, h, w]`, which are bilinearly resized to the `mask` `[H, W]`.
    """
    is_large = mask.size > _MAX_PIXELS
    drawn = np.random.RandomState(0).randint(mask.size, size=_MAX_PIXELS) if is_large else np.arange(mask.size)
    rows, columns = np.unravel_index(drawn, mask.shape)
    labels = torch.from_numpy(mask[rows, columns]).long()
    places = torch.from_numpy(np.stack([columns, rows], 1) + 0.5) / torch.tensor(mask.shape[::-1]) * 2 - 1
    sampled = F.grid_sample(logits[None].float(), places[None, None].float(), "bilinear", "border", False)[:, :, 0]
    losses = [
        F.cross_entropy(sampled / temperature, labels[None], ignore_index=IGNORE, reduction="sum").item()
        for temperature in TEMPERATURES.tolist()
    ]
    return np.array(losses) * (mask.size / len(drawn))


def best_temperature(losses: np.ndarray) -> float:
    """From the sum of `temperature_losses` over a split. It is 1 if they cannot tell."""
    if not np.isfinite(losses).all() or losses.min() == losses.max():
        return 1.0
    return round(float(TEMPERATURES[losses.argmin()]), 3)
