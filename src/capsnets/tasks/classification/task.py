"""The classification task."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from capsnets.data.readers.classification.reader import ClassificationReader
from capsnets.data.splits import Split
from capsnets.models import Classifier, Problem
from capsnets.models.base.classifier import TrainOutput
from capsnets.models.classification.pooled_head import PooledClassifier
from capsnets.settings import TrainConfig
from capsnets.tasks.base import ChoiceInputs, ImageInfo, LossContext, ModelChoice, PostprocessOptions, ProbeInputs, Task
from capsnets.tasks.classification.choice import choose_classifier, enlarge_for_backbone
from capsnets.tasks.classification.loss import LOSSES, image_losses
from capsnets.tasks.classification.metrics import classification_metrics, is_within_noise_of_best
from capsnets.tasks.classification.probe import MIN_VALIDATION_IMAGES, Samples, fit_probe
from capsnets.tasks.classification.report import report_section
from capsnets.tasks.classification.results import Prediction
from capsnets.tasks.registry import register_task
from capsnets.tasks.report import ReportInputs, ReportSection

_MAX_PROBE_IMAGES = 50_000


@register_task
class Classification(Task):
    name = model_task = "classification"
    reader = ClassificationReader()
    metrics = {"accuracy": "accuracy", "balanced_accuracy": "balanced"}
    class_metrics = {"precision": "precision", "recall": "recall", "count": "images"}
    losses = LOSSES
    settings = ("class_weights", "erase", "label_column", "label_smoothing", "reconstruction", "reflect", "teacher")
    default_model = "pt_small"
    backbone_model = "capsule_head"
    package = __package__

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

    def compute_metrics(self, batches: list[tuple[Tensor, Tensor]], classes: tuple[str, ...]) -> dict[str, Any]:
        logits, labels = map(torch.cat, zip(*batches, strict=True))
        return classification_metrics(logits, labels, classes)

    def deciding_metric(self, config: TrainConfig) -> str:
        return "accuracy" if config.class_weights is None else "balanced_accuracy"

    def is_best(self, metrics: dict[str, Any], earlier: list[dict[str, float]], config: TrainConfig) -> bool:
        return is_within_noise_of_best(metrics, earlier, balanced=config.class_weights is not None)

    def report(self, inputs: ReportInputs) -> ReportSection:
        return report_section(inputs)

    def postprocess(self, logits: Tensor, images: Sequence[ImageInfo], options: PostprocessOptions) -> list[Prediction]:
        scores, labels = logits.float().softmax(1).max(1)
        return [
            Prediction(image.path, options.classes[label], score)
            for image, label, score in zip(images, labels.tolist(), scores.tolist(), strict=True)
        ]
