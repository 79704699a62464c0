"""From the arguments of `train` to a request that has passed every check that needs no data."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from capsnets.data.layouts.tasks import find_task, refine_task
from capsnets.data.source import IN_PYTHON
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelInfo, ModelSource, model_info, resolve_model
from capsnets.ops.checks import check_choice
from capsnets.settings import SETTINGS, TrainConfig, check_settings, declaration_of
from capsnets.tasks import Task, get_task
from capsnets.training.setup.config_file import combine_settings
from capsnets.training.setup.fine_tuning import inherit_settings
from capsnets.training.setup.fold_data import FoldData
from capsnets.training.setup.recipes import find_recipe
from capsnets.training.setup.teacher import TeacherSource, open_teacher, teacher_name, with_teachers_size
from capsnets.training.storage.resuming import resumed_settings
from capsnets.utils.imports import import_object, is_object_name, is_user_code, name_of_object
from capsnets.utils.modules import signature_of

LossFunction = Callable[..., Tensor]
"""Takes the model's outputs and the targets, and returns the batch's mean loss or each sample's."""


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    given: dict[str, Any]
    """The settings that the user set or, for a run that is resumed, all of its own."""
    task: Task
    info: ModelInfo
    data: Any
    """A name, a path or Python objects."""
    groups: Any
    teacher: Predictor | nn.Module | None
    loss_function: LossFunction | None
    """The user's own, if any."""
    resuming: bool
    chooses_model: bool = False
    """Whether the data is still to choose the model or, for a given backbone, its settings.

    Until then, `info` is the task's default."""
    fold_data: FoldData | None = None
    """The data of a cross-validation, once it has been read."""

    @property
    def config(self) -> TrainConfig:
        """The given settings, and the defaults for the others. The recipe is not applied yet."""
        return TrainConfig(**self.given)


def make_request(
    *,
    data: Any = None,
    model: ModelSource | None = None,
    loss: str | LossFunction | None = None,
    teacher: TeacherSource | None = None,
    groups: Any = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Request:
    """Takes the arguments of `train`. Only `model` and `loss` can cause an import, and never a file's settings."""
    base_run = settings.get("weights")
    if model is None and isinstance(base_run, weights.RunFolder):
        model = base_run.info
    info = None if model is None else resolve_model(model)
    loss_name, loss_function = _resolve_loss(loss)
    objects = None if isinstance(data, str | os.PathLike) else data
    names = {"data": data if objects is None else IN_PYTHON, "model": info and info.name, "loss": loss_name}
    given = combine_settings(config, settings | names | {"teacher": teacher_name(teacher)})
    check_settings(given)
    backbone = given.pop("backbone", None)
    if backbone:
        given["options"] = given.get("options", {}) | {"backbone": backbone}
    if "weights" in given:
        given["weights"] = str(Path(given["weights"]).expanduser().resolve())

    if resume and "out" not in given and any(is_object_name(given.get(name, "")) for name in ("model", "loss")):
        raise ValueError("A run does not store a module or a function, so it cannot be found by one. Give its out too.")
    resumed = resumed_settings(given) if resume else None
    names_task = resumed is not None or "task" in given
    if resumed is not None:
        given = resumed
        check_settings(given)
    elif "weights" in given:
        given = inherit_settings(given, _load_base(given, info))
    data = TrainConfig(**given).data if objects is None else objects
    if info is None and "model" in given:
        info = model_info(given["model"])
    task = _choose_task(given, info, data)
    if not names_task and (info is None or info.task in (None, task.model_task)):  # unless the model has just one task
        task = get_task(refine_task(task.name, data, TrainConfig(**given)))
        if "task" in given:  # that of the weights
            given["task"] = task.name
    chooses_model = info is None
    info = task.bind_model(info or _default_model(task, has_backbone=bool(backbone)))
    given["model"] = info.name

    teacher = open_teacher(teacher, given.get("teacher"))
    if isinstance(teacher, Predictor) and resumed is None:
        given = with_teachers_size(given, teacher)
    request = Request(given, task, info, data, groups, teacher, loss_function, resumed is not None, chooses_model)
    find_recipe(task, info.name, request.config.recipe)
    info.resolve_options(request.config.options)
    _check_fold(request.config)
    _check_loss(request)
    _check_task_settings(request)
    return request


def _resolve_loss(loss: str | LossFunction | None) -> tuple[str | None, LossFunction | None]:
    """The loss's name, and its function if it is the user's own."""
    if loss is None or (isinstance(loss, str) and ":" not in loss):
        return loss, None
    name, function = (loss, import_object(loss)) if isinstance(loss, str) else (name_of_object(loss), loss)
    if isinstance(function, type) or not callable(function):
        raise ValueError(
            f"The loss must be a name, a function or a module that is built already, but got {function!r}."
        )
    if isinstance(function, nn.Module) and any(weight.requires_grad for weight in function.parameters()):
        raise ValueError(
            f"The loss {name} has parameters, which a run would not train or store. Put them in the model."
        )
    _check_signature(name, function)
    return name, function


def _check_signature(name: str, function: LossFunction) -> None:
    signature = signature_of(function)
    if signature is None:
        return
    try:
        signature.bind(None, None, **({"images": None} if "images" in signature.parameters else {}))
    except TypeError:
        raise ValueError(
            f"The loss {name} takes {signature}, but must take (outputs, targets) or (outputs, targets, images)."
        ) from None


def _load_base(given: dict[str, Any], info: ModelInfo | None) -> Predictor:
    """The model that is fine-tuned. A registered name must be that model's."""
    users_model = info.without_side_effects() if info is not None and is_user_code(info.name) else None
    base = weights.load(weights.find_weights(given["weights"]), "cpu", model=users_model)
    name = base.model.problem.model_name
    if given.get("model", name) != name:
        raise ValueError(f"The weights {given['weights']} are a {name}'s, so they cannot start a {given['model']}.")
    return base


def _choose_task(given: dict[str, Any], info: ModelInfo | None, data: Any) -> Task:
    if "task" in given:
        return get_task(given["task"])
    if info is not None and info.task is not None:
        return get_task(info.task)
    return get_task(find_task(data, given.get("masks")))


def _default_model(task: Task, has_backbone: bool) -> ModelInfo:
    name = task.backbone_model if has_backbone and task.backbone_model else task.default_model
    if name is None:
        raise ValueError(f"The task {task.name} has no default model. Give one.")
    return model_info(name)


def _check_fold(config: TrainConfig) -> None:
    if config.fold is not None and config.fold > (config.folds or 0):
        raise ValueError(f"fold {config.fold} is one fold of a cross-validation. Give folds too, at least as many.")


def _check_loss(request: Request) -> None:
    config = request.config
    if request.loss_function is not None:
        for name in ("class_weights", "label_smoothing"):
            if getattr(config, name):
                raise ValueError(f"{name} is for the library's losses. Apply it in your own function.")
    elif is_user_code(config.loss):
        raise ValueError(
            f"The loss {config.loss} is not the library's, and capsnets never imports what a file names. If you have "
            "its code, name it yourself: --loss package.module:function, or loss= in Python."
        )
    elif "loss" in request.given:
        check_choice(config.model, "loss", config.loss, request.task.losses)


def _check_task_settings(request: Request) -> None:
    """Refuse the settings of other tasks, which this one would pass over."""
    task = request.task
    if request.config.patch_size and request.config.image_size:
        raise ValueError("patch_size keeps the images' resolution, and image_size changes it. Give one of them.")
    for name, value in request.given.items():
        declaration = declaration_of(SETTINGS[name])
        if declaration.task_specific and name not in task.settings and value != declaration.default:
            raise ValueError(f"{request.info.name} is for {task.name}, which has no setting {name}.")
