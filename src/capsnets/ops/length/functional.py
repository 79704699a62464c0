"""Lengths and squashes as functions."""

import torch
from torch import Tensor

from capsnets.ops.checks import check_capsules
from capsnets.ops.layout import apply_to_poses
from capsnets.ops.length import definition
from capsnets.ops.precision import widened
from capsnets.ops.registration import define_primitive

_squash = define_primitive(
    definition.squash,
    "Tensor poses",
    "capsnets.ops.length.cpu",
    lambda poses: poses.new_empty(poses.shape),
    lambda poses: {"unrolled": poses.shape[1], "fits_gpu": False},
)


def lengths(capsules: Tensor) -> Tensor:
    """Each pose's Euclidean length. The gradient at a zero pose is zero.

    Args:
        capsules: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.

    Returns:
        `[batch, capsules]` or `[batch, capsules, H, W]`.
    """
    check_capsules("lengths", capsules)
    return torch.linalg.vector_norm(widened(capsules), dim=2).to(capsules.dtype)


def squash(capsules: Tensor) -> Tensor:
    """Keep each pose's direction and map its squared length `q` to the length `q / (1 + q)`.

    Args:
        capsules: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.

    Returns:
        A tensor with the shape of `capsules`.
    """
    check_capsules("squash", capsules)
    return apply_to_poses(_squash, capsules)


def exp_squash(capsules: Tensor) -> Tensor:
    """Efficient-CapsNet's squash: keep each pose's direction and map its length `n` to `1 - exp(-n)`.

    Args:
        capsules: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.

    Returns:
        A tensor with the shape of `capsules`.
    """
    check_capsules("exp_squash", capsules)
    poses = widened(capsules)
    length = torch.linalg.vector_norm(poses, dim=2, keepdim=True).clamp(min=definition.EPSILON)
    half = (length / 2).tanh()  # 1 - exp(-n) without cancelling, from an operator that ONNX has
    return (poses * (2 * half / (1 + half) / length)).to(capsules.dtype)
