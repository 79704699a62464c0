"""Small matrix products for `jit` kernels. Each tile of results stays in registers while it is summed."""

import math
from collections.abc import Iterable

from capsnets.ops.cpu.jit import Kernel
from capsnets.ops.cpu.vectors import LANES, QUAD, Array, Position, lane_sums

_MAX_UNROLLED_DEPTH = 8


def multiply(
    kernel: Kernel, result: Array, left: Array, right: Array, sizes: tuple[int, int, int], add: bool = False
) -> None:
    """`result = left @ right`, or add that. `sizes` are the rows, the depth and the columns; `left` has any strides."""
    rows, depth, columns = sizes
    # Twelve vectors fill the registers. A strip of one vector would leave the multipliers waiting.
    for column, width in kernel.pieces(columns, (2 if math.ceil(columns / LANES) == 4 else 3) * LANES):
        vectors = [(start, min(LANES, width - start)) for start in range(0, width, LANES)]
        for row, height in kernel.pieces(rows, 4 if len(vectors) == 3 else _tile_height(rows)):
            target, factors, source = result.moved(row, column), left.moved(row), right.moved(0, column)
            tile = [
                [kernel.register(target.first(lanes)[y, x] if add else -0.0) for x, lanes in vectors]
                for y in range(height)
            ]
            terms: Iterable[Position] = range(depth) if depth <= _MAX_UNROLLED_DEPTH else kernel.range(0, depth)
            for term in terms:
                loaded = [source.first(lanes)[term, x] for x, lanes in vectors]
                for y, totals in enumerate(tile):
                    factor = factors.repeated(y, term)
                    for total, vector in zip(totals, loaded, strict=True):
                        total[0] += factor * vector
            for y, totals in enumerate(tile):
                for total, (x, lanes) in zip(totals, vectors, strict=True):
                    target.first(lanes)[y, x] = total[0]


def multiply_transposed(
    kernel: Kernel, result: Array, left: Array, right: Array, sizes: tuple[int, int, int], add: bool = False
) -> None:
    """`result = left @ right.T`, or add that. `sizes` are the rows, the depth and the columns."""
    rows, depth, columns = sizes
    for column, width in kernel.pieces(columns, QUAD):
        for row, height in kernel.pieces(rows, 3):
            tile = [[kernel.register() for _ in range(width)] for _ in range(height)]
            for term, lanes in kernel.pieces(depth, LANES):
                factors = [left.moved(row, term).first(lanes)[y, 0] for y in range(height)]
                for x in range(width):
                    vector = right.moved(column, term).first(lanes)[x, 0]
                    for totals, factor in zip(tile, factors, strict=True):
                        totals[x][0] += factor * vector
            target = result.moved(row, column).first(width)
            for y, totals in enumerate(tile):
                sums = lane_sums([total[0] for total in totals])
                target[y, 0] = sums + target[y, 0] if add else sums


def copy(kernel: Kernel, result: Array, source: Array, size: int, add: bool = False) -> None:
    """`result[:size] = source[:size]`, or add that."""
    for start, lanes in kernel.pieces(size, LANES):
        target, values = result.first(lanes), source.first(lanes)[start]
        target[start] = values + target[start] if add else values


def _tile_height(rows: int) -> int:
    return 4 if rows % 4 == 0 and rows % 6 else 6
