"""The squash in plain PyTorch: the specification, and the path for any device."""

import torch
from torch import Tensor

from capsnets.ops.precision import widened

EPSILON = 1e-7


def squash(poses: Tensor) -> Tensor:
    """Map the squared length `q` of each pose in `[count, dim, capsules]` to the length `q / (1 + q)`."""
    wide = widened(poses)
    # Long poses are divided by their largest component first, so that no square overflows.
    scale = wide.detach().abs().amax(1, keepdim=True).clamp(min=1)
    wide = wide / scale
    unit = scale.reciprocal().square()
    squared = wide.square().sum(1, keepdim=True)
    return (wide * (squared / (unit + squared) * torch.rsqrt(squared + EPSILON * unit))).to(poses.dtype)
