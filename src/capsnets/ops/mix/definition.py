"""Iteration-free routing in plain PyTorch: the specification, and the path for any device."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.products import einsum, matmul


def couplings(children: Tensor, blueprint: Tensor) -> Tensor:
    """The couplings `[batch, parents, groups * size]` of children `[batch, groups, dim, size]`."""
    return einsum("ngfs,fj->njgs", children, blueprint).flatten(2).softmax(1)


def mix(children: Tensor, blueprint: Tensor, links: Tensor) -> Tensor:
    """`softmax(x W)^T L`, as `[batch, parents, out_dim]`.

    Args:
        children: `[batch, groups, dim, size]`, which is how maps and sets lie in memory.
        blueprint: `[dim, parents]`.
        links: `[groups * size, out_dim]`.
    """
    return matmul(couplings(children, blueprint), links)


def score_taps(stored: Tensor, blueprint: Tensor, kernel_size: Sequence[int], stride: Sequence[int]) -> Tensor:
    """`x W`, where a child is one tap of one type in all windows, as `[batch, taps, parents, types]`.

    Args:
        stored: `[batch, H, W, dim, types]`.
        blueprint: `[H', W', dim, parents]`.
    """
    # Each type is an image whose channels are its pose. The blueprint is a dilated filter, and the taps its outputs.
    images = stored.permute(0, 4, 3, 1, 2).flatten(0, 1)
    scores = F.conv2d(images, blueprint.permute(3, 2, 0, 1), dilation=tuple(stride))[
        ..., : kernel_size[0], : kernel_size[1]
    ]
    return scores.flatten(2).unflatten(0, (stored.shape[0], stored.shape[4])).transpose(1, 3)
