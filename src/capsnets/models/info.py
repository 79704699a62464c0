"""A model's builder, with its name and its options."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from capsnets.models.base.network import Network, Problem, base_class
from capsnets.models.given_module import GivenModule, check_unwrapped
from capsnets.ops.checks import as_pair, check_choice, check_positive
from capsnets.utils.text import did_you_mean

Builder = Callable[..., nn.Module]
"""Takes a `Problem`, and then the model's options by keyword."""


@dataclass(frozen=True)
class ModelInfo:
    """All that it takes to build a model."""

    name: str
    task: str | None
    """`None` for the user's own network, until a run's data or settings tell."""
    build: Builder
    test_options: tuple[dict[str, Any], ...] = ({},)
    """See `register`."""

    @property
    def module(self) -> nn.Module | None:
        """The user's module, if they gave one that is built already in place of a builder."""
        return self.build.module if isinstance(self.build, GivenModule) else None

    @property
    def is_builtin(self) -> bool:
        """Whether it is one of the library's own, which are known to work on the meta device and to reload."""
        return self.module is None and str(getattr(self.build, "__module__", None)).startswith("capsnets.")

    def without_side_effects(self) -> "ModelInfo":
        """The same, but building copies of a given module, so that loading weights leaves the user's own alone."""
        return self if self.module is None else replace(self, build=GivenModule(self.module, copies=True))

    @property
    def description(self) -> str:
        """The first line of the builder's docstring."""
        return inspect.cleandoc(self.build.__doc__ or "").partition("\n")[0]

    @property
    def default_options(self) -> dict[str, Any]:
        """The builder's defaults, but for those that a run could not store, such as classes."""
        return {option.name: option.default for option in self._options() if _is_plain_data(option.default)}

    def resolve_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """All of the model's options: `options`, and the defaults for the rest."""
        defaults = self.default_options
        named = [option for option in self._options() if option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD)]
        names = [option.name for option in named]
        takes_any = any(option.kind == option.VAR_KEYWORD for option in self._options())
        for name, value in options.items():
            if name not in names and not takes_any:
                advice = f"Its options are {', '.join(names)}." if names else "It has none."
                raise ValueError(f"{self.name} has no option {name!r}. {advice}{did_you_mean(name, names)}")
            if isinstance(defaults.get(name), bool):
                check_choice(self.name, name, value, (False, True))
        for option in named:
            if option.default is option.empty and option.name not in options:
                raise ValueError(f"{self.name} has no default for its option {option.name}. Give it among the options.")
        return defaults | options

    def create(
        self,
        num_classes: int | None,
        in_channels: int,
        image_size: int | tuple[int, int] | None,
        options: dict[str, Any],
    ) -> Network:
        """Build the model. The arguments are those of `create_model`."""
        options = self.resolve_options(options)
        base = base_class(self.task or "classification")
        num_classes = base.default_classes if num_classes is None else num_classes
        check_positive(self.name, num_classes=num_classes, in_channels=in_channels)
        size = as_pair(self.name, "image_size", base.default_side if image_size is None else image_size)
        problem = Problem(self.name, num_classes, in_channels, size)
        model = self._call_builder(problem, options)
        if not isinstance(model, nn.Module):
            raise ValueError(
                f"The builder {self.name} must return a torch.nn.Module, but gave a {type(model).__name__}."
            )
        check_unwrapped(self.name, model)
        if not isinstance(model, Network):
            return base.wrap(problem, model)
        if model.problem.model_name != self.name:  # it started as another model, but its weights file must name this
            model = copy.copy(model)  # which shares its layers
            model.problem = model.problem._replace(model_name=self.name)
        return model

    def _call_builder(self, problem: Problem, options: dict[str, Any]) -> object:
        # Stored options have lists for tuples, and the builder may change what it is given.
        defaults = self.default_options
        arguments = dict(options)
        for name, value in options.items():
            if isinstance(value, list) and value == _as_lists(defaults.get(name)):
                arguments[name] = defaults[name]
        try:
            return self.build(problem, **copy.deepcopy(arguments))
        except TypeError as error:
            if not isinstance(self.build, type):
                raise
            raise ValueError(
                f"The class {self.build.__name__} failed when it was given a Problem as its first argument ({error}). "
                "Give an instance of it, or a function that builds one from a Problem."
            ) from error

    def _options(self) -> list[inspect.Parameter]:
        parameters = list(inspect.signature(self.build).parameters.values())
        if not parameters or parameters[0].kind in (parameters[0].KEYWORD_ONLY, parameters[0].VAR_KEYWORD):
            raise ValueError(f"The builder {self.name} must take a capsnets.models.Problem as its first argument.")
        return parameters[1:]


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain_data(item) for key, item in value.items())
    return value is None or type(value) in (bool, int, float, str)
