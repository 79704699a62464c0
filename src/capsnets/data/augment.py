"""Augmentation, a batch at a time, on the batch's device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def shift_and_flip(images: Tensor, shift: int, flip: bool, generator: torch.Generator) -> Tensor:
    """Move each of `[batch, channels, H, W]` by up to `shift` pixels each way, filling with black.

    With `flip`, each is also mirrored left to right half of the time.
    """
    batch, _, height, width = images.shape
    if shift:
        rows, columns = torch.randint(2 * shift + 1, (2, batch), generator=generator, device=images.device)
        crops = F.pad(images, (shift,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        images = crops[torch.arange(batch, device=images.device), :, rows, columns]
    if flip:
        mirrored = torch.rand(batch, 1, 1, 1, generator=generator, device=images.device) < 0.5
        images = torch.where(mirrored, images.flip(3), images)
    return images
