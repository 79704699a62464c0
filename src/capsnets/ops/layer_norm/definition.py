"""The pose norm in plain PyTorch: the specification, and the path for any device."""

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.precision import widened


def pose_norm(poses: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    """Standardize each of `groups` runs of each pose in `[count, dim, capsules]`, then scale and shift by `[dim]`."""
    runs = widened(poses).mT.unflatten(2, (groups, poses.shape[1] // groups))
    return (F.layer_norm(runs, runs.shape[3:], eps=eps).flatten(2) * weight + bias).mT.to(poses.dtype)
