"""Which anchors a box suits, and fitting anchors to a data set's boxes."""

import torch
from torch import Tensor

MAX_RATIO = 4.0
MIN_MATCHED = 0.98
_ROUNDS, _MAX_BOXES = 50, 100_000


def suits_anchors(sizes: Tensor, anchors: Tensor) -> Tensor:
    """Whether widths and heights `[..., 2]` are both within `MAX_RATIO` of each of `[count, 2]`: `[..., count]`."""
    ratios = sizes.unsqueeze(-2) / anchors
    return ((ratios < MAX_RATIO) & (ratios > 1 / MAX_RATIO)).all(-1)


def matched_share(sizes: Tensor, anchors: Tensor) -> float:
    return suits_anchors(sizes, anchors.flatten(0, -2)).any(1).double().mean().item()


def fit_anchors(sizes: Tensor, count: int) -> Tensor:
    """`[count, 2]` from the smallest up, by k-means on the logarithms of `sizes` `[boxes, 2]`, since ratios matter."""
    points = sizes[:: len(sizes) // _MAX_BOXES + 1].log()
    by_area = points[points.sum(1).argsort(stable=True)]
    centres = by_area[((torch.arange(count) + 0.5) * len(points) / count).long()]
    for _ in range(_ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        members = nearest.bincount(minlength=count).unsqueeze(1)
        centres = (torch.zeros_like(centres).index_add(0, nearest, points) / members).where(members > 0, centres)
    return centres[centres.sum(1).argsort(stable=True)].exp()


def refit_anchors(anchors: Tensor, sizes: Tensor) -> list[str]:
    """Refit `[levels, anchors, 2]` in place if too few of `sizes` `[boxes, 2]` suit them, and say what was done."""
    before = matched_share(sizes, anchors)
    if before >= MIN_MATCHED:
        return []
    fitted = fit_anchors(sizes, anchors.numel() // 2)
    after = matched_share(sizes, fitted)
    if after <= before:
        return [f"Only {before:.1%} of the boxes suit an anchor, and refitting the anchors does not help."]
    anchors.copy_(fitted.view_as(anchors))
    return [f"Refitted the anchors, which now suit {after:.1%} of the boxes and not {before:.1%}."]
