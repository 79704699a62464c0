"""Stateless capsule maths. A map is `[batch, capsules, dim, H, W]` and a set is `[batch, capsules, dim]`."""

from capsnets.ops.batch_norm.functional import capsule_batch_norm
from capsnets.ops.dispatch import use_kernels
from capsnets.ops.layer_norm.functional import pose_norm
from capsnets.ops.layout import (
    concatenate_capsules,
    concatenate_poses,
    flatten_positions,
    to_capsule_map,
    to_feature_map,
    unflatten_positions,
)
from capsnets.ops.length.functional import exp_squash, lengths, squash
from capsnets.ops.mix.functional import mix_conv2d, mix_couplings, mix_linear
from capsnets.ops.preactivated.functional import preactivated_pt_conv2d
from capsnets.ops.pt.functional import pt_conv2d, pt_linear, tune
from capsnets.ops.votes.functional import Gaussians, Moments, Votes
from capsnets.ops.windows import Windows

__all__ = [
    "Gaussians",
    "Moments",
    "Votes",
    "Windows",
    "capsule_batch_norm",
    "concatenate_capsules",
    "concatenate_poses",
    "exp_squash",
    "flatten_positions",
    "lengths",
    "mix_conv2d",
    "mix_couplings",
    "mix_linear",
    "pose_norm",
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
