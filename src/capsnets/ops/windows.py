"""Turning a router on sets into a convolutional one."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.ops.checks import Size, as_pair, check_shape
from capsnets.ops.layout import from_storage_order, to_storage_order
from capsnets.ops.pt.functional import tune
from capsnets.ops.taps import Window, check_fit


class Windows:
    """The sliding windows over a map. Each becomes a sample whose children are the capsules at its taps.

    Args:
        size: the map's `(H, W)`.
        kernel_size: the size of a window. Like the next two, it is one number or `(height, width)`.
        stride: the step between windows.
        padding: the zeros added on each side of the map.

    Attributes:
        grid: the windows' rows and columns, `(H', W')`.
        taps: the number of positions in one window.
    """

    def __init__(self, size: Sequence[int], kernel_size: Size, stride: Size = 1, padding: Size = 0) -> None:
        owner = "A window"
        self.size = (size[0], size[1])
        self.kernel_size = as_pair(owner, "kernel_size", kernel_size)
        self.stride = as_pair(owner, "stride", stride)
        self.padding = as_pair(owner, "padding", padding, minimum=0)
        rows, columns = map(Window, self.size, self.kernel_size, self.stride, self.padding, (1, 1))
        check_fit(rows, columns)
        self.grid = (rows.output_size, columns.output_size)
        self.taps = math.prod(self.kernel_size)

    def split(self, capsules: Tensor) -> Tensor:
        """`[batch, capsules, ..., H, W]` -> `[batch * H' * W', taps * capsules, ...]`. Padding is zero.

        It takes poses `[batch, capsules, dim, H, W]` and activations `[batch, capsules, H, W]` alike.
        """
        if capsules.ndim < 4 or capsules.shape[-2:] != self.size:
            raise ValueError(
                f"These windows are for {self.size[0]}x{self.size[1]} maps, but got {list(capsules.shape)}."
            )
        cells = capsules.movedim((-2, -1), (1, 2))
        rows, columns = self.padding
        if rows or columns:
            cells = F.pad(cells, (0, 0) * (cells.ndim - 3) + (columns, columns, rows, rows))
        selected = cells.contiguous().flatten(1, 2).index_select(1, self._cells(capsules.device))
        return selected.unflatten(1, (math.prod(self.grid), self.taps)).flatten(2, 3).flatten(0, 1)

    def join(self, parents: Tensor) -> Tensor:
        """`[batch * H' * W', parents, ...]` -> `[batch, parents, ..., H', W']`."""
        batch = parents.shape[0] // math.prod(self.grid)
        return parents.unflatten(0, (batch, *self.grid)).movedim((1, 2), (-2, -1))

    def unjoin(self, parents: Tensor) -> Tensor:
        """The inverse of `join`: `[batch, parents, ..., H', W']` -> `[batch * H' * W', parents, ...]`."""
        return parents.movedim((-2, -1), (1, 2)).flatten(0, 2)

    def total_votes(self, capsules: Tensor, weight: Tensor) -> Tensor:
        """`join(Votes(split(capsules), weight).total())` as one convolution, with the poses' rows in the batch.

        Args:
            capsules: `[batch, capsules, rows * columns, H, W]`. A vector pose has one row.
            weight: `[taps * capsules, columns, out_columns, parents]`.

        Returns:
            `[batch, parents, rows * out_columns, H', W']`.
        """
        check_shape("total_votes", capsules, batch=None, capsules=None, dim=None, H=self.size[0], W=self.size[1])
        batch, types, dim = capsules.shape[:3]
        check_shape("total_votes' weight", weight, children=self.taps * types, in_dim=None, out_dim=None, parents=None)
        _, columns, out_columns, parents = weight.shape
        rows = dim // columns
        images = capsules.unflatten(2, (rows, columns)).permute(0, 2, 4, 5, 3, 1).flatten(4).flatten(0, 1)
        filters = weight.flatten(2).unflatten(0, (*self.kernel_size, types)).permute(4, 3, 2, 0, 1).flatten(1, 2)
        sums = tune(from_storage_order(images.unsqueeze(3)), filters.unsqueeze(0), self.stride, self.padding)
        by_row = to_storage_order(sums).reshape(batch, rows, *self.grid, out_columns, parents)
        return from_storage_order(by_row.movedim(1, 3).flatten(3, 4))

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalize `[batch * H' * W', taps * capsules]` over all the windows that hold the same child."""
        check_shape("Windows.softmax", scores, windows=None, children=None)
        cells = self._cells(scores.device)
        count = math.prod(self.grid)
        by_cell = scores.reshape(scores.shape[0] // count, count * self.taps, scores.shape[1] // self.taps)
        zeros = by_cell.new_zeros(by_cell.shape[0], math.prod(self._padded_size), by_cell.shape[2])
        indices = cells[:, None].expand_as(by_cell)
        maxima = (zeros - math.inf).scatter_reduce(1, indices, by_cell.detach(), "amax")
        exponentials = (by_cell - maxima.index_select(1, cells)).exp()
        return (exponentials / zeros.scatter_add(1, indices, exponentials).index_select(1, cells)).reshape_as(scores)

    @property
    def _padded_size(self) -> tuple[int, int]:
        return self.size[0] + 2 * self.padding[0], self.size[1] + 2 * self.padding[1]

    def _cells(self, device: torch.device) -> Tensor:
        """Where in the padded map each window's taps lie, row by row."""
        rows, columns = (
            stride * torch.arange(count, device=device)[:, None] + torch.arange(taps, device=device)
            for count, stride, taps in zip(self.grid, self.stride, self.kernel_size, strict=True)
        )
        return (rows[:, None, :, None] * self._padded_size[1] + columns[:, None]).flatten()
