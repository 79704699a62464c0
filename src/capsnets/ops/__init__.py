"""Stateless capsule maths. A map is `[batch, capsules, dim, H, W]` and a set is `[batch, capsules, dim]`."""

from capsnets.ops.batch_norm.functional import capsule_batch_norm
from capsnets.ops.dispatch import use_kernels
from capsnets.ops.layout import (
    concatenate_capsules,
    flatten_positions,
    to_capsule_map,
    to_feature_map,
    unflatten_positions,
)
from capsnets.ops.length import lengths, squash
from capsnets.ops.preactivated.functional import preactivated_pt_conv2d
from capsnets.ops.pt.functional import pt_conv2d, pt_linear, tune

__all__ = [
    "capsule_batch_norm",
    "concatenate_capsules",
    "flatten_positions",
    "lengths",
    "preactivated_pt_conv2d",
    "pt_conv2d",
    "pt_linear",
    "squash",
    "to_capsule_map",
    "to_feature_map",
    "tune",
    "unflatten_positions",
    "use_kernels",
]
