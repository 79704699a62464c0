"""Opening the network that a run distils, and checking that it suits the student."""

import os
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models import resolve_model
from capsnets.utils.imports import is_object_name, name_of_object
from capsnets.utils.modules import copy_model, evaluating
from capsnets.utils.text import some_of

TeacherSource = str | os.PathLike[str] | Predictor | nn.Module
"""A run, its folder, its weights file or its predictor; or a module, which takes the student's inputs."""
_IN_PYTHON = "Give a network of your own as teacher= in Python: its Run, what `load` returns for it, or the module."


def teacher_name(source: TeacherSource | None) -> str | None:
    """What a run stores as its setting `teacher`."""
    if isinstance(source, Predictor | nn.Module):
        return name_of_object(source)
    if isinstance(source, str | os.PathLike):
        return str(weights.find_weights(source).resolve())
    if source is not None:
        raise ValueError(f"The teacher must be a run, a predictor or a module, but got a {type(source).__name__}.")
    return None


def open_teacher(source: TeacherSource | None, name: str | None) -> Predictor | nn.Module | None:
    """The teacher that was given as `source`, or else the one that the settings `name`, if any."""
    if isinstance(source, Predictor | nn.Module):
        return source
    if name is None:
        return None
    if is_object_name(name):
        raise ValueError(f"A run does not store its teacher {name}. {_IN_PYTHON}")
    try:
        return weights.load(source or name, "cpu")
    except ValueError as error:
        raise ValueError(f"The teacher cannot be opened. {error} {_IN_PYTHON}") from error


def with_teachers_size(given: dict[str, Any], teacher: Predictor) -> dict[str, Any]:
    """`given`, with the size of the teacher's images or patches, unless it decides the size itself."""
    if given.keys() & {"image_size", "max_side", "patch_size", "weights"}:
        return given
    known = teacher.preprocessing
    return given | ({"patch_size": known.size[0]} if known.tiled else {"image_size": list(known.size)})


def frozen_teacher(teacher: Predictor | nn.Module, student: Predictor, device: torch.device) -> Predictor:
    """A copy on `device`, in evaluation mode. Raises `ValueError` unless its outputs mean what the student's do."""
    preprocessing = student.preprocessing
    if isinstance(teacher, Predictor):
        if teacher.classes != student.classes:
            raise ValueError(
                f"The teacher's classes are {some_of(teacher.classes)}, but the data's are {some_of(student.classes)}."
            )
        known = teacher.preprocessing
        if known.channels != preprocessing.channels or known.window != preprocessing.window:
            raise ValueError("The teacher was trained on images with other channels or another window than these.")
        if (known.size, known.tiled) != (preprocessing.size, preprocessing.tiled):
            (height, width), samples = known.size, "patches" if known.tiled else "images"
            raise ValueError(f"The teacher was trained on {samples} of {height}x{width}, so this run needs those too.")
        frozen = replace(teacher, model=copy_model(teacher.model))
    else:
        info = student.task.bind_model(resolve_model(teacher))
        model = info.create(len(student.classes), preprocessing.channels, preprocessing.size, {})
        frozen = replace(student, model=copy_model(model))
    frozen.model.to(device).eval().requires_grad_(False)

    images = student.model.blank_images(2)
    with torch.no_grad(), evaluating(student.model):
        needed = student.model(images).shape
        try:
            shape = frozen.model(images.to(device)).shape
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise ValueError(f"The teacher failed on images of the shape {list(images.shape)}: {error}") from error
    if shape != needed:
        raise ValueError(f"The teacher gives {list(shape)} for two images, but the model gives {list(needed)}.")
    return frozen
