"""A moving average of a model's weights, which is what a run then validates and keeps."""

import copy
import math

import torch
from torch import Tensor

from capsnets.models import Network

_RAMP_STEPS = 2000


class Average:
    def __init__(self, model: Network, decay: float) -> None:
        self.model, self._decay = copy.deepcopy(model).requires_grad_(False), decay
        self._own, self._followed = _floats(self.model), _floats(model)

    def update(self, steps_done: int) -> None:
        """The decay rises from 0, so that the initial weights are soon forgotten."""
        torch._foreach_lerp_(self._own, self._followed, 1 - self._decay * (1 - math.exp(-steps_done / _RAMP_STEPS)))


def _floats(model: Network) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
