"""Where half precision is not enough."""

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least, for squares and long sums."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
