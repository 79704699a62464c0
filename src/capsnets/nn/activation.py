"""Activations that act on whole poses."""

from torch import Tensor, nn

from capsnets import ops


class Squash(nn.Module):
    """Shrinks each pose to a length below 1. Takes and returns `[batch, capsules, dim, ...]`."""

    def forward(self, capsules: Tensor) -> Tensor:
        return ops.squash(capsules)
