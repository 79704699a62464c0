"""The classification task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.data.splits import Split
from capsnets.models import Classifier, Problem
from capsnets.models.base.classifier import TrainOutput
from capsnets.models.classification.pooled_head import PooledClassifier
from capsnets.settings import TrainConfig
from capsnets.tasks.base import ChoiceInputs, ImageInfo, LossContext, ModelChoice, PostprocessOptions, ProbeInputs, Task
from capsnets.tasks.classification.calibration import fit_temperature, to_probabilities
from capsnets.tasks.classification.choice import choose_classifier, enlarge_for_backbone
from capsnets.tasks.classification.embeddings import embed
from capsnets.tasks.classification.loss import LOSSES, image_losses
from capsnets.tasks.classification.metrics import (
    classification_intervals,
    classification_statistic,
    is_within_noise_of_best,
    label_metrics,
    probability_metrics,
)
from capsnets.tasks.classification.probe import MIN_VALIDATION_IMAGES, Samples, fit_probe
from capsnets.tasks.classification.report import report_section
from capsnets.tasks.classification.results import Prediction
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.predictions import EMBEDDING_PREFIX, probability_cells, probability_titles
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection

_MAX_PROBE_IMAGES = 50_000
Batches = list[tuple[Tensor, Tensor]]
"""The logits `[batch, classes]` and the labels `[batch]` of each batch."""


@register_task
class Classification(Task):
    name = model_task = "classification"
    reader = ClassificationReader()
    metrics = {"accuracy": "accuracy", "balanced_accuracy": "balanced", "auc": "AUC", "f1": "F1"}
    other_metrics = {
        "sensitivity": "sensitivity",
        "specificity": "specificity",
        "kappa": "kappa",
        "ece": "calibration error",
    }
    class_metrics = {
        "auc": "AUC",
        "f1": "F1",
        "specificity": "specificity",
        "precision": "precision",
        "recall": "recall",
        "count": "images",
    }
    losses = LOSSES
    settings = ("class_weights", "erase", "label_column", "label_smoothing", "reconstruction", "reflect", "teacher")
    default_model = "pt_small"
    backbone_model = "capsule_head"
    package = __package__
    predict_options = ("embeddings",)

    @property
    def temperature(self) -> float:
        """What the logits are divided by before the softmax."""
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

    def forward_train(self, model: Classifier, inputs: Tensor, targets: Tensor) -> TrainOutput:
        return model.forward_train(inputs, targets)

    def loss(self, model: Any, images: Tensor, outputs: TrainOutput, targets: Tensor, context: LossContext) -> Tensor:
        config = context.config
        scores, reconstruction, activations = outputs
        losses = image_losses(
            config.loss, model, scores, targets, config.label_smoothing, context.progress, activations
        )
        loss = (losses * context.class_weights[targets]).sum()
        if reconstruction is None:
            return loss
        error = model.decoder.error(reconstruction.float(), (images / 255).expand_as(reconstruction))
        return loss + config.reconstruction * len(images) * error

    def evaluate_batch(
        self, model: Any, logits: Tensor, targets: Tensor, split: Split, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        return logits, targets

    def compute_metrics(self, batches: Batches, classes: tuple[str, ...]) -> dict[str, Any]:
        logits, labels = _join(batches)
        if self.brief:
            metrics = label_metrics(logits.argmax(1).numpy(), labels.numpy(), classes)
        else:
            metrics = probability_metrics(to_probabilities(logits, self.temperature), labels.numpy(), classes)
        per_class = metrics.pop("per_class")
        return metrics | {"loss": F.cross_entropy(logits.float(), labels).item(), "per_class": per_class}

    def calibrate(self, batches: Batches, classes: tuple[str, ...], config: TrainConfig) -> dict[str, Any]:
        return {"temperature": fit_temperature(*_join(batches))}

    def statistic(self, batches: Batches, classes: tuple[str, ...]) -> Statistic:
        return classification_statistic(*self._probabilities_and_labels(batches))

    def compute_intervals(
        self, batches: Batches, classes: tuple[str, ...], groups: np.ndarray
    ) -> dict[str, list[float]]:
        return classification_intervals(*self._probabilities_and_labels(batches), groups)

    def _probabilities_and_labels(self, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
        logits, labels = _join(batches)
        return to_probabilities(logits, self.temperature), labels.numpy()

    def deciding_metric(self, config: TrainConfig) -> str:
        return "accuracy" if config.class_weights is None else "balanced_accuracy"

    def is_best(self, metrics: dict[str, Any], earlier: list[dict[str, float]], config: TrainConfig) -> bool:
        return is_within_noise_of_best(metrics, earlier, balanced=config.class_weights is not None)

    def report(self, inputs: ReportInputs) -> ReportSection:
        return report_section(inputs, *self._probabilities_and_labels(inputs.batches))

    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Prediction]:
        return [
            Prediction.from_probabilities(image.path, probabilities, options.classes, image.embedding)
            for image, probabilities in zip(images, to_probabilities(logits, self.temperature), strict=True)
        ]

    def embed(self, model: Classifier, inputs: Tensor) -> Tensor:
        return embed(model, inputs)

    def export_outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Logits whose softmax is the calibrated probabilities."""
        return (logits / self.temperature,)

    def format_metric(self, key: str, value: float | None, decimals: int = 2) -> str:
        return f"{value:.3f}" if key == "kappa" and value is not None else super().format_metric(key, value, decimals)

    def remarks(self, metrics: dict[str, Any]) -> list[str]:
        if (positive := metrics.get("positive_class")) is None:
            return ["Balanced accuracy, AUC, F1, sensitivity and specificity are means over the classes."]
        return [
            "Balanced accuracy and F1 are means over both classes.",
            f'The positive class is "{positive}". For the other, sensitivity and specificity change places.',
        ]

    def to_json(self, result: Prediction) -> dict[str, Any]:
        embedding = {} if result.embedding is None else {"embedding": result.embedding.tolist()}
        return result._asdict() | {"probabilities": result.probabilities} | embedding

    def to_table(self, result: Prediction) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        probabilities = result.probabilities
        header = ["label", "score", *probability_titles(probabilities)]
        row = [result.label, result.score, *probability_cells(np.array(list(probabilities.values())))]
        if result.embedding is not None:
            header += [f"{EMBEDDING_PREFIX}{index}" for index in range(result.embedding.size)]
            row += result.embedding.ravel().tolist()
        return header, [tuple(row)]


def _join(batches: Batches) -> tuple[Tensor, Tensor]:
    logits, labels = zip(*batches, strict=True)
    return torch.cat(logits), torch.cat(labels)
