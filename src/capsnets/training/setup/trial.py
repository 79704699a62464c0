"""Trying the user's own network before the run starts, so that a mistake in it is explained and costs no training."""

import torch
from torch import Tensor

from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelInfo, Network
from capsnets.utils.modules import agree, evaluating


def try_model(predictor: Predictor, info: ModelInfo) -> None:
    """Raise `ValueError` unless the model can be trained, stored and loaded again. Lazy layers get their weights."""
    model = predictor.model
    if not any(weight.requires_grad for weight in model.parameters()):
        raise ValueError(f"The model {info.name} has no parameters to train.")
    if not any(weight.dtype == torch.float32 for weight in model.parameters()):
        raise ValueError(f"The model {info.name} must be in float32, as the images are. Call its `float()`.")
    for batch_size in (2, 1):
        _check_output(model, batch_size, predictor.task.output_shape(model.problem), predictor.task.name)
    state = model.state_dict()
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise ValueError(f"A weights file holds only tensors, but {name} of the model {info.name} is none.")
    if info.module is None:
        rebuilt = weights.rebuild(weights.describe(predictor), info).model.cpu()
        rebuilt.load_state_dict(state)
        if not agree(rebuilt, model, model.blank_images(2).shape):
            raise ValueError(
                f"The model {info.name} computes something else once it is built again and given its state_dict, so "
                "its weights file would be of no use. Keep what it draws at random in a parameter or a buffer."
            )


def _check_output(model: Network, batch_size: int, per_image: tuple[int | None, ...] | None, task: str) -> None:
    name = model.problem.model_name
    images = model.blank_images(batch_size)
    try:
        with torch.no_grad(), evaluating(model):
            shape = model(images).shape
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"The model {name} failed on images of the shape {list(images.shape)}: {error} "
            "If it takes another size, set the image size."
        ) from error
    if per_image is None:
        return
    needed = [batch_size, *per_image]
    if len(shape) != len(needed) or any(size not in (None, actual) for size, actual in zip(needed, shape, strict=True)):
        raise ValueError(
            f"The model {name} gives {list(shape)} for images {list(images.shape)}, but {task} with "
            f"{model.problem.num_classes} classes needs [{', '.join(str(size or 'any') for size in needed)}]."
        )
