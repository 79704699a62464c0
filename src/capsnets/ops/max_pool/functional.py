"""Max pooling of a capsule map as a function."""

import torch.nn.functional as F
from torch import Tensor

from capsnets.ops._compat import is_exporting
from capsnets.ops.layout import apply_to_planes
from capsnets.ops.max_pool import definition
from capsnets.ops.registration import define_primitive

_max_pool = define_primitive(
    definition.max_pool,
    "Tensor pixels",
    "capsnets.ops.max_pool.cpu",
    lambda pixels: pixels.new_empty(pixels.shape[0], pixels.shape[1] // 2, pixels.shape[2] // 2, pixels.shape[3]),
    lambda pixels: {"fits_gpu": False},
)


def halve_by_max(capsules: Tensor) -> Tensor:
    """Each pose component's largest value in each 2x2 window of `[batch, capsules, dim, H, W]`."""
    if is_exporting():
        return apply_to_planes(lambda planes: F.max_pool2d(planes, 2), capsules)
    return apply_to_planes(lambda planes: _max_pool(planes.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), capsules)
