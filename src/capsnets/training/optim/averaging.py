"""A moving average of a model's weights, which is what a run then validates and keeps."""

import math
from itertools import chain

import torch
from torch import Tensor

from capsnets.models import Network
from capsnets.ops._compat import foreach

_RAMP_STEPS = 2000


class ModelEma:
    def __init__(self, model: Network, decay: float, spare: Network) -> None:
        """`spare` is built as `model` was, and holds the average. A deep copy's hooks would still act on `model`."""
        spare.load_state_dict(model.state_dict())
        self.model, self._decay = spare.requires_grad_(False), decay
        self._own, self._followed = _floats(self.model), _floats(model)

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        """The decay rises from 0, so that the initial weights are soon forgotten."""
        foreach("lerp_", self._own, self._followed, 1 - self._decay * (1 - math.exp(-steps_done / _RAMP_STEPS)))


def _floats(model: Network) -> list[Tensor]:
    return [tensor for tensor in chain(model.parameters(), model.buffers()) if tensor.is_floating_point()]
