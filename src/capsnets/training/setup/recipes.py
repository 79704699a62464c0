"""How a model's recipe fills in the settings that the user left unset."""

from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any

import yaml

from capsnets.data.named import NamedData
from capsnets.ops.checks import check_choice
from capsnets.settings import TrainConfig
from capsnets.tasks import Task, get_task
from capsnets.utils.imports import is_user_code


@cache
def _read_recipes(package: str) -> dict[str, Any]:
    return yaml.safe_load(resources.files(package).joinpath("recipes.yaml").read_text(encoding="utf-8"))


def recipes_of(task: Task, model: str) -> dict[str, dict[str, Any]]:
    """A model's recipes by name, as its task's `recipes.yaml` has them, or else that of its `model_task`."""
    if task.package is None:
        return {"default": {}}
    if task.name != task.model_task and not resources.files(task.package).joinpath("recipes.yaml").is_file():
        return recipes_of(get_task(task.model_task), model)
    by_model = _read_recipes(task.package)
    # "unregistered" is for the user's own networks, and "others" for registered models that have no entry.
    return by_model.get(model) or by_model["unregistered" if is_user_code(model) else "others"]


def find_recipe(task: Task, model: str, recipe: str) -> dict[str, Any]:
    recipes = recipes_of(task, model)
    check_choice(model, "recipe", recipe, recipes)
    return recipes[recipe]


def apply_recipe(task: Task, given: dict[str, Any], named: NamedData | None) -> TrainConfig:
    """Fill in what `given` leaves unset: from the recipe's entry for this `named` data set, then from the recipe."""
    asked = TrainConfig(**given)
    recipe: dict[str, Any] = {"flip": named is not None and named.mirrors} | find_recipe(
        task, asked.model, asked.recipe
    )
    by_data = recipe.pop("for_data", {})
    for_any_named = recipe.pop("for_named_data", {})
    if named is not None:
        recipe |= for_any_named | by_data.get(named.name, {})
    if recipe.get("loss") not in task.losses:
        recipe["loss"] = task.losses[0]
    if is_user_code(asked.loss):
        recipe.pop("label_smoothing", None)
    options = recipe.get("options", {}) | asked.options
    return replace(TrainConfig(**recipe | given), task=task.name, options=options)
