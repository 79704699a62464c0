"""Running a model in evaluation mode, through a fused copy wherever that gives the model's own outputs."""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capsnets.deploy.fusion import can_fuse, fuse_model, fused_tensors
from capsnets.deploy.snapshot import Snapshot
from capsnets.ops._compat import has_hooks
from capsnets.utils.modules import evaluating

TOLERANCE = 1e-4
"""How far a fused copy's outputs may lie from the model's, as a share of the largest."""


class _Checked(NamedTuple):
    snapshot: Snapshot
    network: nn.Module
    """The fused copy, or the model if the copy did not agree with it."""
    needs_eval: bool


class Inference:
    """Gives `model.eval()(inputs)` without gradients, however the model is edited between calls."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._checked: _Checked | None = None
        self._modes = threading.RLock()  # so that no thread restores the training mode while another predicts

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        with self._modes:
            checked = self._checked
            # A hook on all modules leaves no trace in the model.
            if checked is None or has_hooks(self.model) or not checked.snapshot.is_current():
                return self._start(inputs)
            if checked.needs_eval:  # skipped otherwise, since setting a deep model's modes takes as long as an image
                with evaluating(self.model):
                    return checked.network(inputs)
        return checked.network(inputs)

    def _start(self, inputs: Tensor) -> Tensor:
        model = self.model
        self._checked = None
        with evaluating(model):
            if not can_fuse(model):
                return model(inputs)
            network = fuse_model(model)
            outputs = network(inputs.clone())  # its first layer may work in place
            expected = model(inputs)
        if not torch.allclose(outputs, expected, 0, TOLERANCE * _largest(expected)):
            network = model
            outputs = expected
        needs_eval = any(layer.training for layer in model.modules())
        self._checked = _Checked(Snapshot(model, fused_tensors(model)), network, needs_eval)
        return outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)


def _largest(outputs: Tensor) -> float:
    return float(outputs.nan_to_num(0, 0, 0).abs().max()) if outputs.numel() else 0.0
