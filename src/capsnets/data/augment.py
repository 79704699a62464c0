"""Augmentation with one affine matrix per image, a batch at a time, on the batch's device."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Augmentation(NamedTuple):
    shift: int = 0
    """Whole pixels each way, at most. Alone, this is the usual padding and random crop."""
    rotate: float = 0.0
    """Degrees each way, at most."""
    zoom: float = 0.0
    """The largest change of scale, as a fraction."""
    flip: bool = False
    """Mirror half of the images left to right."""

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Matrices `[count, 2, 3]` from a result's (x, y) to its source's, in pixels from the centre."""
        device = generator.device
        x, y = torch.randint(-self.shift, self.shift + 1, (2, count), generator=generator, device=device)
        turn, stretch, side = 2 * torch.rand(3, count, generator=generator, device=device) - 1
        angle, scale = turn * math.radians(self.rotate), 1 + stretch * self.zoom
        cos, sin = angle.cos() / scale, angle.sin() / scale
        mirror = torch.where(side < 0, -1, 1) if self.flip else 1
        return torch.stack([mirror * cos, -sin, x, mirror * sin, cos, y], dim=1).view(count, 2, 3)


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Resample `[batch, channels, H, W]` through matrices `[batch, 2, 3]`, as float32, filling with black."""
    height, width = images.shape[2:]
    rows, columns = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in (height, width))
    per_column, per_row, offset = matrices[..., None, None].unbind(2)
    x, y = (per_column * columns + offset + per_row * rows[:, None]).unbind(1)
    grid = torch.stack([x * (2 / width), y * (2 / height)], dim=3)
    return F.grid_sample(images.float(), grid, align_corners=False)
