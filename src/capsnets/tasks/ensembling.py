"""How the models of a cross-validation's folds are combined. Each was calibrated on its own validation split."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


class Ensembling:
    """By default the outputs are averaged as they are, and the models' calibrations are not used.

    Args:
        calibrations: each model's `Task.calibration`.
    """

    def __init__(self, calibrations: Sequence[Mapping[str, Any]]) -> None:
        self.calibrations = calibrations

    @property
    def calibration(self) -> dict[str, Any]:
        """That of the task which is given the results of `average` and `pool`."""
        return {}

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        """From each model's outputs for the same images to outputs of that shape."""
        return torch.stack(list(logits)).mean(0)

    def pool(self, batch: Any, calibration: Mapping[str, Any]) -> Any:
        """One model's result of `Task.evaluate_batch`, in a form that keeps the effect of its own `calibration`.

        It must not take on another model's, whose validation split may hold the same images.
        """
        return batch


class SoftmaxEnsembling(Ensembling):
    """Averages the probabilities of classes that lie along the second axis."""

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        log_probabilities = torch.stack([outputs.float().log_softmax(1) for outputs in logits])
        return log_probabilities.logsumexp(0).log_softmax(1)
