"""Each model's recipes, and how they fill in a config."""

from collections.abc import Sequence
from dataclasses import MISSING, asdict, dataclass, fields
from functools import cache
from importlib import resources
from typing import Any, Self

import yaml

from capsnets.data.named import NamedData
from capsnets.models import model_info
from capsnets.ops.checks import check_choice
from capsnets.settings.config import Loss, Optimizer, Schedule, TrainConfig
from capsnets.tasks import task_of


@dataclass(frozen=True)
class Recipe:
    """The settings that the loop follows, all filled in. `TrainConfig` describes them.

    The defaults hold where a recipe is silent.
    """

    epochs: int
    batch_size: int
    optimizer: Optimizer
    learning_rate: float
    weight_decay: float
    loss: Loss
    max_side: int = 64  # the classifiers were designed for 32
    momentum: float = 0.9
    muon_learning_rate: float = 0.01
    muon_weight_decay: float = 0.3
    backbone_rate: float = 0.1
    schedule: Schedule = "cycle"
    warmup: float = 0.05
    milestones: Sequence[float] = (0.5, 0.75)
    decay: float = 0.1
    label_smoothing: float = 0.0
    reconstruction: float = 0.392
    shift: int = 0
    rotate: float = 0.0
    zoom: float = 0.0
    colour: float = 0.0
    mosaic: bool = False
    settle: float = 0.0
    flip: bool = False
    average: float = 0.0
    background: bool = True

    @classmethod
    def of(cls, config: TrainConfig) -> Self:
        """From a config that `apply_recipe` returned."""
        return cls(**{setting.name: getattr(config, setting.name) for setting in fields(cls)})


_DEFAULTS = {own.name: own.default for own in fields(Recipe) if own.default is not MISSING}
_TASKS_OWN = {
    "background",
    "class_weights",
    "ignore_label",
    "label_column",
    "label_smoothing",
    "masks",
    "mosaic",
    "reconstruction",
}


@cache
def _recipes(task: str) -> dict[str, Any]:
    return yaml.safe_load(
        resources.files(f"capsnets.tasks.{task}").joinpath("recipes.yaml").read_text(encoding="utf-8")
    )


def find_recipe(model: str, recipe: str) -> dict[str, Any]:
    by_model = _recipes(model_info(model).task)
    recipes = by_model.get(model, by_model["others"])
    check_choice(model, "recipe", recipe, recipes)
    return recipes[recipe]


def apply_recipe(config: TrainConfig, named: NamedData | None) -> TrainConfig:
    """Fill what `config` leaves unset: from the recipe's entry for this named data set, then from the recipe."""
    recipe: dict[str, Any] = {"flip": named is not None and named.mirrors} | find_recipe(config.model, config.recipe)
    recipe |= recipe.pop("for_data", {}).get(named and named.name, {})
    given = {name: value for name, value in asdict(config).items() if value is not None}
    return TrainConfig(**_DEFAULTS | recipe | given | {"options": recipe.get("options", {}) | config.options})


def check_for_task(config: TrainConfig) -> None:
    """Refuse what the model's task would otherwise pass over."""
    task = task_of(config.model)
    if config.loss:
        check_choice(config.model, "loss", config.loss, task.losses)
    for name in sorted(_TASKS_OWN.difference(task.settings)):
        if getattr(config, name) not in (None, _DEFAULTS.get(name)):
            raise ValueError(f"{config.model} is for {task.name}, which has no setting {name}.")
