"""What a step minimises."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnets.data.annotations import find_class_indices
from capsnets.deploy.predictor import Predictor
from capsnets.settings import TrainConfig
from capsnets.settings.groups import ClassWeights
from capsnets.tasks import LossContext
from capsnets.training.setup.request import LossFunction
from capsnets.utils.modules import first_tensor, takes_argument
from capsnets.utils.text import some_of


class Objective(nn.Module):
    """A model's loss, as the one `forward` that DDP needs to see.

    Args:
        predictor: has the model, its task and its preprocessing.
        class_weights: `[classes]`, what each class's images count for.
        bfloat16: run the model under autocast. The loss is always in float32.
        loss_function: the user's own, in place of the task's.
        teacher: in evaluation mode, and on the device. It is no submodule, so it is never trained or stored.
    """

    def __init__(
        self,
        predictor: Predictor,
        config: TrainConfig,
        class_weights: Tensor,
        bfloat16: bool,
        loss_function: LossFunction | None = None,
        teacher: Predictor | None = None,
    ) -> None:
        super().__init__()
        self.model = predictor.model
        self.task = predictor.task
        self.preprocessing = predictor.preprocessing
        self.config = config
        self.class_weights = class_weights
        self.autocasts = bfloat16
        self.loss_function = loss_function
        self.teacher = teacher
        self._loss_takes_images = loss_function is not None and takes_argument(loss_function, "images")

    def forward(self, images: Tensor, targets: Tensor, progress: Tensor) -> Tensor:
        """The sum over images `[batch, channels, H, W]`, from 0 to 255, when the fraction `progress` is done."""
        outputs, loss = self._supervised(images, targets, progress)
        if self.teacher is None:
            return loss
        with torch.no_grad(), self._autocast(images):
            taught = self.teacher.model.to_logits(self.teacher.model(self.teacher.preprocessing.normalize(images)))
        logits = self.model.to_logits(first_tensor(outputs))
        share = self.config.distillation
        return (1 - share) * loss + share * distillation_losses(logits, taught, self.config.temperature).sum()

    def _autocast(self, images: Tensor) -> torch.autocast:
        return torch.autocast(images.device.type, torch.bfloat16, self.autocasts, cache_enabled=False)

    def _supervised(self, images: Tensor, targets: Tensor, progress: Tensor) -> tuple[Any, Tensor]:
        """The model's outputs, and the sum of their losses against the targets."""
        inputs = self.preprocessing.normalize(images)
        autocast = self._autocast(images)
        if self.loss_function is None:
            with autocast:
                outputs = self.task.forward_train(self.model, inputs, targets)
            context = LossContext(self.config, self.class_weights, progress)
            return outputs, self.task.loss(self.model, images, outputs, targets, context)

        targets = self.task.targets_for_loss(targets)
        with autocast:
            outputs = self.model.forward_for_loss(inputs, targets)
        extra = {"images": images / 255} if self._loss_takes_images else {}
        loss = self.loss_function(_to_float32(outputs) if self.autocasts else outputs, targets, **extra)
        if not isinstance(loss, Tensor) or not loss.requires_grad:
            raise ValueError(
                f"The loss {self.config.loss} must return a tensor that has a gradient, but gave {loss!r:.80}."
            )
        return outputs, loss.mean() * len(images)


def distillation_losses(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """Each image's divergence from the teacher (Hinton, Vinyals and Dean, 2015), as a mean over any pixels.

    Args:
        logits: `[batch, classes, ...]`, like the teacher's `taught`.
        temperature: divides both. The result is multiplied by its square, which keeps the gradient's size.
    """
    log_student = (logits.float() / temperature).log_softmax(1)
    divergence = F.kl_div(log_student, (taught.float() / temperature).softmax(1), reduction="none").sum(1)
    return temperature**2 * divergence.reshape(len(logits), -1).mean(1)


def _to_float32(outputs: Any) -> Any:
    """The same tensors, tuples, lists and dicts, with no bfloat16 left in them."""
    if isinstance(outputs, Tensor):
        return outputs.float() if outputs.dtype == torch.bfloat16 else outputs
    if isinstance(outputs, dict):
        converted = copy.copy(outputs)
        for key, value in outputs.items():
            converted[key] = _to_float32(value)
        return converted
    if isinstance(outputs, tuple | list):
        build = getattr(outputs, "_make", type(outputs))  # a named tuple takes its items one by one
        return build(map(_to_float32, outputs))
    return outputs


def make_class_weights(setting: ClassWeights | None, classes: tuple[str, ...], counts: Tensor) -> Tensor:
    """Weights `[classes]` whose mean over the training split's `counts` is 1, so that they leave the rate alone."""
    counts = counts.float()
    weights = 1 / counts.clamp(min=1) if setting == "balanced" else torch.ones_like(counts)
    by_name = setting if isinstance(setting, dict) else {}
    for (name, weight), index in zip(by_name.items(), find_class_indices(map(str, by_name), classes), strict=True):
        if index is None:
            raise ValueError(f"class_weights names {name!r}, which is not among the classes: {some_of(classes, 20)}.")
        weights[index] = weight
    return weights * (counts.sum() / (weights @ counts))
