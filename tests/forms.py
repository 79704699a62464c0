"""The forms in which every registered model is tested, from the `test_options` that it was registered with."""

import capsnets
from capsnets.models import model_info
from capsnets.tasks import get_task
from capsnets.training.setup.recipes import recipes_of

SMALL = {name: model_info(name).test_options[0] for name in capsnets.list_models()}
DENSE_MODELS = [
    name for name in capsnets.list_models() if get_task(model_info(name).task).model_task != "classification"
]
FORMS = [
    (name, variant)
    for name in capsnets.list_models("classification")
    for variant in ({}, *model_info(name).test_options[1:])
]
RECIPES = [
    (name, recipe) for name in capsnets.list_models() for recipe in recipes_of(get_task(model_info(name).task), name)
]
