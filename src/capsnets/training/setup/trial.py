"""Trying the user's own network on blank images, so that a mistake in it is explained before the run starts."""

import torch

from capsnets.models import Network
from capsnets.tasks import Task
from capsnets.utils.modules import evaluating


def try_model(model: Network, task: Task) -> None:
    """Raise `ValueError` unless `model` takes the images and gives what `task` needs. Lazy layers get their weights."""
    name = model.problem.model_name
    images = model.blank_images(2)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise ValueError(f"The model {name} has no parameters to train.")
    try:
        with torch.no_grad(), evaluating(model):
            shape = model(images).shape
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"The model {name} failed on float32 images of the shape {list(images.shape)}: {error} "
            "If it takes another size, set the image size."
        ) from error
    per_image = task.output_shape(model.problem)
    if per_image is None:
        return
    needed = [len(images), *per_image]
    if len(shape) != len(needed) or any(size not in (None, actual) for size, actual in zip(needed, shape, strict=True)):
        raise ValueError(
            f"The model {name} gives {list(shape)} for images {list(images.shape)}, but {task.name} with "
            f"{model.problem.num_classes} classes needs [{', '.join(str(size or 'any') for size in needed)}]."
        )
