"""Combining classifiers, each at its own temperature."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from capsnets.tasks.ensembling import SoftmaxEnsembling


class ClassifierEnsembling(SoftmaxEnsembling):
    def average(self, logits: Sequence[Tensor]) -> Tensor:
        return super().average(list(map(_calibrated, logits, self.calibrations)))

    def pool(self, batch: tuple[Tensor, Tensor], calibration: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        logits, labels = batch
        return _calibrated(logits.double(), calibration), labels


def _calibrated(logits: Tensor, calibration: Mapping[str, Any]) -> Tensor:
    return logits / calibration.get("temperature", 1.0)
