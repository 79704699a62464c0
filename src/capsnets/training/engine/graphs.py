"""A training step as one CUDA graph, which spares the host thousands of launches."""

import gc
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

WARM_UP_STEPS = 3


class GraphedStep:
    """Calls `step`, and once `may_capture` allows, replays a recording of it on copies of its arguments.

    `step` must take tensors of fixed shapes, and read nothing else that changes but tensors that change in place.
    Its result is overwritten by the next call.
    """

    def __init__(self, step: Callable[..., Tensor], may_capture: Callable[[], bool] = lambda: True) -> None:
        self._step = step
        self._may_capture = may_capture
        self._calls = 0
        self._replay: Callable[[], Tensor] | None = None
        self._arguments: list[Tensor] = []

    def __call__(self, *arguments: Tensor) -> Tensor:
        self._calls += 1
        if self._replay is None:
            if self._calls <= WARM_UP_STEPS or not self._may_capture():  # compiling, timing and optimizers' states
                return warm_up(self._step, arguments)
            self._arguments = [argument.clone() for argument in arguments]
            self._replay = capture(self._step, self._arguments)
        for recorded, given in zip(self._arguments, arguments, strict=True):
            recorded.copy_(given)
        return self._replay()


def warm_up(step: Callable[..., Tensor], arguments: Sequence[Tensor]) -> Tensor:
    """On a side stream, as torch's notes on CUDA graphs ask."""
    device = arguments[0].device
    side = _side_stream(device)
    main = torch.cuda.current_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        result = step(*arguments)
    main.wait_stream(side)
    return result


def capture(step: Callable[..., Tensor], arguments: Sequence[Tensor]) -> Callable[[], Tensor]:
    """Record `step` without running it."""
    gc.collect()  # an earlier run's graph must not be freed during the capture
    graph = torch.cuda.CUDAGraph()
    device = arguments[0].device
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=_side_stream(device)):
        result = step(*arguments)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all steps, since the allocator keeps memory for each stream."""
    return torch.cuda.Stream(device)
