"""What the tasks that train classifiers share, whether an image has one label or any number of tags."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnets.data.splits import Split
from capsnets.models import Classifier, Problem
from capsnets.models.classification.pooled_head import PooledClassifier
from capsnets.tasks.base import ChoiceInputs, ModelChoice, ProbeInputs, Task
from capsnets.tasks.classification.choice import choose_classifier, enlarge_for_backbone
from capsnets.tasks.classification.embeddings import embed
from capsnets.tasks.classification.probe import MIN_VALIDATION_IMAGES, Samples, fit_probe
from capsnets.tasks.predictions import EMBEDDING_PREFIX, probability_cells, probability_titles

_MAX_PROBE_IMAGES = 50_000
Batches = list[tuple[Tensor, Tensor]]
"""The logits `[batch, classes]` and the targets of each batch."""


class ClassifierTask(Task):
    """The choice of a classifier, its start as a linear probe, its decoder's loss, its temperature and embeddings."""

    model_task = "classification"
    default_model = "pt_small"
    backbone_model = "capsule_head"
    predict_options = ("embeddings",)

    @property
    def temperature(self) -> float:
        """What the logits are divided by before the softmax or the sigmoid."""
        return self.calibration.get("temperature", 1.0)

    def choose_model(self, inputs: ChoiceInputs) -> ModelChoice:
        return choose_classifier(inputs, self.default_model, self.backbone_model)

    def backbone_settings(self, inputs: ChoiceInputs) -> Mapping[str, Any]:
        return enlarge_for_backbone(inputs)

    def has_probe(self, model: Any) -> bool:
        return isinstance(model, PooledClassifier)

    def fit_probe(self, model: PooledClassifier, inputs: ProbeInputs) -> str:
        train = inputs.train.at_most(_MAX_PROBE_IMAGES)
        features = inputs.map_images(model.pooled_features, train)
        model.fit_scale(features)
        validation = None
        if inputs.validation is not None and len(inputs.validation) >= MIN_VALIDATION_IMAGES:
            validation_features = inputs.map_images(model.pooled_features, inputs.validation)
            validation = Samples(model.standardized(validation_features), inputs.validation.labels)
        probe = fit_probe(Samples(model.standardized(features), train.labels), validation, inputs.class_weights)
        model.start_as_linear(probe.weight, probe.bias)
        method = "by cross-validation" if validation is None else "on the validation split"
        return f"The head starts as a linear probe, whose C of {probe.inverse_penalty:g} was chosen {method}."

    def output_shape(self, problem: Problem) -> tuple[int, ...]:
        return (problem.num_classes,)

    def evaluate_batch(
        self, model: Any, logits: Tensor, targets: Tensor, split: Split, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        return logits, targets

    def embed(self, model: Classifier, inputs: Tensor) -> Tensor:
        return embed(model, inputs)

    def export_outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Logits whose softmax, or for tags whose sigmoid, is the calibrated probabilities."""
        return (logits / self.temperature,)


def with_reconstruction(
    loss: Tensor, model: Any, images: Tensor, reconstruction: Tensor | None, weight: float
) -> Tensor:
    """Add any decoder's error to the summed `loss` of `images` `[batch, channels, H, W]` from 0 to 255."""
    if reconstruction is None:
        return loss
    error = model.decoder.error(reconstruction.float(), (images / 255).expand_as(reconstruction))
    return loss + weight * len(images) * error


def join_batches(batches: Batches) -> tuple[Tensor, Tensor]:
    logits, targets = zip(*batches, strict=True)
    return torch.cat(logits), torch.cat(targets)


def probability_columns(probabilities: dict[str, float], embedding: np.ndarray | None) -> tuple[list[str], list[float]]:
    """The titles and the cells with which a result's row ends."""
    values = [] if embedding is None else embedding.ravel().tolist()
    titles = probability_titles(probabilities) + [f"{EMBEDDING_PREFIX}{index}" for index in range(len(values))]
    return titles, probability_cells(np.array(list(probabilities.values()))) + values
