"""Iteration-free routing in plain PyTorch: the specification, and the path for any device."""

import torch
from torch import Tensor


def share_out(children: Tensor, blueprint: Tensor) -> Tensor:
    """The couplings `[batch, parents, groups * size]` of children `[batch, groups, dim, size]`."""
    return torch.einsum("ngfs,fj->njgs", children, blueprint).flatten(2).softmax(1)


def mix(children: Tensor, blueprint: Tensor, links: Tensor) -> Tensor:
    """`softmax(x W)^T L`, as `[batch, parents, out_dim]`.

    Args:
        children: `[batch, groups, dim, size]`, which is how maps and sets lie in memory.
        blueprint: `[dim, parents]`.
        links: `[groups * size, out_dim]`.
    """
    return share_out(children, blueprint) @ links
