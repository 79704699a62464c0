"""Times contenders in turn, each in a process of its own, so that drift hits all alike and none shares a heap."""

import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import NamedTuple
from unittest import mock

from torch import Tensor, nn

from capsnets.models.summary import record_saved_bytes


class Workload(NamedTuple):
    model: nn.Module
    forward: Callable[[], Tensor]
    finish: Callable[[Tensor], None]
    """The rest of a step, given what `forward` returned."""


class Measurement(NamedTuple):
    seconds: float
    """The median over the rounds."""
    first_seconds: float
    """With an empty kernel cache."""
    saved_mb: float
    peak_mb: float
    """The process's peak resident memory, libraries included."""
    parameters: int


def compare(contenders: dict[str, Callable[[], Workload]], rounds: int, huge_pages: bool) -> dict[str, Measurement]:
    """Each contender is a picklable function that builds its workload."""
    context, pipes, first = multiprocessing.get_context("spawn"), {}, {}
    with ExitStack() as stack:
        for name, build in contenders.items():
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(build, theirs))
            with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache, THP_MEM_ALLOC_ENABLE=str(int(huge_pages))):
                process.start()
            theirs.close()
            stack.callback(process.terminate)
            first[name] = pipes[name].recv()

        times: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, pipe in pipes.items():
                time.sleep(0.05)  # the last contender's threads stop spinning
                pipe.send("step")
                times[name].append(pipe.recv())
    return {
        name: Measurement(
            statistics.median(seconds for seconds, _ in times[name]), first_seconds, saved, times[name][-1][1], count
        )
        for name, (first_seconds, saved, count) in first.items()
    }


def peak_megabytes() -> float:
    """This process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _serve(build: Callable[[], Workload], pipe: Connection) -> None:
    workload = build()

    def step() -> float:
        started = time.perf_counter()
        workload.finish(workload.forward())
        return time.perf_counter() - started

    first_seconds = step()
    with record_saved_bytes(workload.model) as saved:
        result = workload.forward()
    workload.finish(result)
    pipe.send((first_seconds, sum(saved) / 1e6, sum(weight.numel() for weight in workload.model.parameters())))
    while pipe.recv():
        step()  # a turn starts with cold caches, and with memory given back to the system
        times = [step()]
        while sum(times) < 0.3:  # short steps are repeated, as they are in training
            times.append(step())
        pipe.send((statistics.median(times), peak_megabytes()))
