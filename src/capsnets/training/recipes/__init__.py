"""Each model's recipes, and how they fill in a config."""

from dataclasses import asdict, dataclass, fields
from functools import cache
from importlib import resources
from typing import Any, Self

import yaml

from capsnets.data.named import NamedData
from capsnets.models import model_info
from capsnets.ops.checks import check_choice
from capsnets.training.config import Loss, Optimizer, Schedule, TrainConfig


@dataclass(frozen=True)
class Recipe:
    """The settings that the loop follows, all filled in. `TrainConfig` describes them."""

    epochs: int
    batch_size: int
    optimizer: Optimizer
    learning_rate: float
    weight_decay: float
    momentum: float
    muon_learning_rate: float
    muon_weight_decay: float
    schedule: Schedule
    warmup: float
    milestones: list[float]
    decay: float
    loss: Loss
    label_smoothing: float
    reconstruction: float
    shift: int
    rotate: float
    zoom: float
    settle: float
    flip: bool

    @classmethod
    def of(cls, config: TrainConfig) -> Self:
        """From a config that `apply_recipe` returned."""
        return cls(**{setting.name: getattr(config, setting.name) for setting in fields(cls)})


@cache
def _recipes(task: str) -> dict[str, Any]:
    return yaml.safe_load(resources.files(__name__).joinpath(f"{task}.yaml").read_text(encoding="utf-8"))


def find_recipe(model: str, recipe: str) -> dict[str, Any]:
    recipes = _recipes(model_info(model).task)[model]
    check_choice(model, "recipe", recipe, recipes)
    return recipes[recipe]


def apply_recipe(config: TrainConfig, named: NamedData | None) -> TrainConfig:
    """Fill what `config` leaves unset: from the recipe's entry for this named data set, then from the recipe."""
    recipe: dict[str, Any] = {"flip": named is not None and named.mirrors} | find_recipe(config.model, config.recipe)
    recipe |= recipe.pop("for_data", {}).get(named and named.name, {})
    given = {name: value for name, value in asdict(config).items() if value is not None}
    return TrainConfig(**recipe | given | {"options": recipe.get("options", {}) | config.options})
