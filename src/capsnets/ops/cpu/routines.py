"""The register-tiled loop nests that programs are made of.

An instruction is an int64 table with one column for a count and one for each operand
(result, start, left, right). Shapes are data, so the routines compile once for all layers.
"""

import math
from itertools import product
from typing import NamedTuple

from capsnets.ops.cpu.host import REGISTER_LANES
from capsnets.ops.cpu.winograd_matrices import INPUT, OUTPUT

LANES = 8
OUTER_LOOPS, SUM_LOOPS = 5, 3
# An instruction's rows. The first is the step, the buffer and the offset of what it fetches ahead. The others'
# counts are the routine, nothing, the tile's rows in use, and each loop's trips.
AHEAD, BUFFERS, OFFSETS, ROW_STRIDES, FIRST_LOOP = range(5)
INSTRUCTION_SHAPE = (FIRST_LOOP + OUTER_LOOPS + SUM_LOOPS, 5)


class Tile(NamedTuple):
    """A block of results that stays in registers while it is summed."""

    rows: int
    lanes: int
    left_has_lanes: bool
    simple: bool
    """Starts from zero and sums over one loop, which is much quicker to set up."""

    def cost(self, rows: int, lanes: int) -> float:
        """The rough cycles that a `rows` x `lanes` block takes per summed term."""
        vectors = math.ceil(self.lanes / REGISTER_LANES)
        loads = vectors + self.rows * (vectors if self.left_has_lanes else 1)
        # Two loads and two multiply-adds start each cycle, and one multiply-add takes four.
        cycles = max(4, loads / 2, self.rows * vectors / 2) + 0.5
        if self.left_has_lanes:  # each row is a stream of its own, and many evict one another
            cycles += self.rows / 4
        return math.ceil(rows / self.rows) * (lanes // self.lanes) * cycles


class Map(NamedTuple):
    """A vector of results that each depend on one place in each operand."""

    lanes: int
    scales: bool
    relu: bool


Matrix = tuple[tuple[float, ...], ...]


class Transform(NamedTuple):
    """A sparse constant matrix, applied to a few evenly spaced vectors."""

    matrix: Matrix
    lanes: int


Routine = Tile | Map | Transform
FETCHES = {Tile: 4, Transform: 1, Map: 0}
"""How many places a routine fetches ahead in each turn. A map waits for memory itself."""

_TILE_SHAPES: tuple[tuple[int, int], ...]
if REGISTER_LANES == 16:
    _TILE_SHAPES = ((8, 8), (4, 8), (8, 16), (6, 16), (4, 16), (8, 24), (4, 24), (8, 32), (6, 32), (4, 32))
else:
    _TILE_SHAPES = ((8, 8), (4, 8), (6, 16), (4, 16), (4, 24))
TILES = tuple(Tile(*shape, *flags) for shape in _TILE_SHAPES for flags in product((False, True), repeat=2))
_WIDTHS = sorted({REGISTER_LANES, LANES})
MAPS = tuple(
    Map(lanes, *flags) for lanes in (1, 4, *_WIDTHS) for flags in ((False, False), (True, False), (True, True))
)
TO_WINDOWS, TO_RESULTS, FROM_RESULTS = _MATRICES = tuple(
    tuple(map(tuple, matrix.tolist())) for matrix in (INPUT, OUTPUT, OUTPUT.T)
)
TRANSFORMS = tuple(Transform(*options) for options in product(_MATRICES, _WIDTHS))
ROUTINES: tuple[Routine, ...] = (*TILES, *MAPS, *TRANSFORMS)  # in the order of their numbers
