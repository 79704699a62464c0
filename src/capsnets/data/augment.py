"""Augmentation with one affine matrix per image, a batch at a time, on the batch's device."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.settings import AugmentationSettings

_HUE, _SATURATION, _VALUE = 0.015 * 2 * math.pi, 0.7, 0.4  # the largest changes, at a strength of 1
_LEAST_SHOWN = 0.2  # of a box's area


def draw_warps(
    settings: AugmentationSettings, count: int, generator: torch.Generator, size: Sequence[int] = (0, 0)
) -> Tensor:
    """Random matrices `[count, 2, 3]` from a result's (x, y) to its source's, in pixels from the centre.

    Shifts are by whole pixels, so alone they are the usual padding and random crop.

    Args:
        size: of the images. With `settings.mosaic`, a result is cut from anywhere in a `mosaic` of four.
    """
    device = generator.device
    x, y = torch.randint(-settings.shift, settings.shift + 1, (2, count), generator=generator, device=device)
    if settings.mosaic:
        across, down = torch.rand(2, count, generator=generator, device=device) - 0.5
        x, y = x + across * size[1], y + down * size[0]
    turn, stretch, side = 2 * torch.rand(3, count, generator=generator, device=device) - 1
    angle, scale = turn * math.radians(settings.rotate), 1 + stretch * settings.zoom
    cos, sin = angle.cos() / scale, angle.sin() / scale
    mirror = torch.where(side < 0, -1, 1) if settings.flip else 1
    return torch.stack([mirror * cos, -sin, x, mirror * sin, cos, y], dim=1).view(count, 2, 3)


def draw_color_jitter(strength: float, count: int, generator: torch.Generator) -> Tensor:
    """Random matrices `[count, 3, 3]` that turn the hue and scale the saturation and the value of RGB."""
    device = generator.device
    hue, saturation, value = strength * (2 * torch.rand(3, count, 1, 1, generator=generator, device=device) - 1)
    angle, identity = hue * _HUE, torch.eye(3, device=device)
    quarter_turn = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)  # about the axis of the greys
    chroma = angle.cos() * (identity - 1 / 3) + angle.sin() * quarter_turn
    return (1 + value * _VALUE) * (1 / 3 + (1 + saturation * _SATURATION) * chroma)


def jitter_colors(images: Tensor, matrices: Tensor) -> Tensor:
    """`[batch, channels, H, W]` from 0 to 255, as float32. Other images than RGB change only in value."""
    if images.shape[1] != 3:
        return (images * matrices[:, :1].sum(2)[..., None, None]).clamp_(0, 255)
    return (matrices @ images.flatten(2).float()).clamp_(0, 255).view(images.shape)


def warp(images: Tensor, matrices: Tensor, size: Sequence[int] | None = None, mode: str = "bilinear") -> Tensor:
    """Resample `[batch, channels, H, W]` through matrices `[batch, 2, 3]` to `size`, as float32, filling with 0."""
    height, width = images.shape[2:]
    rows, columns = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in size or (height, width))
    per_column, per_row, offset = matrices[..., None, None].unbind(2)
    x, y = (per_column * columns + offset + per_row * rows[:, None]).unbind(1)
    grid = torch.stack([x * (2 / width), y * (2 / height)], dim=3)
    return F.grid_sample(images.float(), grid, mode, align_corners=False)


def warp_masks(masks: Tensor, matrices: Tensor) -> Tensor:
    """uint8 `[batch, H, W]`. What comes from outside the image is `IGNORE`."""
    # IGNORE is 255, so adding 1 makes it the 0 that `warp` fills with.
    return warp(masks.unsqueeze(1) + 1, matrices, mode="nearest").squeeze(1).to(torch.uint8) - 1


def warp_boxes(boxes: Tensor, matrices: Tensor, source: Sequence[int], size: Sequence[int]) -> Tensor:
    """Move `[batch, count, 5]` as `warp` moves images of the size `source`. Those that hardly show get the class -1."""
    left, top, right, bottom, labels = boxes.unbind(2)
    (a, b, shift_x), (c, d, shift_y) = (row.unbind(1) for row in matrices[..., None, None].unbind(1))
    x = torch.stack([left, right, left, right], dim=2) - source[1] / 2 - shift_x
    y = torch.stack([top, top, bottom, bottom], dim=2) - source[0] / 2 - shift_y
    x, y = (d * x - b * y) / (a * d - b * c) + size[1] / 2, (a * y - c * x) / (a * d - b * c) + size[0] / 2
    whole, shown = (
        torch.stack([x.amin(2), y.amin(2), x.amax(2), y.amax(2)], dim=2)
        for x, y in ((x, y), (x.clamp(0, size[1]), y.clamp(0, size[0])))
    )
    whole_area, shown_area = ((own[..., 2:] - own[..., :2]).prod(2) for own in (whole, shown))
    return torch.cat([shown, labels.where(shown_area > _LEAST_SHOWN * whole_area, -1).unsqueeze(2)], dim=2)


def mosaic(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Set each image beside the three before it: `[batch, channels, 2H, 2W]`, and boxes `[batch, 4 count, 5]`."""
    height, width = images.shape[2:]
    tiles, moved = [images.roll(n, 0) for n in range(4)], [boxes.roll(n, 0) for n in range(4)]
    for n, own in enumerate(moved):
        own[..., 0:4:2] += n % 2 * width
        own[..., 1:4:2] += n // 2 * height
    return torch.cat([torch.cat(tiles[:2], dim=3), torch.cat(tiles[2:], dim=3)], dim=2), torch.cat(moved, dim=1)
