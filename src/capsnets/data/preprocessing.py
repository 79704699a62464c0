"""From uint8 images to what a model takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Preprocessing:
    """Images are resized to `size`, scaled to [0, 1], and standardised with each channel's `mean` and `std`."""

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    white: int = 2**16 - 1
    """The level of a 16-bit image that is scaled to 1."""
    letterbox: bool = False
    """Whether resizing keeps an image's proportions, and fills the right or the bottom with grey."""

    @classmethod
    def fit(cls, batches: Iterable[Tensor]) -> Self:
        """Measure batches of uint8 `[batch, channels, H, W]`."""
        counts = torch.zeros((), dtype=torch.float64)
        for images in batches:
            counts = counts + torch.stack([channel.flatten().bincount(minlength=256) for channel in images.unbind(1)])
        shares, levels = counts / counts.sum(1, keepdim=True), torch.arange(256, dtype=torch.float64) / 255
        mean = shares @ levels
        std = (shares * (levels - mean[:, None]).square()).sum(1).sqrt().clamp(min=1 / 255)
        return cls((images.shape[2], images.shape[3]), tuple(mean.tolist()), tuple(std.tolist()))

    @property
    def channels(self) -> int:
        return len(self.mean)

    def normalise(self, images: Tensor) -> Tensor:
        """`[batch, channels, H, W]` with values from 0 to 255 -> float32 of the same shape."""
        mean, std = self.levels(images.device)
        return (images - mean) / std

    def levels(self, device: torch.device) -> tuple[Tensor, ...]:
        """The mean and the deviation out of 255, each `[channels, 1, 1]`."""
        return _levels(self.mean, self.std, device)


@lru_cache
@torch.inference_mode(False)  # or a first call in inference mode would rule out gradients for all later ones
def _levels(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Kept on the device, so that a step copies nothing from the host."""
    return (255 * torch.tensor([mean, std], dtype=torch.float32, device=device)[..., None, None]).unbind()
