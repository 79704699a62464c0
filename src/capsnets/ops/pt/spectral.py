"""A large window over a small map as a product of spectra. CapsNet's 9x9 convolution takes a third of the arithmetic.

A stride's phases become channels. The maps are so small that the transforms are matrix products.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.layout import from_storage_order, to_storage_order
from capsnets.ops.taps import Window

_MIN_TAPS = 25
_MIN_GAIN = 1.5
_COST_PER_STORED_WEIGHT = 100  # in multiplications: the weights' spectra are far too large for the cache


def is_faster(batch: int, in_channels: int, out_channels: int, rows: Window, columns: Window) -> bool:
    """Whether `convolve` is expected to beat a direct convolution of these sizes."""
    taps = rows.kernel_size * columns.kernel_size
    outputs = rows.output_size * columns.output_size
    if taps < _MIN_TAPS or (rows.dilation, columns.dilation) != (1, 1):
        return False
    height = _period(rows)
    width = _period(columns)
    phased = rows.stride * columns.stride * in_channels
    numbers = 2 * height * (width // 2 + 1)
    products = phased * out_channels * (2 + _COST_PER_STORED_WEIGHT / batch)
    transforms = height * width * phased + 2 * outputs * out_channels
    return _MIN_GAIN * numbers * (products + transforms) < outputs * taps * in_channels * out_channels


def convolve(capsules: Tensor, weight: Tensor, rows: Window, columns: Window) -> Tensor:
    """`definition.tune` for poses of size 1."""
    periods = (_period(rows), _period(columns))
    strides = (rows.stride, columns.stride)
    taps = [math.ceil(window.kernel_size / window.stride) for window in (rows, columns)]
    batch = capsules.shape[0]
    outputs = (rows.output_size, columns.output_size)
    images = _phases(to_storage_order(capsules).squeeze(3), (rows.padding, columns.padding), periods, strides)
    filters = _phases(weight[0].movedim(1, 3), (0, 0), taps, strides)
    image_spectra = (_waves(periods, periods).flatten(0, 1) @ images.flatten(1)).view(-1, 2 * batch, images.shape[2])
    filter_spectra = (_waves(periods, taps).flatten(0, 1) @ filters.flatten(1)).view(
        -1, 2 * filters.shape[1], filters.shape[2]
    )
    products = (filter_spectra @ image_spectra.mT).view(-1, 2, filters.shape[1], 2, batch).permute(0, 3, 1, 4, 2)

    # Each frequency has the four products of cosine and sine parts. Those left out are mirror images of these.
    cos, sin = _waves(periods, outputs).unbind(1)
    across = torch.arange(len(cos)) % (periods[1] // 2 + 1)
    counts = torch.where(2 * across % periods[1] == 0, 1, 2)[:, None, None] / math.prod(periods)
    inverse = (torch.stack([cos, -sin, sin, cos], dim=1) * counts).flatten(0, 1)
    result = (inverse.T @ products.reshape(len(inverse), -1)).view(*outputs, batch, 1, -1)
    return from_storage_order(result.movedim(2, 0).contiguous())


def _period(window: Window) -> int:
    return math.ceil((window.input_size + 2 * window.padding) / window.stride)


def _phases(maps: Tensor, padding: Sequence[int], cells: Sequence[int], strides: Sequence[int]) -> Tensor:
    """`[count, H, W, channels]`, padded to whole cells of a stride each, as `[cells, count, phases * channels]`."""
    bottom, right = (cells[axis] * strides[axis] - maps.shape[1 + axis] - padding[axis] for axis in (0, 1))
    if bottom or right:
        maps = F.pad(maps, (0, 0, padding[1], right, padding[0], bottom))
    by_cell = maps.unflatten(2, (cells[1], strides[1])).unflatten(1, (cells[0], strides[0]))
    return by_cell.permute(1, 3, 0, 2, 4, 5).flatten(3).flatten(0, 1)


def _waves(periods: Sequence[int], size: Sequence[int]) -> Tensor:
    """The cosine and sine of a real map's frequencies at each position in `size`: `[frequencies, 2, positions]`."""
    down, across = (
        torch.outer(torch.arange(frequencies), torch.arange(positions)).double() / period
        for frequencies, positions, period in zip((periods[0], periods[1] // 2 + 1), size, periods, strict=True)
    )
    angles = 2 * math.pi * (down[:, None, :, None] + across[:, None]).flatten(2).flatten(0, 1)
    return torch.stack([angles.cos(), angles.sin()], dim=1).float()
