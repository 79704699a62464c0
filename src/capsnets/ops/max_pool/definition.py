"""Max pooling in plain PyTorch: the specification, and the path for any device."""

import torch.nn.functional as F
from torch import Tensor


def max_pool(pixels: Tensor) -> Tensor:
    """`[batch, H, W, channels]` -> `[batch, H // 2, W // 2, channels]`. The first of equal values gets the gradient."""
    return F.max_pool2d(pixels.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
