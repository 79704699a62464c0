"""Runs the instructions of a `Program`."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from capsnets.ops.cpu.routines import INSTRUCTION_SHAPE, ROUTINES, emit
from capsnets.ops.cpu.threads import argument, as_pointer, kernel

_INSTRUCTION_SIZE = INSTRUCTION_SHAPE[0] * INSTRUCTION_SHAPE[1]


@intrinsic
def _execute(_typing: Any, instruction: Any, addresses: Any) -> Any:
    """Run the instruction at the start of one array on the buffers whose addresses start another."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arrays: Any) -> None:
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args, arrays, strict=True)
        ]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        wanted = builder.load(pointers[0])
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
    """Run one worker's share of the tasks, each a first and last instruction and a first image."""
    instructions, tasks = argument(arguments, 0, np.int64), argument(arguments, 1, np.int64)
    bases, steps = argument(arguments, 2, np.int64), argument(arguments, 3, np.int64)
    addresses = argument(arguments, 4, np.int64)[worker * len(bases) :]
    # What a worker has to itself starts at zero: sums need that, and stray denormals would slow padding lanes.
    for buffer in range(len(bases)):
        own_size = steps[2 * buffer + 1]
        own = numba.carray(as_pointer(bases[buffer] + own_size * worker), own_size, np.uint8)
        for index in range(own_size):
            own[index] = 0

    count = len(tasks) // 3
    for task in range(count * worker // workers, count * (worker + 1) // workers):
        for buffer in range(len(bases)):
            addresses[buffer] = bases[buffer] + steps[2 * buffer] * tasks[3 * task + 2] + steps[2 * buffer + 1] * worker
        for step in range(tasks[3 * task], tasks[3 * task + 1]):
            _execute(instructions[step * _INSTRUCTION_SIZE :], addresses)
