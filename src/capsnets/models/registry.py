"""Models by name."""

from collections.abc import Callable, Sequence
from typing import Any

from capsnets.models.info import Builder, ModelInfo
from capsnets.ops.checks import check_choice
from capsnets.utils.imports import is_user_code
from capsnets.utils.text import did_you_mean

_MODELS: dict[str, ModelInfo] = {}


def register[Function: Builder](
    task: str, *, test_options: Sequence[dict[str, Any]] = ({},), overwrite: bool = False
) -> Callable[[Function], Function]:
    """A decorator that adds a builder to the registry, under the builder's name.

    Args:
        task: such as "classification".
        test_options: for the library's tests. The first dict makes the model small and quick. Each later one is laid
            over the first, and makes a variant that is tested too.
        overwrite: replace a model of that name, as when a notebook's cell runs again. Otherwise that is an error.
    """

    def add(build: Function) -> Function:
        name = build.__name__
        if name in _MODELS and not overwrite:
            raise ValueError(
                f"A model named {name} is registered already, by {_MODELS[name].build.__module__}. "
                "Give this builder another name, or register it with overwrite=True."
            )
        _MODELS[name] = ModelInfo(name, task, build, tuple(test_options))
        return build

    return add


def list_models(task: str | None = None) -> list[str]:
    """The names that `create_model` takes, for one `task` or for all."""
    check_choice("list_models", "task", task, [None, *sorted({str(info.task) for info in _MODELS.values()})])
    return sorted(name for name, info in _MODELS.items() if task in (None, info.task))


def model_info(name: str) -> ModelInfo:
    """The registered model of this name. It imports nothing, so `name` may come from a file."""
    if name in _MODELS:
        return _MODELS[name]
    if is_user_code(name):
        raise ValueError(
            f"The model {name} is not the library's, and capsnets never imports what a file names. If you have its "
            "code, name it yourself: --model package.module:builder, or model= in Python."
        )
    raise ValueError(
        f"There is no model named {name!r}.{did_you_mean(name, _MODELS)} The models are {', '.join(list_models())}. "
        "Give your own as --model package.module:builder."
    )


def info_of_builder(build: object) -> ModelInfo | None:
    """The registered model that has this builder, if any."""
    return next((info for info in _MODELS.values() if info.build is build), None)
