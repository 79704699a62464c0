"""Writes a kernel by running Python, and compiles it in a fraction of a second.

`for i in kernel.range(n)` writes a loop and runs its body once; a plain `range` unrolls.
"""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llvmlite import binding, ir

from capsnets.ops._compat import llvm_lock
from capsnets.ops.cpu.emitter import FLOAT, INT32, INT64
from capsnets.ops.cpu.memory import address_of, zeros
from capsnets.ops.cpu.pool import CACHE_LINE_FLOATS
from capsnets.ops.cpu.statements import counted_loop, new_variable
from capsnets.ops.cpu.threads import launch
from capsnets.ops.cpu.vectors import LANES, VECTOR, Array, Index, Lanes, Position, Vector, as_integer
from capsnets.ops.dispatch import building


def whole_vectors(size: int) -> int:
    return math.ceil(size / LANES) * LANES


class Kernel:
    """The code that each worker runs."""

    def __init__(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), [INT64, INT64, INT64.as_pointer()])
        function = ir.Function(ir.Module(), signature, "kernel")
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        self.worker, self.workers = (Index(builder, value) for value in function.args[:2])
        self._parameters: list[tuple[str, Callable[[Any], int]]] = []
        self._scratch_size = 0
        self._scratch = self.argument("scratch", self.size("scratch_size")).at(self.worker)

    def size(self, name: str) -> Index:
        """Declare a whole number that `run` is given as `name`."""
        return Index(self._builder, self._parameter(name, int))

    def number(self, name: str) -> Vector:
        """Declare a float that `run` is given as `name`."""
        builder = self._builder
        return Vector.of(builder, builder.bitcast(builder.trunc(self._parameter(name, _bits), INT32), FLOAT))

    def argument(self, name: str, *inner_sizes: Position) -> Array:
        """Declare a tensor that `run` is given as `name`, whose memory is read as `[any, *inner_sizes]`."""
        pointer = self._builder.inttoptr(self._parameter(name, address_of), FLOAT.as_pointer())
        return Array(self._builder, pointer, _strides(inner_sizes))

    def scratch(self, *sizes: int) -> Array:
        """The worker's own memory, which starts at zero."""
        array = self._scratch.moved(self._scratch_size).reshaped(*_strides(sizes[1:]))
        self._scratch_size += math.ceil(math.prod(sizes) / CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
        return array

    def register(self, start: Lanes = 0.0) -> Array:
        """One vector, `register[0]`, that keeps its value from one turn of a loop to the next."""
        pointer = self._builder.bitcast(new_variable(self._builder, VECTOR), FLOAT.as_pointer())
        register = Array(self._builder, pointer, (1,))
        register[0] = start
        return register

    def share(self, size: Index) -> tuple[Index, Index]:
        """Where this worker's part of `size` items starts and stops."""
        return size * self.worker // self.workers, size * (self.worker + 1) // self.workers

    def range(self, start: Position, stop: Position, step: Position = 1) -> Iterator[Index]:
        with counted_loop(self._builder, *map(as_integer, (start, stop, step))) as index:
            yield Index(self._builder, index)

    def pieces(self, size: int, piece: int) -> Iterator[tuple[Position, int]]:
        """The start and the length of each piece of `size`. Only the last may be shorter than `piece`."""
        whole = size - size % piece
        if whole:
            for start in self.range(0, whole, piece):
                yield start, piece
        if whole < size:
            yield whole, size - whole

    def compile(self) -> "Compiled":
        self._builder.ret_void()
        with llvm_lock():
            return self._compile()

    def _compile(self) -> "Compiled":
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        module = binding.parse_assembly(str(self._builder.module))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # Not a standard pipeline: that is slower, and its vector combiner aborts on some of these shuffles in LLVM 22.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return Compiled(engine, engine.get_function_address("kernel"), self._parameters, self._scratch_size)

    def _parameter(self, name: str, pack: Callable[[Any], int]) -> ir.Value:
        self._parameters.append((name, pack))
        builder = self._builder
        return builder.load(builder.gep(builder.function.args[2], [INT64(len(self._parameters) - 1)]))


@dataclass(frozen=True)
class Compiled:
    engine: Any
    """Owns the machine code."""
    address: int
    parameters: list[tuple[str, Callable[[Any], int]]]
    scratch_size: int

    def run(self, workers: int, **arguments: Any) -> None:
        """Run on the declared numbers and dense float32 tensors. One that the kernel never touches may be `None`."""
        arguments["scratch_size"] = size = self.scratch_size
        arguments["scratch"] = zeros(workers, size) if size else None
        launch(self.address, workers, [pack(arguments[name]) for name, pack in self.parameters])


def cached_kernel(build: Callable[..., Compiled]) -> Callable[..., Compiled]:
    """Decorates a function that writes and compiles a kernel, so that it runs once for the same arguments."""
    return lru_cache(maxsize=256)(building()(build))


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack(">f", number))


def _strides(inner_sizes: tuple[Position, ...]) -> tuple[Position, ...]:
    strides: list[Position] = [1]
    for size in reversed(inner_sizes):
        strides.insert(0, size * strides[0])
    return tuple(strides)
