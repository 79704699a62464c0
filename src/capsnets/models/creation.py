"""From whatever the user gives as a model to a network."""

from typing import Any

from torch import nn

from capsnets.models.base.network import Network
from capsnets.models.given_module import GivenModule, check_unwrapped
from capsnets.models.info import Builder, ModelInfo
from capsnets.models.parts.timm_backbone import timm_backbones
from capsnets.models.registry import info_of_builder, model_info
from capsnets.utils.imports import import_object, name_of_object

ModelSource = str | Builder | nn.Module | ModelInfo
"""A registered name, a builder, its import path `package.module:builder`, or a module that is built already."""


def resolve_model(model: ModelSource) -> ModelInfo:
    """This may import a module, so `model` must come from the user. For a name from a file, use `model_info`."""
    if isinstance(model, ModelInfo):
        return model
    if isinstance(model, str) and ":" not in model:
        return model_info(model)
    if isinstance(model, str):
        name = model
        target = import_object(model)
    else:
        name = name_of_object(model)
        target = model
    if isinstance(target, nn.Module):
        check_unwrapped(name, target)
        return ModelInfo(name, target.task if isinstance(target, Network) else None, GivenModule(target))
    if not callable(target):
        raise ValueError(f"A model is a name, a builder or a torch.nn.Module, but got a {type(target).__name__}.")
    return info_of_builder(target) or ModelInfo(name, None, target)


def create_model(
    name: str | Builder,
    num_classes: int | None = None,
    in_channels: int = 3,
    image_size: int | tuple[int, int] | None = None,
    *,
    pretrained: bool | str = False,
    **options: Any,
) -> Network:
    """Build a model with fresh weights. What is left out is as in the paper's CIFAR-10, two-class or VOC form.

    Args:
        name: one of `list_models`, or your own builder, or its import path `package.module:builder`.
        num_classes: how many classes it tells apart.
        in_channels: of the images.
        image_size: a number, or `(height, width)`.
        pretrained: give a timm backbone its trained weights, from the Hugging Face Hub or from this file.
        options: the model's own, such as `depth`; `capsnets models` lists them.

    Returns:
        A `Network` from images `[batch, in_channels, H, W]` to a `Classifier`'s `[batch, num_classes]`, a
        `Segmenter`'s `[batch, num_classes, H, W]` or a `Detector`'s `[batch, candidates, 5 + num_classes]`.
    """
    info = resolve_model(name)
    model = info.create(num_classes, in_channels, image_size, options)
    if pretrained:
        backbone = next(timm_backbones(model), None)
        if backbone is None:
            raise ValueError(f"This {info.name} has no timm backbone, so there are no pretrained weights for it.")
        backbone.load_pretrained(None if pretrained is True else pretrained)
    return model
