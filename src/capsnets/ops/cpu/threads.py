"""Runs kernels on torch's number of threads.

Kernels are C functions behind one parallel loop: Numba's `parallel=True` on each would
triple the time that they take to compile.
"""

import ctypes
import math
import os
import threading
import zlib
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import binding, ir
from numba.extending import intrinsic

from capsnets.ops.cpu.host import REGISTER_LANES
from capsnets.ops.dispatch import building

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_MIN_SHARE = 2**15  # values to pass over that make a thread worth waking
# Numba's fallback thread pool aborts the process when two threads enter it at once.
_pool_lock = threading.Lock()
_pool_owner: int | None = None


def count_workers(work: float = math.inf) -> int:
    """How many threads to use: torch's count, as far as Numba's pool reaches and `work` values keep them busy."""
    return int(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, max(1, work / _MIN_SHARE)))


def _cached(compiler: Any, *arguments: Any, **options: Any) -> Callable[[Any], Any]:
    """A Numba decorator that caches on disk, unless no folder can be written to."""

    def decorate(function: Any) -> Any:
        try:
            return compiler(*arguments, cache=True, **options)(function)
        except RuntimeError:
            return compiler(*arguments, **options)(function)

    return decorate


def kernel(function: Callable[[int, int, Any], None]) -> Any:
    """Compile `function(worker, workers, arguments)` for `launch`, and cache it on disk."""
    # Numba notices edits to a kernel's own file only, but kernels also contain code from this folder.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    host = f"{binding.get_host_cpu_features().flatten()} {REGISTER_LANES}"
    function.__qualname__ += f"_{zlib.crc32(sources + host.encode()):x}"
    signature = numba.void(numba.int64, numba.int64, numba.types.CPointer(numba.int64))
    return _cached(numba.cfunc, signature, error_model="numpy")(function)


def launch(function: int, workers: int, arguments: Iterable[int]) -> None:
    """Run the kernel at the address `function` once for each worker, on numbers and addresses."""
    packed = array("q", arguments)
    address = packed.buffer_info()[0]
    if workers == 1 or not _owns_pool():
        for worker in range(workers):
            _KERNEL(function)(worker, workers, address)
        return
    with _pool_lock, building():  # the first call compiles the loop, and starts the threads
        team, torch_threads, numba_threads = count_workers(), torch.get_num_threads(), numba.get_num_threads()
        if torch.get_num_threads() != torch_threads:  # starting Numba's pool resets a shared OpenMP runtime
            torch.set_num_threads(torch_threads)
        if team != numba_threads:  # a team of another size than torch's would restart threads
            numba.set_num_threads(team)
        try:
            _in_parallel(function, workers, address)
        finally:
            if team != numba_threads:
                numba.set_num_threads(numba_threads)


def _owns_pool() -> bool:
    """False in a process that was forked once the threads had started, such as a data loader's. OpenMP aborts there."""
    global _pool_owner
    _pool_owner = _pool_owner or os.getpid()
    return _pool_owner == os.getpid()


@_cached(numba.njit, parallel=True, nogil=True)
def _in_parallel(function: int, workers: int, arguments: int) -> None:
    for worker in numba.prange(workers):
        _call(function, worker, workers, arguments)


@intrinsic
def _call(_typing: Any, function: Any, worker: Any, workers: Any, arguments: Any) -> Any:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> None:
        address, *operands = values
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(address, kind.as_pointer()), operands)

    return numba.void(function, worker, workers, arguments), generate


@intrinsic
def as_pointer(_typing: Any, address: Any) -> Any:
    """Inside a kernel, an integer address as the pointer that `numba.carray` takes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate
