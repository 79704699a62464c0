"""Combining detectors that have one grid of candidates."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.tasks.ensembling import Ensembling


class DetectorEnsembling(Ensembling):
    buffers = ("anchors",)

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
