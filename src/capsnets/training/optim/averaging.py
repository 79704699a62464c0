"""A moving average of a model's weights, which is what a run then validates and keeps."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, compress
from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

_RAMP_STEPS = 2000


class ModelEma:
    """Averages the finite floating-point parameters and buffers of `model`.

    It keeps tensors, and no second model as `swa_utils.AveragedModel` does, whose copied hooks would act on the first.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self._model = model
        self._decay = decay
        # A constant mask of -inf would become NaN.
        self._is_averaged = [
            tensor.is_floating_point() and bool(tensor.isfinite().all()) for tensor in self._all_tensors()
        ]
        self._averages = [tensor.detach().clone() for tensor in self._tensors()]

    def update(self, steps_done: int) -> None:
        """The decay rises from 0, so that the initial weights are soon forgotten."""
        decay = self._decay * (1 - math.exp(-steps_done / _RAMP_STEPS))
        get_ema_multi_avg_fn(decay)(self._averages, self._tensors(), steps_done)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model has the averages as its weights while the block runs."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        """The model's, with the averages."""
        with self.applied():
            return copy.deepcopy(self._model.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """This also sets what is not averaged, such as counts, in the model itself."""
        with self.applied():
            self._model.load_state_dict(state)

    def _tensors(self) -> list[torch.Tensor]:
        return list(compress(self._all_tensors(), self._is_averaged))

    def _all_tensors(self) -> Iterator[torch.Tensor]:
        """Found anew each time, since a layer may replace its buffers."""
        return chain(self._model.parameters(), self._model.buffers())

    @torch.no_grad()
    def _swap(self) -> None:
        for average, tensor in zip(self._averages, self._tensors(), strict=True):
            current = tensor.clone()
            tensor.copy_(average)
            average.copy_(current)
