"""Letting the data choose the model, where the user has named none."""

from dataclasses import replace
from typing import Any

from capsnets.data.images.survey import survey
from capsnets.data.source import Source
from capsnets.models import model_info
from capsnets.models.parts.timm_backbone import download_pretrained
from capsnets.tasks import ChoiceInputs, ModelChoice
from capsnets.training.setup.request import Request


def choose_model(request: Request, source: Source, processes: int = 1) -> ModelChoice:
    """The task's choice, or its choice without pretrained weights if those cannot be downloaded."""
    pretrained = request.config.pretrained
    given = request.given | {"devices": processes}  # a launcher does not set it
    inputs = ChoiceInputs(source, survey(source.splits["train"].images), given, bool(pretrained))
    if "backbone" in request.config.options:
        return ModelChoice(request.info.name, "a backbone is given", request.task.backbone_settings(inputs))
    choice = request.task.choose_model(inputs)
    backbone = choice.settings.get("options", {}).get("backbone")
    if backbone is None or pretrained is not True:
        return choice
    try:
        download_pretrained(backbone)
    except OSError as error:
        fallback = request.task.choose_model(inputs._replace(may_pretrain=False))
        return fallback._replace(reason=f"the weights of {backbone} could not be downloaded ({error})")
    return choice


def with_choice(request: Request, choice: ModelChoice) -> Request:
    """`request` as if the user had asked for `choice`. The settings that they did give win."""
    info = request.task.bind_model(model_info(choice.model))
    options = choice.settings.get("options", {}) | request.config.options
    given: dict[str, Any] = {**choice.settings, **request.given, "model": info.name, "options": options}
    return replace(request, given=given, info=info, chooses_model=False)
