"""The CPU kernels of capsule batch norm.

A map in storage order is a flat array whose capsule type repeats with a short period. Each pass walks it in strips
of whole periods and whole vectors, beside tables of per-type values repeated to the same length. So the number of
types is data, and each pass compiles once.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from capsnets.ops.batch_norm.activations import LEAKY_SLOPE
from capsnets.ops.cpu.jit import Compiled, Kernel, cached_kernel
from capsnets.ops.cpu.vectors import LANES, Array, Index, Vector

TABLE_ROWS = 9
_MEAN, _SCALE, _SHIFT, _GRAD_OFFSET, _GRAD_SLOPE = range(5)
# Passes that add up keep two sums instead of the last two rows: each has a running part, a total, and what that lost.
_SUMS, _TOTALS, _LOST = 3, 5, 7
_STRIPS_PER_SUM, _ORIGIN_SAMPLES = 32, 16


class _Activation(NamedTuple):
    apply: Callable[[Vector], Vector]
    pass_back: Callable[[Vector, Vector], Vector]
    """From its input and its output's gradient."""


_ACTIVATIONS = {
    None: _Activation(lambda x: x, lambda _, grad: grad),
    "relu": _Activation(lambda x: x.if_at_most(0, 0, x), lambda x, grad: x.if_at_most(0, 0, grad)),
    "leaky_relu": _Activation(
        lambda x: x.if_at_most(0, LEAKY_SLOPE * x, x), lambda x, grad: x.if_at_most(0, LEAKY_SLOPE * grad, grad)
    ),
    "hardswish": _Activation(
        lambda x: x * x.if_at_most(-3, 0, x.if_at_most(3, x * (1 / 6) + 0.5, 1)),
        lambda x, grad: grad * x.if_at_most(-3, 0, x.if_at_most(3, x * (1 / 3) + 0.5, 1)),
    ),
}


@cached_kernel
def compile_sum_moments() -> Compiled:
    """Sums of the offsets from a rough `mean`, which it writes, so that a large one cannot swamp the variance."""
    writer = _Writer()
    kernel, values = writer.kernel, writer.kernel.argument("values")
    mean, spacing = writer.per_type("mean"), writer.size // writer.count - 1
    for capsule in kernel.range(0, writer.count):
        origin = kernel.register()
        for sample in kernel.range(0, _ORIGIN_SAMPLES):
            row = spacing * sample // (_ORIGIN_SAMPLES - 1)
            origin[0] += values.first(1)[row * writer.count + capsule] * (1 / _ORIGIN_SAMPLES)
        mean[capsule] = origin[0]
        writer.tabulate(capsule, {_MEAN: origin[0]})
    for table, (value,) in writer.each_vector(values, sums=True):
        offset = value[0] - table[_MEAN]
        table[_SUMS] += offset
        table[_SUMS + 1] += offset * offset
    return kernel.compile()


@cached_kernel
def compile_finish_moments() -> Compiled:
    """For one worker, on the tables of `compile_sum_moments`."""
    writer = _Writer()
    mean, var, share = writer.per_type("mean"), writer.per_type("var"), writer.share()
    for capsule in writer.kernel.range(0, writer.count):
        offset, square = (total * share for total in writer.totals(capsule))
        mean[capsule] += offset
        spread = square - offset * offset
        var[capsule] = spread.if_at_most(0, 0, spread)
    return writer.kernel.compile()


@cached_kernel
def compile_normalize(activation: str | None, adds_shortcut: bool) -> Compiled:
    writer = _Writer()
    writer.tabulate_norm()
    arrays = map(writer.kernel.argument, ("values", "output", "shortcut"))
    for table, (value, output, shortcut) in writer.each_vector(*arrays):
        normalized = _normalized(value[0], table)
        output[0] = _ACTIVATIONS[activation].apply(normalized + shortcut[0] if adds_shortcut else normalized)
    return writer.kernel.compile()


@cached_kernel
def compile_sum_gradients(activation: str | None, has_output: bool) -> Compiled:
    """Given the `output`, it also writes `gated`, the gradient behind the activation."""
    writer = _Writer()
    writer.tabulate_norm()
    arrays = map(writer.kernel.argument, ("values", "grad", "output", "gated"))
    for table, (value, grad, output, gated) in writer.each_vector(*arrays, sums=True):
        centred = value[0] - table[_MEAN]
        passed = _ACTIVATIONS[activation].pass_back(output[0] if has_output else _normalized(value[0], table), grad[0])
        table[_SUMS] += passed
        table[_SUMS + 1] += passed * centred
        if has_output:
            gated[0] = passed
    return writer.kernel.compile()


@cached_kernel
def compile_propagate(activation: str | None, batch_moments: bool) -> Compiled:
    """On the tables of `compile_sum_gradients`."""
    writer = _Writer()
    weight_grad, bias_grad, share = writer.per_type("weight_grad"), writer.per_type("bias_grad"), writer.share()
    for capsule in writer.kernel.range(0, writer.count):
        scale, inverse_std = writer.table.first(1)[_SCALE, capsule], writer.inverse_std(capsule)
        total, centred_total = writer.totals(capsule)
        bias_grad[capsule], weight_grad[capsule] = total, centred_total * inverse_std
        slope = scale * share * centred_total * inverse_std * inverse_std
        writer.tabulate(capsule, {_GRAD_OFFSET: scale * share * total, _GRAD_SLOPE: slope})
    arrays = map(writer.kernel.argument, ("values", "grad", "input_grad"))
    for table, (value, grad, input_grad) in writer.each_vector(*arrays):
        passed = table[_SCALE] * _ACTIVATIONS[activation].pass_back(_normalized(value[0], table), grad[0])
        if batch_moments:
            passed -= table[_GRAD_OFFSET] + table[_GRAD_SLOPE] * (value[0] - table[_MEAN])
        input_grad[0] = passed
    return writer.kernel.compile()


def _normalized(value: Vector, table: Array) -> Vector:
    return (value - table[_MEAN]) * table[_SCALE] + table[_SHIFT]


class _Writer:
    """The steps that all passes take. `tables` is `[shares, TABLE_ROWS, strip]`, with a share for each worker."""

    def __init__(self) -> None:
        self.kernel = kernel = Kernel()
        self.size, self.count, self.strip = map(kernel.size, ("size", "count", "strip"))
        self.tables = kernel.argument("tables", TABLE_ROWS, self.strip)
        self.table = self.tables.at(kernel.worker)

    def per_type(self, name: str) -> Array:
        return self.kernel.argument(name).first(1)

    def share(self) -> Vector:
        """One over the values of each type."""
        return 1.0 / (self.size // self.count).as_float()

    def tabulate(self, capsule: Index, rows: dict[int, Vector]) -> None:
        for offset in self.kernel.range(capsule, self.strip, self.count):
            for row, value in rows.items():
                self.table.first(1)[row, offset] = value

    def inverse_std(self, capsule: Index) -> Vector:
        return 1.0 / (self.per_type("var")[capsule] + self.kernel.number("eps")).sqrt()

    def tabulate_norm(self) -> None:
        weight, bias, mean = map(self.per_type, ("weight", "bias", "mean"))
        for capsule in self.kernel.range(0, self.count):
            scale = weight[capsule] * self.inverse_std(capsule)
            self.tabulate(capsule, {_MEAN: mean[capsule], _SCALE: scale, _SHIFT: bias[capsule]})

    def totals(self, capsule: Index) -> list[Vector]:
        """A type's two sums from the pass before, over all its workers."""
        kernel = self.kernel
        totals = [kernel.register() for _ in range(2)]
        for worker in kernel.range(0, kernel.size("shares")):
            for offset in kernel.range(capsule, self.strip, self.count):
                for row, total in enumerate(totals, _TOTALS):
                    total[0] += self.tables.first(1)[worker, row, offset]
        return [total[0] for total in totals]

    def each_vector(self, *arrays: Array, sums: bool = False) -> Iterator[tuple[Array, list[Array]]]:
        """Loop over this worker's values: their column of the table, and their position in `arrays`."""
        kernel, strip = self.kernel, self.strip
        if sums:
            for offset in kernel.range(_SUMS * strip, TABLE_ROWS * strip, LANES):
                self.table[0, offset] = 0.0
        first, last = kernel.share((self.size + strip - 1) // strip)
        for block in kernel.range(first, last, _STRIPS_PER_SUM):
            for index in kernel.range(block, (block + _STRIPS_PER_SUM).at_most(last)):
                length = (self.size - index * strip).at_most(strip)
                whole = length // LANES * LANES
                for start, stop, lanes in ((0, whole, LANES), (whole, length, 1)):
                    for offset in kernel.range(start, stop, lanes):
                        column = self.table.moved(0, offset).first(lanes)
                        yield column, [array.moved(index * strip + offset).first(lanes) for array in arrays]
            if sums:
                self._carry()

    def _carry(self) -> None:
        """Kahan's summation, so that float32 serves for any number of values."""
        for offset in self.kernel.range(0, 2 * self.strip, LANES):
            table = self.table.moved(0, offset)
            earlier, added = table[_TOTALS], table[_SUMS] - table[_LOST]
            table[_TOTALS] = total = earlier + added
            table[_LOST], table[_SUMS] = (total - earlier) - added, 0.0
