"""The detector's loss. All boxes of a batch are assigned at once, in tensors whose shapes do not depend on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.models.base.detector import STRIDES, grid_sizes
from capsnets.tasks.detection.anchors import suits_anchors

_BOX_WEIGHT, _CLASS_WEIGHT, _LEVEL_WEIGHTS = 0.05, 0.5 / 80, (4.0, 1.0, 0.4)
_MIN_SIDE = 0.01  # pixels


class Matches(NamedTuple):
    """Pairs of a box and a candidate on one level, each `[batch, boxes, 3 cells, anchors]`."""

    candidates: Tensor
    """Indices among the level's candidates of one image."""
    is_valid: Tensor
    """Whether the box is to be learnt by that candidate."""


def assign_boxes(boxes: Tensor, anchors: Tensor, stride: int, grid: tuple[int, int]) -> Matches:
    """A box goes to each anchor that it suits, in its centre's cell and the nearer neighbour across and down.

    Args:
        boxes: `[batch, boxes, 5]`: centre x and y, width, height, and the class or -1.
        anchors: `[anchors, 2]`.
    """
    (rows, columns), centres = grid, boxes[..., :2] / stride
    x, y = centres.floor().long().unbind(2)
    step_x, step_y = torch.where(centres.frac() < 0.5, -1, 1).unbind(2)
    xs, ys = torch.stack([x, x + step_x, x], dim=2), torch.stack([y, y, y + step_y], dim=2)
    exists = (xs >= 0) & (xs < columns) & (ys >= 0) & (ys < rows) & (boxes[..., 4:] >= 0)
    cells = (ys * columns + xs).where(exists, 0).unsqueeze(3)
    candidates = cells * len(anchors) + torch.arange(len(anchors), device=boxes.device)
    return Matches(candidates, exists.unsqueeze(3) & suits_anchors(boxes[..., 2:4], anchors).unsqueeze(2))


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU (Zheng et al., 2020) of boxes `[count, 4]` as centre x and y, width and height: `[count]`."""
    from torchvision.ops import box_convert, complete_box_iou  # slow to import

    # Measured from the second box's centre, and of some size, so that no corners round to the same number.
    origin = second[:, :2]
    pair = (torch.cat([boxes[:, :2] - origin, boxes[:, 2:].clamp(min=_MIN_SIDE)], dim=1) for boxes in (first, second))
    # As batches of one box, since `complete_box_iou_loss` would make a GPU wait for the host.
    return complete_box_iou(*(box_convert(boxes, "cxcywh", "xyxy").unsqueeze(1) for boxes in pair)).flatten()


def detection_loss(candidates: Tensor, targets: Tensor, anchors: Tensor, size: Sequence[int]) -> Tensor:
    """The batch's mean.

    Args:
        candidates: a `Detector`'s `[batch, candidates, 5 + classes]`, for images of `size`.
        targets: `[batch, boxes, 5]`: left, top, right, bottom, and the class or -1.
        anchors: `[levels, anchors, 2]`.
    """
    starts, ends, labels = targets.split([2, 2, 1], dim=2)
    boxes = torch.cat([(starts + ends) / 2, ends - starts, labels], dim=2)
    grids = grid_sizes(*size)
    levels = candidates.float().split([anchors.shape[1] * rows * columns for rows, columns in grids], dim=1)
    losses = [
        _level_loss(level, boxes, assign_boxes(boxes, level_anchors, stride, grid), weight)
        for level, level_anchors, stride, grid, weight in zip(
            levels, anchors, STRIDES, grids, _LEVEL_WEIGHTS, strict=True
        )
    ]
    return torch.stack(losses).sum()


def _level_loss(candidates: Tensor, boxes: Tensor, matches: Matches, objectness_weight: float) -> Tensor:
    batch, count, width = candidates.shape
    classes = width - 5
    is_valid = matches.is_valid.flatten()
    # Leaving out the invalid pairs would make a GPU wait for the host.
    pairs = is_valid.nonzero().squeeze(1) if is_valid.is_cpu else torch.arange(len(is_valid), device=is_valid.device)
    indices = matches.candidates.flatten()[pairs] + pairs // (len(is_valid) // batch) * count
    is_valid = is_valid[pairs]
    matched = is_valid.sum().clamp(min=1)
    actual = boxes.flatten(0, 1)[pairs // math.prod(matches.is_valid.shape[2:])]
    candidates = candidates.flatten(0, 1)
    predicted = candidates.index_select(0, indices)

    overlaps = complete_iou(predicted[:, :4], actual[:, :4])
    loss = _BOX_WEIGHT * ((1 - overlaps) * is_valid).sum() / matched
    objectness = candidates.new_zeros(len(candidates)).scatter_reduce_(0, indices, overlaps.detach() * is_valid, "amax")
    loss = loss + objectness_weight * F.binary_cross_entropy_with_logits(candidates[:, 4], objectness)
    if classes == 1:
        return loss
    one_hot = (actual[:, 4:] == torch.arange(classes, device=actual.device)).float()
    class_losses = F.binary_cross_entropy_with_logits(predicted[:, 5:], one_hot, reduction="none").sum(1)
    return loss + _CLASS_WEIGHT * (class_losses * is_valid).sum() / matched
