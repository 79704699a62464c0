"""Combining multi-label classifiers, each with its own temperature and thresholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.tasks.classification.ensembling import ClassifierEnsembling
from capsnets.tasks.ensembling import Pooled


class TagEnsembling(ClassifierEnsembling):
    remark = "Each image is tagged at its own fold's thresholds. Those shown below are the means of the folds'."

    @property
    def calibration(self) -> dict[str, Any]:
        if not all(self.calibrations):
            return {}
        return super().calibration | {"thresholds": self._thresholds.mean(0).tolist()}

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        """The logit of the mean probability."""
        stacked = torch.stack(self.calibrated(logits)).float()
        return F.logsigmoid(stacked).logsumexp(0) - F.logsigmoid(-stacked).logsumexp(0)

    def pool(self, batches: Sequence[list[Any]]) -> Pooled:
        pooled = super().pool(batches)
        if not pooled.calibration:
            return pooled
        counts = [sum(len(logits) for logits, _ in of_model) for of_model in batches]
        by_image = self._thresholds.repeat(counts, axis=0)
        return pooled._replace(calibration={**pooled.calibration, "thresholds_by_image": by_image})

    @property
    def _thresholds(self) -> np.ndarray:
        """`[models, tags]`."""
        return np.array([calibration["thresholds"] for calibration in self.calibrations])
