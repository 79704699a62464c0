"""Runs the instructions of a `Program`."""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor

from capsnets.ops.cpu.emitter import INT64, emit
from capsnets.ops.cpu.memory import address_of, allocate, zeros
from capsnets.ops.cpu.routines import BUFFERS, INSTRUCTION_SHAPE, ROUTINES, TILES
from capsnets.ops.cpu.threads import as_pointer, kernel, launch

_INSTRUCTION_SIZE = INSTRUCTION_SHAPE[0] * INSTRUCTION_SHAPE[1]
_ZERO_VECTOR = zeros(max(tile.lanes for tile in TILES))


class Executable(NamedTuple):
    """A finished `Program`."""

    workers: int
    names: list[str]
    instructions: Tensor
    tasks: Tensor
    buffer_steps: Tensor
    scratch_size: int

    def run(self, **arguments: Any) -> None:
        """Run on dense float32 tensors of the declared sizes."""
        buffers = [allocate(self.workers, self.scratch_size), _ZERO_VECTOR, *[arguments[name] for name in self.names]]
        tables = (self.instructions, self.tasks, self.buffer_steps)
        numbers = [number for table in tables for number in (table.data_ptr(), table.shape[0])]
        launch(run_tasks.address, self.workers, numbers + list(map(address_of, buffers)) * (1 + self.workers))


@intrinsic
def _execute(_typing: Any, instruction: Any, addresses: Any) -> Any:
    """Run the instruction at the start of one array on the buffers whose addresses start another."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arrays: Any) -> None:
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args, arrays, strict=True)
        ]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        wanted = builder.load(builder.gep(pointers[0], [INT64(BUFFERS * INSTRUCTION_SHAPE[1])]))
        for number, routine in enumerate(ROUTINES):
            # A function for each routine gives each the whole register file.
            function = ir.Function(builder.module, kind, f"capsnets_routine_{number}")
            function.linkage = "internal"
            function.attributes.add("noinline")
            emit(function, routine)
            with builder.if_then(builder.icmp_signed("==", wanted, wanted.type(number))):
                builder.call(function, pointers)

    return numba.void(instruction, addresses), generate


@kernel
def run_tasks(worker: int, workers: int, arguments: Any) -> None:
    """Run one worker's share of the tasks, each a first and last instruction and a first image.

    The arguments are the instructions, the tasks and the buffers' steps, each as an address and a count; then the
    buffers' addresses, and room for each worker's copy of those.
    """
    instructions = numba.carray(as_pointer(arguments[0]), (arguments[1], _INSTRUCTION_SIZE), np.int64)
    tasks = numba.carray(as_pointer(arguments[2]), (arguments[3], 3), np.int64)
    steps = numba.carray(as_pointer(arguments[4]), (arguments[5], 2), np.int64)
    table = numba.carray(arguments, 6 + (1 + workers) * len(steps))
    bases, addresses = table[6:], table[6 + (1 + worker) * len(steps) :]
    # What a worker has to itself starts at zero: sums need that, and stray denormals would slow padding lanes.
    for buffer in range(len(steps)):
        own = numba.carray(as_pointer(bases[buffer] + steps[buffer, 1] * worker), steps[buffer, 1], np.uint8)
        for index in range(len(own)):
            own[index] = 0

    for task in range(len(tasks) * worker // workers, len(tasks) * (worker + 1) // workers):
        for buffer in range(len(steps)):
            addresses[buffer] = bases[buffer] + steps[buffer, 0] * tasks[task, 2] + steps[buffer, 1] * worker
        for step in range(tasks[task, 0], tasks[task, 1]):
            _execute(instructions[step], addresses)
