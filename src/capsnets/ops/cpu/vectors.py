"""Python operators that write LLVM code, for kernels that are compiled per pose shape."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

from llvmlite import ir

from capsnets.ops.cpu.emitter import FLOAT, INT32, INT64, broadcast
from capsnets.ops.cpu.host import REGISTER_LANES
from capsnets.ops.cpu.statements import declare

LANES = REGISTER_LANES
VECTOR = ir.VectorType(FLOAT, LANES)
QUAD = 4  # shuffles within four lanes are the cheap ones

# A least-squares fit of 2^x on [-1/2, 1/2] at Chebyshev nodes, highest power first. Its relative error is 1e-7.
_POWER_OF_TWO = (0.00132186725, 0.00967169794, 0.0555089295, 0.24022238, 0.693146856, 1.0)
_ROUNDING = 1.5 * 2**23  # adding this leaves the nearest whole number in the low bits
_MIN_EXPONENT = -60.0  # smaller results are zero, since products of them would be slow denormals


@dataclass(frozen=True)
class Index:
    """A non-negative whole number that is known only when the kernel runs."""

    builder: ir.IRBuilder
    value: ir.Value

    def _apply(self, operation: str, other: "Position") -> Self:
        return replace(self, value=getattr(self.builder, operation)(self.value, as_integer(other)))

    def __add__(self, other: "Position") -> Self:
        return self._apply("add", other)

    def __sub__(self, other: "Position") -> Self:
        return self._apply("sub", other)

    def __mul__(self, other: "Position") -> Self:
        return self._apply("mul", other)

    def __floordiv__(self, other: "Position") -> Self:
        return self._apply("udiv", other)

    def __mod__(self, other: "Position") -> Self:
        return self._apply("urem", other)

    def __rsub__(self, other: int) -> Self:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__

    def as_float(self) -> "Vector":
        return Vector.of(self.builder, self.builder.sitofp(self.value, FLOAT))

    def at_most(self, other: "Position") -> Self:
        limit = as_integer(other)
        return replace(
            self, value=self.builder.select(self.builder.icmp_signed("<", self.value, limit), self.value, limit)
        )


type Position = Index | int


def as_integer(position: Position) -> ir.Value:
    return position.value if isinstance(position, Index) else INT64(position)


@dataclass(frozen=True)
class Vector:
    """`LANES` float32 values. A Python number stands for that value in every lane."""

    builder: ir.IRBuilder
    value: ir.Value

    @classmethod
    def of(cls, builder: ir.IRBuilder, scalar: ir.Value) -> Self:
        """One value, in every lane."""
        return cls(builder, broadcast(builder, scalar, VECTOR))

    def _apply(self, operation: str, other: "Lanes") -> Self:
        return replace(self, value=getattr(self.builder, operation)(self.value, as_vector(other), flags=["contract"]))

    def __add__(self, other: "Lanes") -> Self:
        return self._apply("fadd", other)

    def __sub__(self, other: "Lanes") -> Self:
        return self._apply("fsub", other)

    def __mul__(self, other: "Lanes") -> Self:
        return self._apply("fmul", other)

    def __rtruediv__(self, other: float) -> Self:
        return replace(self, value=as_vector(other))._apply("fdiv", self)

    __radd__, __rmul__ = __add__, __mul__

    def maximum(self, other: "Lanes") -> Self:
        larger = self.builder.fcmp_ordered(">", self.value, as_vector(other))
        return replace(self, value=self.builder.select(larger, self.value, as_vector(other)))

    def if_at_most(self, limit: "Lanes", then: "Lanes", otherwise: "Lanes") -> Self:
        """NaN is not at most anything."""
        is_low = self.builder.fcmp_ordered("<=", self.value, as_vector(limit))
        return replace(self, value=self.builder.select(is_low, as_vector(then), as_vector(otherwise)))

    def exp(self) -> Self:
        """For values up to 0, as in a softmax. NaN stays NaN."""
        builder, integers = self.builder, ir.VectorType(INT32, LANES)
        exponent = self * math.log2(math.e)
        rounded = exponent + _ROUNDING
        fraction = exponent - (rounded - _ROUNDING)
        power = fraction * _POWER_OF_TWO[0] + _POWER_OF_TWO[1]
        for coefficient in _POWER_OF_TWO[2:]:
            power = power * fraction + coefficient
        whole = builder.shl(builder.bitcast(rounded.value, integers), integers([23] * LANES))
        scale = builder.bitcast(builder.add(whole, builder.bitcast(as_vector(1.0), integers)), VECTOR)
        return self.if_at_most(_MIN_EXPONENT, 0.0, power * replace(self, value=scale))

    def sqrt(self) -> Self:
        name, signature = f"llvm.sqrt.v{LANES}f32", ir.FunctionType(VECTOR, [VECTOR])
        root = declare(self.builder, signature, name)
        return replace(self, value=self.builder.call(root, [self.value]))

    def shuffle(self, lanes: Sequence[int], other: "Lanes" = 0.0) -> Self:
        """Pick `lanes`, where those from `LANES` on are `other`'s."""
        picks = ir.VectorType(INT32, len(lanes))(list(lanes))
        return replace(self, value=self.builder.shuffle_vector(self.value, as_vector(other), picks))

    def across(self, combine: "Combine", distance: int = 1) -> "Vector":
        """Combine all lanes that are a multiple of `distance` apart, and give each of them the result."""
        if distance >= LANES:
            return self
        return combine(self, self.shuffle([lane ^ distance for lane in range(LANES)])).across(combine, 2 * distance)


type Lanes = Vector | float
type Combine = Callable[[Vector, Vector], Vector]


def as_vector(lanes: Lanes) -> ir.Value:
    return lanes.value if isinstance(lanes, Vector) else VECTOR([float(lanes)] * LANES)


def add_up(terms: Iterable[Vector]) -> Vector:
    """Their sum, in a few independent chains."""
    chains: list[Vector] = []
    for term in terms:
        chains.append(term if len(chains) < QUAD else chains.pop(0) + term)
    return reduce(add, chains)


def lane_sums(vectors: Sequence[Vector]) -> Vector:
    """Lane `n` is the sum of the lanes of `vectors[n]`, for up to `QUAD` of them."""
    even = [lane - lane % QUAD + 2 * (lane % 2) + LANES * (lane % QUAD // 2) for lane in range(LANES)]

    def pair_up(first: Vector, second: Vector) -> Vector:
        return first.shuffle(even, second) + first.shuffle([lane + 1 for lane in even], second)

    a, b, c, d = (*vectors, *[vectors[-1]] * (QUAD - len(vectors)))
    return pair_up(pair_up(a, b), pair_up(c, d)).across(add, QUAD)


@dataclass(frozen=True)
class Array:
    """Strided float32 memory. `array[i, j]` is the vector that starts at `[i, j]`, and can be assigned to."""

    builder: ir.IRBuilder
    pointer: ir.Value
    strides: tuple[Position, ...]
    lanes: int = LANES
    """How many values a vector reads and writes. Its other lanes read as zero."""

    def at(self, *indices: Position) -> Self:
        """Fix the leading axes."""
        return replace(self.moved(*indices), strides=self.strides[len(indices) :])

    def moved(self, *starts: Position) -> Self:
        """Count the leading axes from `starts`."""
        pointer = self.pointer
        for start, stride in zip(starts, self.strides, strict=False):
            pointer = self.builder.gep(pointer, [as_integer(start * stride)])
        return replace(self, pointer=pointer)

    def first(self, lanes: int) -> Self:
        return replace(self, lanes=lanes)

    def transposed(self) -> Self:
        return replace(self, strides=self.strides[::-1])

    def reshaped(self, *strides: Position) -> Self:
        return replace(self, strides=strides)

    def repeated(self, *indices: Position) -> Vector:
        """One value, in every lane."""
        return self.first(1)[indices].shuffle([0] * LANES)

    def __getitem__(self, indices: Position | tuple[Position, ...]) -> Vector:
        loaded = self.builder.load(self._address(indices), align=4)
        picks = ir.VectorType(INT32, LANES)([min(lane, self.lanes) for lane in range(LANES)])
        return Vector(self.builder, self.builder.shuffle_vector(loaded, loaded.type(None), picks))

    def __setitem__(self, indices: Position | tuple[Position, ...], lanes: Lanes) -> None:
        vector = Vector(self.builder, as_vector(lanes)).shuffle(range(self.lanes))
        self.builder.store(vector.value, self._address(indices), align=4)

    def _address(self, indices: Position | tuple[Position, ...]) -> ir.Value:
        start = self.moved(*indices if isinstance(indices, tuple) else (indices,))
        return self.builder.bitcast(start.pointer, ir.VectorType(FLOAT, self.lanes).as_pointer())
