"""Tuning by the transforms of `winograd.py`, with the interface of `direct.py`.

To the axes of `layer.py` this adds `y` and `x` for a tile's position, `t` for all tiles, and `k` and `l`
for positions within one. `i` and `j` count the 6x6 products.
"""

import math
from typing import NamedTuple

from capsnets.ops.cpu.program import Program
from capsnets.ops.cpu.routines import FROM_RESULTS, TO_RESULTS, TO_WINDOWS, Matrix
from capsnets.ops.cpu.view import View
from capsnets.ops.cpu.winograd_matrices import SPAN, TILE
from capsnets.ops.pt.layer import Layer
from capsnets.ops.pt.runs import backward_runs, forward_runs, source_span


def tune(program: Program, layer: Layer, band: range, result: View, hidden: View, weights: View) -> None:
    tiling = _Tiling(program, result.sizes["b"], band, range(layer.columns.output_size))
    read, padding = source_span(forward_runs(layer.rows, band)), (layer.rows.padding, layer.columns.padding)
    for m in range(layer.out_dim):
        with program.temporaries():
            windows = tiling.windows(hidden.select(m=m), read, padding)
            tiling.convolve(result.select(m=m), windows, weights.select(m=m))


def tune_backward(
    program: Program, layer: Layer, band: range, hidden: View, upstream: View, weights: View | None, weights_grad: View
) -> None:
    """The hidden gradient is a convolution of `upstream`, and the weights' gradient reuses its windows."""
    tiling = _Tiling(program, hidden.sizes["b"], band, range(layer.columns.input_size))
    read, padding = source_span(backward_runs(layer.rows, band)), (2 - layer.rows.padding, 2 - layer.columns.padding)
    for m in range(layer.out_dim):
        with program.temporaries():
            windows = tiling.windows(upstream.select(m=m), read, padding)
            with program.temporaries():
                program.contract(weights_grad.select(m=m), tiling.tiles(hidden.select(m=m)), windows, accumulate=True)
            if weights:
                tiling.convolve(hidden.select(m=m), windows, weights.select(m=m))


class _Tiling(NamedTuple):
    """Records the transforms of one task, a pose component at a time. All maps are `[b, h, w, capsules]`."""

    program: Program
    images: int
    rows: range
    columns: range

    @property
    def grid(self) -> dict[str, int]:
        return {"b": self.images, "y": math.ceil(len(self.rows) / TILE), "x": math.ceil(len(self.columns) / TILE)}

    def windows(self, source: View, rows: range, padding: tuple[int, int]) -> View:
        """The transformed 6x6 windows of `source`, which has only `rows` of the image."""
        return self._transform(source, rows, padding, TO_WINDOWS)

    def tiles(self, source: View) -> View:
        """The task's own 4x4 tiles of `source`, taken backwards through the output transform."""
        return self._transform(source, self.rows, (0, 0), FROM_RESULTS)

    def convolve(self, result: View, windows: View, weights: View) -> None:
        """Multiply `windows` by `weights` `[i, j, capsules, result's capsules]`, and transform that into `result`."""
        program, grid = self.program, self.grid
        lanes = {result.last_axis: result.sizes[result.last_axis]}
        products = program.scratch(i=SPAN, j=SPAN, t=windows.sizes["t"], **lanes)
        summed = windows.last_axis
        program.contract(products, windows.select(**{summed: range(weights.sizes[summed])}), weights)
        halfway = program.scratch(k=TILE, j=SPAN, t=windows.sizes["t"], **lanes)
        program.transform(halfway, TO_RESULTS, products)
        result = result.select(h=self.rows)
        sizes = {"b": self.images, "h": TILE * grid["y"], "w": TILE * grid["x"], **lanes}
        whole = result if result.sizes == sizes else program.scratch(**sizes)
        by_tile = whole.split("h", y=grid["y"], k=TILE).split("w", x=grid["x"], l=TILE)
        program.transform(by_tile, TO_RESULTS, halfway.split("t", **grid))
        if whole is not result:
            program.copy(result, whole.select(h=range(len(self.rows)), w=self.columns))

    def _transform(self, source: View, rows: range, padding: tuple[int, int], matrix: Matrix) -> View:
        """`matrix @ patch @ matrix.T` for a patch every `TILE` pixels: `[i, j, t, capsules]`."""
        program, grid, side = self.program, self.grid, len(matrix[0])
        lanes = {source.last_axis: source.sizes[source.last_axis]}
        height, width = (TILE * (grid[axis] - 1) + side for axis in "yx")
        top, left = self.rows.start - padding[0], -padding[1]
        padded = self._padded(source, rows, range(top, top + height), range(left, left + width))

        halfway = program.scratch(i=SPAN, b=self.images, y=grid["y"], w=width, **lanes)
        patch_rows = padded.slide("k", "h", side, 1).select(h=range(0, TILE * grid["y"], TILE)).rename("h", "y")
        program.transform(halfway, matrix, patch_rows)
        result = program.scratch(i=SPAN, j=SPAN, t=math.prod(grid.values()), **lanes)
        patches = halfway.slide("k", "w", side, 1).select(w=range(0, TILE * grid["x"], TILE)).rename("w", "x")
        program.transform(result.split("t", **grid), matrix, patches)
        return result

    def _padded(self, source: View, held: range, rows: range, columns: range) -> View:
        """These `rows` and `columns` of `source`, with zeros beyond its `held` rows and its width."""
        above, inner_rows, below = _cut(rows, held)
        before, inner_columns, after = _cut(columns, range(source.sizes["w"]))
        if (inner_rows, inner_columns) == (rows, columns):
            return source.select(h=rows, w=columns)
        lanes = {source.last_axis: source.sizes[source.last_axis]}
        padded = self.program.scratch(b=self.images, h=len(rows), w=len(columns), **lanes)
        placed = padded.placed(h=rows.start, w=columns.start)
        for h, w in ((above, columns), (below, columns), (inner_rows, before), (inner_rows, after)):
            self.program.clear(placed.select(h=h, w=w))
        self.program.copy(placed.select(h=inner_rows, w=inner_columns), source.select(h=inner_rows, w=inner_columns))
        return padded


def _cut(whole: range, middle: range) -> tuple[range, range, range]:
    """The parts of `whole` before, within and after `middle`."""
    start, stop = (min(max(edge, whole.start), whole.stop) for edge in (middle.start, middle.stop))
    return range(whole.start, start), range(start, stop), range(stop, whole.stop)
