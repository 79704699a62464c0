"""The pose norm as a function."""

from torch import Tensor

from capsnets.ops.checks import check_above_zero, check_capsules, check_shape
from capsnets.ops.layer_norm import definition
from capsnets.ops.layout import apply_to_poses
from capsnets.ops.registration import define_primitive

_pose_norm = define_primitive(
    definition.pose_norm,
    "Tensor poses, Tensor weight, Tensor bias, int groups, float eps",
    "capsnets.ops.layer_norm.cpu",
    lambda poses, *_: poses.new_empty(poses.shape),
    lambda poses, *_: {"unrolled": poses.shape[1], "fits_gpu": False},
)


def pose_norm(capsules: Tensor, weight: Tensor, bias: Tensor, groups: int = 1, eps: float = 1e-5) -> Tensor:
    """A layer norm of each pose, or of each of its `groups` equal parts.

    Args:
        capsules: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.
        weight: `[dim]`, the scale of the normalized values.
        bias: `[dim]`, their shift.
        groups: how many runs of consecutive components to normalize separately. Each needs at least 2 components.
        eps: added to the variance.

    Returns:
        A tensor with the shape of `capsules`.
    """
    check_capsules("pose_norm", capsules)
    check_above_zero("pose_norm", eps=eps)
    check_groups("pose_norm", capsules.shape[2], groups)
    for name, vector in (("weight", weight), ("bias", bias)):
        check_shape(f"pose_norm's {name}", vector, dim=capsules.shape[2])
    return apply_to_poses(lambda poses: _pose_norm(poses, weight, bias, groups, eps), capsules)


def check_groups(owner: str, dim: int, groups: int) -> None:
    """A run of one number would be normalized to a constant."""
    if groups < 1 or dim % groups or dim < 2 * groups:
        raise ValueError(f"{owner} cannot normalize poses of size {dim} in {groups} equal runs of at least 2 numbers.")
