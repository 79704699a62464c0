"""Reuses large blocks of memory from one step to the next.

The C allocator returns them to the system after each backward pass, and faulting them in again
costs a seventh of a training step.
"""

import math
import os
import threading
import time
import weakref
from collections import deque

import numpy as np

CACHE_LINE_FLOATS = 16
IDLE_SECONDS = 5.0
_HEADROOM = 1.25


class Pool:
    """Holds little more than was ever in use at once, and nothing once it has been idle for a while."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._returned: deque[np.ndarray] = deque()  # finalisers run at any moment, so they take no lock
        self._free: dict[int, list[np.ndarray]] = {}
        self._in_use = self._most_in_use = self._requests = 0
        self.held = 0
        """Elements in use or free."""
        self._sweeper: threading.Thread | None = None
        if hasattr(os, "register_at_fork"):  # a child must not inherit the lock held
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
            )

    def take(self, size: int) -> np.ndarray:
        """At least `size` float32 elements, which come back when the last view of them dies."""
        step = 2 ** max(int(math.log2(size)) - 3, 0)
        size = math.ceil(size / step) * step  # nearby sizes share blocks
        with self._lock:
            self._collect()
            self._requests += 1
            if self._free.get(size):
                block = self._free[size].pop()
            else:
                self._shrink_to(int(_HEADROOM * max(self._most_in_use, self._in_use + size)) - size)
                block = _new_block(size)
                self.held += size
            self._in_use += size
            self._most_in_use = max(self._most_in_use, self._in_use)
            if self._sweeper is None or not self._sweeper.is_alive():
                self._sweeper = threading.Thread(target=self._sweep, name="capsnets-pool", daemon=True)
                self._sweeper.start()
        # Views refer to the array that owns their memory; behind a memoryview, that is the lease.
        lease = np.frombuffer(block.data, np.float32)
        weakref.finalize(lease, self._returned.append, block).atexit = False
        return lease

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            self._in_use -= block.size
            self._free.setdefault(block.size, []).append(block)

    def _shrink_to(self, limit: int) -> None:
        for size, blocks in self._free.items():
            while blocks and self.held > limit:
                blocks.pop()
                self.held -= size

    def _sweep(self) -> None:
        while True:
            requests = self._requests
            time.sleep(IDLE_SECONDS)
            with self._lock:
                if requests == self._requests:
                    self._collect()
                    self._shrink_to(0)
                    self._most_in_use = self._in_use
                    if not self.held:
                        self._sweeper = None
                        return


def _new_block(size: int) -> np.ndarray:
    """From NumPy, which asks Linux for huge pages where torch does not; and starting on a cache line."""
    padded = np.empty(size + CACHE_LINE_FLOATS, np.float32)
    start = -padded.ctypes.data // padded.itemsize % CACHE_LINE_FLOATS
    return padded[start : start + size]
