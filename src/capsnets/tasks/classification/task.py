"""The classification task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.models import Classifier
from capsnets.models.base.classifier import TrainOutput
from capsnets.settings import TrainConfig
from capsnets.tasks.base import ImageInfo, LossContext, PostprocessOptions
from capsnets.tasks.classification.base import (
    Batches,
    ClassifierTask,
    join_batches,
    probability_columns,
    with_reconstruction,
)
from capsnets.tasks.classification.calibration import fit_temperature, to_probabilities
from capsnets.tasks.classification.ensembling import ClassifierEnsembling
from capsnets.tasks.classification.loss import LOSSES, image_losses
from capsnets.tasks.classification.metrics import (
    classification_intervals,
    classification_statistic,
    is_within_noise_of_best,
    label_metrics,
    probability_metrics,
)
from capsnets.tasks.classification.report import report_section
from capsnets.tasks.classification.results import Prediction
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection


@register_task
class Classification(ClassifierTask):
    name = "classification"
    reader = ClassificationReader()
    class_activation = "softmax"
    metrics = {"accuracy": "accuracy", "balanced_accuracy": "balanced", "auc": "AUC", "f1": "F1"}
    other_metrics = {
        "sensitivity": "sensitivity",
        "specificity": "specificity",
        "kappa": "kappa",
        "ece": "calibration error",
    }
    counting_metrics = ("accuracy", "balanced_accuracy", "f1")
    class_metrics = {
        "auc": "AUC",
        "f1": "F1",
        "specificity": "specificity",
        "precision": "precision",
        "recall": "recall",
        "count": "images",
    }
    ensembling = ClassifierEnsembling
    losses = LOSSES
    settings = ("class_weights", "erase", "label_column", "label_smoothing", "reconstruction", "reflect", "teacher")
    package = __package__

    def forward_train(self, model: Classifier, inputs: Tensor, targets: Tensor) -> TrainOutput:
        return model.forward_train(inputs, targets)

    def loss(self, model: Any, images: Tensor, outputs: TrainOutput, targets: Tensor, context: LossContext) -> Tensor:
        config = context.config
        scores, reconstruction, activations = outputs
        losses = image_losses(
            config.loss, model, scores, targets, config.label_smoothing, context.progress, activations
        )
        loss = (losses * context.class_weights[targets]).sum()
        return with_reconstruction(loss, model, images, reconstruction, config.reconstruction)

    def compute_metrics(self, batches: Batches, classes: tuple[str, ...]) -> dict[str, Any]:
        logits, labels = join_batches(batches)
        if self.brief:
            metrics = label_metrics(logits.argmax(1).numpy(), labels.numpy(), classes)
        else:
            metrics = probability_metrics(to_probabilities(logits, self.temperature), labels.numpy(), classes)
        per_class = metrics.pop("per_class")
        return metrics | {"loss": F.cross_entropy(logits.float(), labels).item(), "per_class": per_class}

    def calibrate(self, batches: Batches, classes: tuple[str, ...], config: TrainConfig) -> dict[str, Any]:
        return {"temperature": fit_temperature(*join_batches(batches))}

    def statistic(self, batches: Batches, classes: tuple[str, ...]) -> Statistic:
        return classification_statistic(*self._probabilities_and_labels(batches))

    def hits(self, batches: Batches) -> dict[str, np.ndarray]:
        return {"accuracy": np.concatenate([logits.argmax(1) == labels for logits, labels in batches])}

    def compute_intervals(
        self, batches: Batches, classes: tuple[str, ...], groups: np.ndarray
    ) -> dict[str, list[float]]:
        return classification_intervals(*self._probabilities_and_labels(batches), groups)

    def _probabilities_and_labels(self, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
        logits, labels = join_batches(batches)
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
        header, cells = probability_columns(result.probabilities, result.embedding)
        return ["label", "score", *header], [(result.label, result.score, *cells)]
