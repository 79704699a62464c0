"""Augmentation with one affine matrix per image, a batch at a time, on the batch's device."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.settings import AugmentationSettings

# Color jitter makes at most these changes at a strength of 1.
_HUE, _SATURATION, _VALUE = 0.015 * 2 * math.pi, 0.7, 0.4
_MIN_VISIBLE_AREA = 0.2  # A box is dropped unless more than this share of it stays in the image.


def draw_warps(
    settings: AugmentationSettings, count: int, generator: torch.Generator, size: Sequence[int] = (0, 0)
) -> Tensor:
    """Return random matrices `[count, 2, 3]` from a result's (x, y) to its source's, in pixels from the centre.

    Shifts are by whole pixels, so alone they are the usual padding and random crop.

    Args:
        generator: the source of randomness. The matrices are made on its device.
        size: the images' height and width. With `settings.mosaic`, a result is cut from anywhere in a `mosaic`.
    """
    device = generator.device
    x, y = torch.randint(-settings.shift, settings.shift + 1, (2, count), generator=generator, device=device)
    if settings.mosaic:
        across, down = torch.rand(2, count, generator=generator, device=device) - 0.5
        x, y = x + across * size[1], y + down * size[0]
    rotation, zoom, flip = 2 * torch.rand(3, count, generator=generator, device=device) - 1
    angle = rotation * math.radians(settings.rotate)
    scale = 1 + zoom * settings.zoom
    cos = angle.cos() / scale
    sin = angle.sin() / scale
    mirror = torch.where(flip < 0, -1, 1) if settings.flip else 1
    return torch.stack([mirror * cos, -sin, x, mirror * sin, cos, y], dim=1).view(count, 2, 3)


def draw_color_jitter(strength: float, count: int, generator: torch.Generator) -> Tensor:
    """Return random matrices `[count, 3, 3]` that turn the hue and scale the saturation and the value of RGB."""
    device = generator.device
    hue, saturation, value = strength * (2 * torch.rand(3, count, 1, 1, generator=generator, device=device) - 1)
    angle = hue * _HUE
    identity = torch.eye(3, device=device)
    quarter_turn = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)  # This turns about the axis of the greys.
    chroma = angle.cos() * (identity - 1 / 3) + angle.sin() * quarter_turn
    return (1 + value * _VALUE) * (1 / 3 + (1 + saturation * _SATURATION) * chroma)


def jitter_colors(images: Tensor, matrices: Tensor) -> Tensor:
    """Apply color jitter. Images that are not RGB change only in brightness.

    Args:
        images: `[batch, channels, H, W]` from 0 to 255. The result has the same shape and range, as float32.
        matrices: `[batch, 3, 3]` from `draw_color_jitter`.
    """
    if images.shape[1] != 3:
        return (images * matrices[:, :1].sum(2)[..., None, None]).clamp_(0, 255)
    return (matrices @ images.flatten(2).float()).clamp_(0, 255).view(images.shape)


def erase(images: Tensor, fraction: float, places: Tensor) -> Tensor:
    """Fill a rectangle in each image with that image's mean color.

    Args:
        images: float `[batch, channels, H, W]`.
        fraction: the rectangle's sides, over the image's.
        places: `[batch, 2]` from 0 to 1: how far down and how far right it lies, of as far as it can.
    """
    inside = []
    for side, place in zip(images.shape[2:], places.unbind(1), strict=True):
        length = round(fraction * side)
        offsets = torch.arange(side, device=images.device) - (place[:, None] * (side - length + 1)).floor()
        inside.append((offsets >= 0) & (offsets < length))
    rows, columns = inside
    return torch.where(rows[:, None, :, None] & columns[:, None, None, :], images.mean((2, 3), keepdim=True), images)


def warp(
    images: Tensor, matrices: Tensor, size: Sequence[int] | None = None, mode: str = "bilinear", reflect: bool = False
) -> Tensor:
    """Resample images as float32.

    Args:
        images: `[batch, channels, H, W]`.
        matrices: `[batch, 2, 3]` from `draw_warps`.
        size: the result's height and width, by default those of `images`.
        mode: the interpolation, as `grid_sample` takes it.
        reflect: whether what comes from outside an image is its mirror image, and not 0.
    """
    height, width = images.shape[2:]
    rows, columns = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in size or (height, width))
    per_column, per_row, offset = matrices[..., None, None].unbind(2)
    x, y = (per_column * columns + offset + per_row * rows[:, None]).unbind(1)
    grid = torch.stack([x * (2 / width), y * (2 / height)], dim=3)
    return F.grid_sample(images.float(), grid, mode, "reflection" if reflect else "zeros", align_corners=False)


def warp_masks(masks: Tensor, matrices: Tensor) -> Tensor:
    """Warp uint8 masks `[batch, H, W]` as `warp` does images. What comes from outside a mask is `IGNORE`."""
    # IGNORE is 255, so adding 1 makes it the 0 that `warp` fills with.
    return warp(masks.unsqueeze(1) + 1, matrices, mode="nearest").squeeze(1).to(torch.uint8) - 1


def warp_boxes(boxes: Tensor, matrices: Tensor, source: Sequence[int], size: Sequence[int]) -> Tensor:
    """Move boxes as `warp` moves their images. Those that end up mostly outside get the class -1.

    Args:
        boxes: `[batch, count, 5]`: left, top, right and bottom in pixels, and the class. The result is alike.
        matrices: `[batch, 2, 3]` from `draw_warps`.
        source: the images' height and width before the warp.
        size: their height and width after it.
    """
    left, top, right, bottom, labels = boxes.unbind(2)
    (a, b, shift_x), (c, d, shift_y) = (row.unbind(1) for row in matrices[..., None, None].unbind(1))
    # The matrices map the result to the source, so each box's four corners go through their inverses.
    x = torch.stack([left, right, left, right], dim=2) - source[1] / 2 - shift_x
    y = torch.stack([top, top, bottom, bottom], dim=2) - source[0] / 2 - shift_y
    x, y = (d * x - b * y) / (a * d - b * c) + size[1] / 2, (a * y - c * x) / (a * d - b * c) + size[0] / 2
    whole = _enclosing_boxes(x, y)
    visible = _enclosing_boxes(x.clamp(0, size[1]), y.clamp(0, size[0]))
    labels = labels.where(_areas(visible) > _MIN_VISIBLE_AREA * _areas(whole), -1)
    return torch.cat([visible, labels.unsqueeze(2)], dim=2)


def _enclosing_boxes(x: Tensor, y: Tensor) -> Tensor:
    return torch.stack([x.amin(2), y.amin(2), x.amax(2), y.amax(2)], dim=2)


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).prod(2)


def mosaic(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Tile each image with the three before it in the batch.

    Images `[batch, channels, H, W]` become `[batch, channels, 2 * H, 2 * W]`, and boxes `[batch, count, 5]` become
    `[batch, 4 * count, 5]`.
    """
    height, width = images.shape[2:]
    tiles = [images.roll(tile, 0) for tile in range(4)]
    moved = [boxes.roll(tile, 0) for tile in range(4)]
    for tile, tile_boxes in enumerate(moved):
        tile_boxes[..., 0:4:2] += tile % 2 * width
        tile_boxes[..., 1:4:2] += tile // 2 * height
    return torch.cat([torch.cat(tiles[:2], dim=3), torch.cat(tiles[2:], dim=3)], dim=2), torch.cat(moved, dim=1)
