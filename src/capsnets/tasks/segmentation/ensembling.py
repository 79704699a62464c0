"""Combining segmenters, each at its own temperature."""

from collections.abc import Sequence
from typing import Any

from capsnets.tasks.classification.ensembling import ClassifierEnsembling
from capsnets.tasks.ensembling import Ensembling, Pooled


class SegmenterEnsembling(ClassifierEnsembling):
    def pool(self, batches: Sequence[list[Any]]) -> Pooled:
        """No metric of a mask depends on the temperature."""
        return Ensembling.pool(self, batches)
