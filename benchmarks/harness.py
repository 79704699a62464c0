"""Times contenders in turn, each in a process of its own, so that drift hits all alike and none shares a heap."""

import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn

from capsnets.utils.memory import record_saved_bytes


class Workload(NamedTuple):
    model: nn.Module
    forward: Callable[[], Tensor]
    finish: Callable[[Tensor], None]
    """The rest of a step, given what `forward` returned."""

    def time_step(self) -> float:
        started = time.perf_counter()
        self.finish(self.forward())
        return time.perf_counter() - started

    def time_turn(self, seconds: float) -> float:
        """The median step. Short steps are repeated for this long, as they are in training."""
        self.time_step()  # a turn starts with cold caches, and with memory given back to the system
        times = [self.time_step()]
        while sum(times) < seconds:
            times.append(self.time_step())
        return statistics.median(times)


def differentiator(leaves: Sequence[Tensor], allow_unused: bool = False) -> Callable[[Any], None]:
    """A `Workload.finish` that takes one random gradient of the outputs back to `leaves`."""
    grads: list[Tensor] = []

    def finish(result: Tensor | tuple[Tensor, ...]) -> None:
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if not grads:
            grads.extend(map(torch.randn_like, outputs))
        torch.autograd.grad(outputs, leaves, grads, allow_unused=allow_unused)

    return finish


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


def compare_here(workloads: Sequence[Workload], rounds: int) -> list[float]:
    """Only the seconds of each, in this process, which is quick enough for hundreds of cases."""
    turns = [[workload.time_turn(0.03) for workload in workloads] for _ in range(rounds)]
    return [statistics.median(timings) for timings in zip(*turns, strict=True)]


def peak_megabytes() -> float:
    """This process's peak resident memory."""
    return megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def megabytes(maxrss: int) -> float:
    return maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _serve(build: Callable[[], Workload], pipe: Connection) -> None:
    workload = build()
    first_seconds = workload.time_step()
    with record_saved_bytes(workload.model) as saved:
        result = workload.forward()
    workload.finish(result)
    pipe.send((first_seconds, sum(saved) / 1e6, sum(weight.numel() for weight in workload.model.parameters())))
    while pipe.recv():
        pipe.send((workload.time_turn(0.3), peak_megabytes()))
