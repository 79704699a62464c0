"""Combining classifiers, each at its own temperature."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from capsnets.tasks.ensembling import Pooled, SoftmaxEnsembling


class ClassifierEnsembling(SoftmaxEnsembling):
    @property
    def temperatures(self) -> list[float]:
        return [calibration.get("temperature", 1.0) for calibration in self.calibrations]

    @property
    def calibration(self) -> dict[str, Any]:
        """The results are calibrated already."""
        return {"temperature": 1.0} if all(self.calibrations) else {}

    def calibrated(self, logits: Sequence[Tensor]) -> list[Tensor]:
        return [outputs / temperature for outputs, temperature in zip(logits, self.temperatures, strict=True)]

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        return super().average(self.calibrated(logits))

    def pool(self, batches: Sequence[list[Any]]) -> Pooled:
        pairs = zip(batches, self.temperatures, strict=True)
        return super().pool(
            [
                [(logits.double() / temperature, labels) for logits, labels in of_model]
                for of_model, temperature in pairs
            ]
        )
