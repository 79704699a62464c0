"""Iteration-free routing as functions."""

import math

from torch import Tensor

from capsnets.ops.checks import Size, check_capsule_map, check_capsules, check_shape
from capsnets.ops.layout import to_storage_order
from capsnets.ops.mix import definition
from capsnets.ops.products import matmul
from capsnets.ops.registration import define_primitive
from capsnets.ops.windows import Windows

_mix = define_primitive(
    definition.mix,
    "Tensor children, Tensor blueprint, Tensor links",
    "capsnets.ops.mix.cpu",
    lambda children, blueprint, links: children.new_empty(children.shape[0], blueprint.shape[1], links.shape[1]),
    lambda _, blueprint, links: {
        "fits_gpu": max(blueprint.shape[0], links.shape[1]) <= 64 and blueprint.shape[1] <= 128
    },
)
_score_taps = define_primitive(
    definition.score_taps,
    "Tensor stored, Tensor blueprint, int[] kernel_size, int[] stride",
    "capsnets.ops.mix.taps_cpu",
    lambda stored, blueprint, kernel_size, _: stored.new_empty(
        stored.shape[0], math.prod(kernel_size), blueprint.shape[3], stored.shape[4]
    ),
    lambda *_: {"fits_gpu": False},
)


def mix_linear(capsules: Tensor, blueprint: Tensor, links: Tensor) -> Tensor:
    """MixCaps' routing: `softmax(x W)^T L`, with the softmax over the parents. The kernel never stores the couplings.

    Args:
        capsules: the children `x`, as `[batch, children, in_dim]` or as a map that `flatten_positions` would make so.
        blueprint: `W`, as `[in_dim, parents]`. It scores each child for each parent.
        links: `L`, as `[children, out_dim]`. A parent is the sum of these rows, weighted by its couplings.

    Returns:
        `[batch, parents, out_dim]`.
    """
    children = _grouped(capsules, blueprint)
    check_shape("mix_linear's links", links, children=children.shape[1] * children.shape[3], out_dim=None)
    return _mix(children, blueprint, links)


def mix_couplings(capsules: Tensor, blueprint: Tensor) -> Tensor:
    """The couplings `softmax(x W)` of `mix_linear`. Each child's sum to 1.

    Args:
        capsules: the children `x`, as `[batch, children, in_dim]` or as a map that `flatten_positions` would make so.
        blueprint: `W`, as `[in_dim, parents]`. It scores each child for each parent.

    Returns:
        `[batch, children, parents]`.
    """
    return definition.couplings(_grouped(capsules, blueprint), blueprint).mT


def mix_conv2d(capsules: Tensor, blueprint: Tensor, links: Tensor, kernel_size: Size, stride: Size = 1) -> Tensor:
    """`mix_linear` where a child is one tap of one type, and its pose is that tap's at all output positions.

    Args:
        capsules: `[batch, in_capsules, in_dim, H, W]`.
        blueprint: `[H', W', in_dim, parents]`, where `H'` and `W'` count the window's positions.
        links: `[taps * in_capsules, features]`, where `taps` is the window's area.
        kernel_size: the size of the window, as one number or `(height, width)`. There is no padding.
        stride: the step between windows, as one number or a pair.

    Returns:
        `[batch, parents, features]`.
    """
    check_shape("mix_conv2d's blueprint", blueprint, H=None, W=None, in_dim=None, parents=None)
    check_capsule_map("mix_conv2d", capsules, dim=blueprint.shape[2])
    windows = Windows(capsules.shape[3:], kernel_size, stride)
    if windows.grid != blueprint.shape[:2]:
        raise ValueError(
            f"This blueprint is for a grid of {tuple(blueprint.shape[:2])}, but the map gives {windows.grid}."
        )
    check_shape("mix_conv2d's links", links, children=windows.taps * capsules.shape[1], features=None)
    scores = _score_taps(to_storage_order(capsules), blueprint, windows.kernel_size, windows.stride)
    return matmul(scores.transpose(1, 2).flatten(2).softmax(1), links)


def _grouped(capsules: Tensor, blueprint: Tensor) -> Tensor:
    """A view `[batch, groups, dim, size]` that is contiguous for the usual layouts."""
    check_capsules("mix_linear", capsules)
    check_shape("mix_linear's blueprint", blueprint, in_dim=capsules.shape[2], parents=None)
    if capsules.ndim == 5:
        return to_storage_order(capsules).flatten(1, 2)
    return capsules.unsqueeze(3) if capsules.stride(2) == 1 else capsules.mT.unsqueeze(1)
