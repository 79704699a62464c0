"""Choosing a dtype."""

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least, for squares and long sums."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def autocast(tensor: Tensor) -> Tensor:
    """In the dtype that autocast, if it is on, would run a convolution in."""
    device = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tensor
