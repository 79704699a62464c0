"""Combining detectors that have one grid of candidates."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.tasks.detection.matching import MIN_SCORE, BatchMatches
from capsnets.tasks.ensembling import Ensembling, Pooled


class DetectorEnsembling(Ensembling):
    buffers = ("anchors",)
    remark = "Each fold's boxes are judged at that fold's own threshold."

    @property
    def calibration(self) -> dict[str, Any]:
        """The mean of the models' thresholds."""
        return {"threshold": round(fmean(self._thresholds()), 4)} if any(self.calibrations) else {}

    def pool(self, batches: Sequence[list[BatchMatches]]) -> Pooled:
        by_model = zip(batches, self._thresholds(), strict=True)
        return super().pool([[batch._replace(threshold=limit) for batch in own] for own, limit in by_model])

    def _thresholds(self) -> list[float]:
        return [calibration.get("threshold", MIN_SCORE) for calibration in self.calibrations]

    def average(self, logits: Sequence[Tensor]) -> Tensor:
        """Each candidate's scores are the means of the models'. A model's box counts as much as its objectness."""
        stacked = torch.stack(list(logits)).float()
        boxes, objectness, classes = stacked.split([4, 1, stacked.shape[3] - 5], dim=3)
        log_objectness = F.logsigmoid(objectness)
        log_weights = log_objectness.log_softmax(0)
        averages = [
            (log_weights.exp() * boxes).sum(0),
            log_objectness.logsumexp(0) - F.logsigmoid(-objectness).logsumexp(0),
            (log_weights + F.logsigmoid(classes)).logsumexp(0) - (log_weights + F.logsigmoid(-classes)).logsumexp(0),
        ]
        return torch.cat(averages, dim=2)
