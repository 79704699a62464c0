"""Activations that act on whole poses."""

import torch
from torch import Tensor

from capsnets import ops
from capsnets.nn.layer import Layer, Macs


class Squash(Layer):
    """Shrinks each pose to a length below 1, and keeps its direction.

    Paper: Dynamic Routing Between Capsules (Sabour et al., 2017), https://arxiv.org/abs/1710.09829

    Shape:
        - Input: a set `[batch, capsules, dim]` or a map `[batch, capsules, dim, H, W]`.
        - Output: the same as the input.

    Example:
        >>> layer = nn.Squash()
        >>> layer(torch.randn(3, 6, 4)).shape
        torch.Size([3, 6, 4])
    """

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.squash(capsules)

    def count_macs(self, input_shape: torch.Size, output_shape: torch.Size) -> Macs:
        return Macs()
