"""Capsule lengths, and the squash that bounds them."""

import torch
from torch import Tensor

from capsnets.ops.checks import check_capsules
from capsnets.ops.precision import widened

_SQUASH_EPSILON = 1e-7


def lengths(capsules: Tensor) -> Tensor:
    """Each pose's Euclidean length: `[batch, capsules, dim, ...]` -> `[batch, capsules, ...]`.

    The gradient at a zero pose is zero.
    """
    check_capsules("lengths", capsules)
    return torch.linalg.vector_norm(widened(capsules), dim=2).to(capsules.dtype)


def squash(capsules: Tensor) -> Tensor:
    """Keep each pose's direction and map its squared length `q` to the length `q / (1 + q)`.

    Takes and returns `[batch, capsules, dim]` or `[batch, capsules, dim, H, W]`.
    """
    check_capsules("squash", capsules)
    poses = widened(capsules)
    # Long poses are divided by their largest component first, so that no square overflows.
    scale = poses.detach().abs().amax(2, keepdim=True).clamp(min=1)
    poses, unit = poses / scale, scale.reciprocal().square()
    squared = poses.square().sum(2, keepdim=True)
    return (poses * (squared / (unit + squared) * torch.rsqrt(squared + _SQUASH_EPSILON * unit))).to(capsules.dtype)


def exp_squash(capsules: Tensor) -> Tensor:
    """Efficient-CapsNet's squash, which maps a pose's length `n` to `1 - exp(-n)`. The shapes are `squash`'s."""
    check_capsules("exp_squash", capsules)
    poses = widened(capsules)
    length = torch.linalg.vector_norm(poses, dim=2, keepdim=True).clamp(min=_SQUASH_EPSILON)
    half = (length / 2).tanh()  # 1 - exp(-n) without cancelling, from an operator that ONNX has
    return (poses * (2 * half / (1 + half) / length)).to(capsules.dtype)
