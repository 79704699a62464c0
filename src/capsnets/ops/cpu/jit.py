"""Writes a kernel by running Python, and compiles it in a fraction of a second.

`for i in kernel.range(n)` writes a loop and runs its body once; a plain `range` unrolls.
"""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from capsnets.ops.cpu.memory import zeros
from capsnets.ops.cpu.pool import CACHE_LINE_FLOATS
from capsnets.ops.cpu.threads import launch
from capsnets.ops.cpu.vectors import FLOAT, INT64, LANES, VECTOR, Array, Index, Lanes, Position, as_integer

_SIZES, _SCRATCH, _FIRST_ARRAY = range(3)
_C_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def whole_vectors(size: int) -> int:
    return math.ceil(size / LANES) * LANES


class Kernel:
    """The code that each worker runs."""

    def __init__(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), [INT64, INT64, INT64.as_pointer()])
        function = ir.Function(ir.Module(), signature, "kernel")
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        self.worker, self.workers = (Index(builder, value) for value in function.args[:2])
        self._arrays: list[str] = []
        self._sizes = ["scratch"]
        self._scratch_size = 0
        self._scratch = Array(builder, self._pointer(_SCRATCH, FLOAT), (self._size(0), 1)).at(self.worker)

    def size(self, name: str) -> Index:
        """Declare a number that `run` is given as `name`."""
        self._sizes.append(name)
        return self._size(len(self._sizes) - 1)

    def argument(self, name: str, *inner_sizes: Position) -> Array:
        """Declare a contiguous array `[any, *inner_sizes]` that `run` is given as `name`."""
        self._arrays.append(name)
        return Array(self._builder, self._pointer(_FIRST_ARRAY + len(self._arrays) - 1, FLOAT), _strides(inner_sizes))

    def scratch(self, *sizes: int) -> Array:
        """The worker's own memory, which starts at zero."""
        array = self._scratch.moved(self._scratch_size).reshaped(*_strides(sizes[1:]))
        self._scratch_size += math.ceil(math.prod(sizes) / CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
        return array

    def register(self, start: Lanes = 0.0) -> Array:
        """One vector, `register[0]`, that keeps its value from one turn of a loop to the next."""
        pointer = self._builder.bitcast(cgutils.alloca_once(self._builder, VECTOR), FLOAT.as_pointer())
        register = Array(self._builder, pointer, (1,))
        register[0] = start
        return register

    def share(self, size: Index) -> tuple[Index, Index]:
        """Where this worker's part of `size` items starts and stops."""
        return size * self.worker // self.workers, size * (self.worker + 1) // self.workers

    def range(self, start: Position, stop: Position, step: int = 1) -> Iterator[Index]:
        with cgutils.for_range_slice(self._builder, *map(as_integer, (start, stop, step))) as (index, _):
            yield Index(self._builder, index)

    def pieces(self, size: int, piece: int) -> Iterator[tuple[Position, int]]:
        """The start and the length of each piece of `size`. Only the last may be shorter than `piece`."""
        whole = size - size % piece
        if whole:
            for start in self.range(0, whole, piece):
                yield start, piece
        if whole < size:
            yield whole, size - whole

    @global_compiler_lock
    def compile(self) -> "Compiled":
        self._builder.ret_void()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        module = binding.parse_assembly(str(self._builder.module))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = False
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        address = engine.get_function_address("kernel")
        return Compiled(engine, address, _C_KERNEL(address), self._arrays, self._sizes[1:], self._scratch_size)

    def _pointer(self, slot: int, kind: ir.Type) -> ir.Value:
        builder = self._builder
        return builder.inttoptr(
            builder.load(builder.gep(builder.function.args[2], [INT64(2 * slot)])), kind.as_pointer()
        )

    def _size(self, slot: int) -> Index:
        return Index(self._builder, self._builder.load(self._builder.gep(self._pointer(_SIZES, INT64), [INT64(slot)])))


@dataclass(frozen=True)
class Compiled:
    engine: Any
    """Owns the machine code."""
    address: int
    ctypes: Any
    arrays: list[str]
    sizes: list[str]
    scratch_size: int

    def run(self, workers: int, **arguments: Any) -> None:
        """Run on the declared numbers and contiguous float32 arrays."""
        sizes = np.array([self.scratch_size, *(arguments[name] for name in self.sizes)], np.int64)
        scratch = zeros(workers, self.scratch_size)
        launch(self, workers, sizes, scratch, *(arguments[name] for name in self.arrays))


def _strides(inner_sizes: tuple[Position, ...]) -> tuple[Position, ...]:
    strides: list[Position] = [1]
    for size in reversed(inner_sizes):
        strides.insert(0, size * strides[0])
    return tuple(strides)
