"""Choosing a dtype."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least, for squares and long sums."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def autocast(tensor: Tensor) -> Tensor:
    """In the dtype that autocast, if it is on, would run a convolution in."""
    device = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tensor


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Switch autocast off on the device of `like`. If it is off already, an exported graph is spared the switch."""
    device = like.device.type
    is_on = not like.is_meta and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if is_on else nullcontext()
