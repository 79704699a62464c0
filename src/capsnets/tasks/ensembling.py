"""How the models of a cross-validation's folds are combined. Each was calibrated on its own validation split."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor


class Pooled(NamedTuple):
    """The results of several models on different images, as if one model had given them."""

    batches: list[Any]
    calibration: Mapping[str, Any]
    """That of the task which measures them."""


class Ensembling:
    """By default the outputs are averaged as they are, and the models' calibrations are not used.

    Args:
        calibrations: each model's `Task.calibration`.
    """

    buffers: ClassVar[tuple[str, ...]] = ()
    """The model's buffers that the task reads. The average of the models has the mean of each."""
    remark: ClassVar[str] = ""
    """What a reader of the pooled metrics of calibrated models needs to know."""

    def __init__(self, calibrations: Sequence[Mapping[str, Any]]) -> None:
        self.calibrations = calibrations

    @property
    def calibration(self) -> dict[str, Any]:
        """That of the task which is given the results of `average`."""
        return {}

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        """From each model's outputs for the same images to outputs of that shape."""
        return torch.stack(list(logits)).mean(0)

    def pool(self, batches: Sequence[list[Any]]) -> Pooled:
        """Join each model's results of `Task.evaluate_batch`.

        An image must not be judged by another model's calibration, whose validation split may have held it.
        """
        return Pooled([batch for of_model in batches for batch in of_model], self.calibration)


class SoftmaxEnsembling(Ensembling):
    """Averages the probabilities of classes that lie along the second axis."""

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        log_probabilities = torch.stack([outputs.float().log_softmax(1) for outputs in logits])
        return log_probabilities.logsumexp(0).log_softmax(1)
