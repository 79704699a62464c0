"""The multi-label task."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from capsnets import nn
from capsnets.data.readers.multilabel.reader import MultilabelReader
from capsnets.data.splits import Split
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
from capsnets.tasks.classification.loss import image_losses
from capsnets.tasks.intervals import Statistic
from capsnets.tasks.multilabel.calibration import (
    DEFAULT_THRESHOLD,
    choose_thresholds,
    fit_tag_temperature,
    to_probabilities,
)
from capsnets.tasks.multilabel.ensembling import TagEnsembling
from capsnets.tasks.multilabel.metrics import TAG_INTERVALS, TagScores
from capsnets.tasks.multilabel.report import report_section
from capsnets.tasks.multilabel.results import Tagged
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection
from capsnets.utils.text import some_of


@register_task
class Multilabel(ClassifierTask):
    """Each of a classifier's outputs answers a question of its own. The targets are bool `[batch, tags]`."""

    name = "multilabel"
    reader = MultilabelReader()
    class_activation = "sigmoid"
    metrics = {"auc": "AUC", "map": "mAP", "f1": "F1"}
    other_metrics = {"micro_f1": "micro F1"}
    counting_metrics = ("f1", "micro_f1")
    class_metrics = {
        "auc": "AUC",
        "ap": "AP",
        "f1": "F1",
        "specificity": "specificity",
        "precision": "precision",
        "recall": "recall",
        "threshold": "threshold",
        "count": "images",
    }
    tag_intervals = TAG_INTERVALS
    losses = ("binary_cross_entropy", "margin", "two_phase_margin")
    settings = ("erase", "label_column", "label_smoothing", "reconstruction", "reflect")
    package = __package__
    ensembling = TagEnsembling

    def thresholds(self, classes: Sequence[str]) -> np.ndarray:
        """The least probability at which each tag is given: `[tags]`."""
        return np.array(self.calibration.get("thresholds", [DEFAULT_THRESHOLD] * len(classes)))

    def prepare_model(self, model: Classifier, train: Split) -> list[str]:
        if model.score_kind == "probabilities":
            raise ValueError(
                f"The scores of this {model.problem.model_name} sum to 1, so it cannot give an image several tags. "
                "Choose another model or router."
            )
        return ["Each tag is learned on its own; --task classification takes one label for each image."]

    def forward_train(self, model: Classifier, inputs: Tensor, targets: Tensor) -> TrainOutput:
        return model.forward_train(inputs, None)  # A decoder draws from the capsule of the likeliest tag.

    def loss(self, model: Any, images: Tensor, outputs: TrainOutput, targets: Tensor, context: LossContext) -> Tensor:
        config, marks = context.config, targets.float()
        scores, reconstruction, activations = outputs
        if config.loss == "binary_cross_entropy":
            smoothed = marks.lerp(marks.mean(1, keepdim=True), config.label_smoothing)
            losses = nn.binary_cross_entropy_loss(model.to_logits(scores), smoothed, reduction="none")
        else:
            losses = image_losses(config.loss, model, scores, marks, 0.0, context.progress, activations)
        return with_reconstruction(losses.sum(), model, images, reconstruction, config.reconstruction)

    def targets_for_loss(self, targets: Tensor) -> Tensor:
        return targets.float()

    def compute_metrics(self, batches: Batches, classes: tuple[str, ...]) -> dict[str, Any]:
        metrics = TagScores(*self._decide(batches, classes)).metrics(classes)
        per_class = metrics.pop("per_class")
        for entry, threshold in zip(per_class.values(), self.thresholds(classes).tolist(), strict=True):
            entry["threshold"] = threshold
        if self.brief:  # Epochs are compared by it, even where every image has the same tags.
            metrics["auc"] = metrics["auc"] or 0.0
        logits, marks = join_batches(batches)
        loss = F.binary_cross_entropy_with_logits(logits, marks.float()).item()
        return metrics | {"loss": loss, "per_class": per_class}

    def calibrate(self, batches: Batches, classes: tuple[str, ...], config: TrainConfig) -> dict[str, Any]:
        logits, marks = join_batches(batches)
        temperature = fit_tag_temperature(logits, marks)
        thresholds = choose_thresholds(to_probabilities(logits, temperature), marks.numpy())
        return {"temperature": temperature, "thresholds": thresholds}

    def statistic(self, batches: Batches, classes: tuple[str, ...]) -> Statistic:
        return TagScores(*self._decide(batches, classes)).statistic()

    def measure(self, batches: Batches, classes: tuple[str, ...], groups: np.ndarray) -> dict[str, Any]:
        """Each entry of `per_class` has its own `intervals` too."""
        metrics = super().measure(batches, classes, groups)
        by_tag = TagScores(*self._decide(batches, classes)).tag_intervals(groups)
        for entry, intervals in zip(metrics["per_class"].values(), by_tag, strict=True):
            entry["intervals"] = intervals
        return metrics

    def report(self, inputs: ReportInputs) -> ReportSection:
        return report_section(inputs, *self._decide(inputs.batches, inputs.classes))

    def _decide(self, batches: Batches, classes: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probabilities, the true tags and the predicted ones, each `[images, tags]`."""
        logits, marks = join_batches(batches)
        probabilities = to_probabilities(logits, self.temperature)
        thresholds = self.calibration.get("thresholds_by_image", self.thresholds(classes))  # of pooled folds
        return probabilities, marks.numpy(), probabilities >= thresholds

    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Tagged]:
        classes, probabilities = options.classes, to_probabilities(logits, self.temperature)
        rows = zip(images, probabilities.tolist(), (probabilities >= self.thresholds(classes)).tolist(), strict=True)
        return [
            Tagged(image.path, tuple(compress(classes, marks)), dict(zip(classes, row, strict=True)), image.embedding)
            for image, row, marks in rows
        ]

    def format_metric(self, key: str, value: float | None, decimals: int = 2) -> str:
        return f"{value:.3g}" if key == "threshold" else super().format_metric(key, value, decimals)

    def remarks(self, metrics: dict[str, Any]) -> list[str]:
        remarks = ["The AUC, mAP and F1 are means over the tags."]
        if self.calibration:
            remarks.append("The thresholds were chosen on the validation split.")
        else:
            remarks.append(f"Every threshold is {DEFAULT_THRESHOLD}, since no validation split chose them.")
        if undefined := [name for name, entry in metrics["per_class"].items() if entry["auc"] is None]:
            remarks.append(f"The AUC leaves out {some_of(undefined, 10)}, which no image or every image has.")
        return remarks

    def to_json(self, result: Tagged) -> dict[str, Any]:
        embedding = {} if result.embedding is None else {"embedding": result.embedding.tolist()}
        return {"path": result.path, "tags": list(result.tags), "probabilities": result.probabilities} | embedding

    def to_table(self, result: Tagged) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        header, cells = probability_columns(result.probabilities, result.embedding)
        return ["tags", *header], [("|".join(result.tags), *cells)]

    def to_text(self, result: Tagged) -> list[str]:
        return [f"{tag} {result.probabilities[tag]:.3f}" for tag in result.tags] or ["no tag"]
