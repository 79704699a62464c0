"""What a classifier knows of an image just before it gives the scores."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from capsnets.models import Classifier
from capsnets.nn.layer import Layer
from capsnets.utils.modules import first_tensor, overrides


def embed(model: Classifier, inputs: Tensor) -> Tensor:
    """Class capsules `[batch, classes, dim]` or features `[batch, features]`, of normalized `[batch, channels, H, W]`.

    Class capsules that have no poses give way to the capsules `[batch, capsules, dim]` that vote for them, averaged
    over the map. In a model without class capsules, the last layer that runs decides. A capsule layer gives its
    output. A linear layer gives its input, and a convolution the mean of its input over the map.
    """
    if model.readout is None and not overrides(model, Classifier, "class_capsules"):
        return _at_last_layer(model, inputs)
    poses = model.class_capsules(inputs).poses
    return poses if poses.shape[2] else first_tensor(model.features(inputs)).flatten(3).mean(3)


def _at_last_layer(model: Classifier, inputs: Tensor) -> Tensor:
    last: list[Tensor] = []

    def keep(layer: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        if isinstance(layer, Layer):
            if next(layer.parameters(), None) is not None:
                last[:] = [first_tensor(output)]
        elif arguments:
            last[:] = [arguments[0].flatten(1) if isinstance(layer, nn.Linear) else arguments[0].mean((-2, -1))]

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, Layer | nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(keep))
        model(inputs)
    if not last or len(last[0]) != len(inputs):
        raise ValueError(
            f"{model.problem.model_name} has no embeddings, since it ends in no capsule layer, linear layer or "
            "convolution with a row for each image."
        )
    return last[0]
