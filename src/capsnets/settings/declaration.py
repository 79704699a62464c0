"""How a setting is declared: its type says which values it takes, and `setting` says the rest."""

import copy
import math
from collections.abc import Callable
from dataclasses import Field, field
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from jsonargparse.typing import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


class Rule(NamedTuple):
    """The values that a type allows. It is attached as `Annotated[type, rule]`."""

    description: str
    """Completes the sentence "It must be ..."."""
    accepts: Callable[[Any], bool]


class Declaration(NamedTuple):
    """What `setting` was told."""

    default: Any
    help: str
    hide_default: bool
    task_specific: bool
    may_change_on_resume: bool
    value_names: tuple[str, ...]


def setting(
    default: Any,
    help: str,
    *,
    hide_default: bool = False,
    task_specific: bool = False,
    may_change_on_resume: bool = False,
    value_names: tuple[str, ...] = (),
) -> Any:
    """A field of a group of settings. It becomes a flag, a YAML key and an argument of `train`.

    Args:
        default: its value if neither the user nor the recipe gives one.
        help: the text for `--help`.
        hide_default: keep the default out of `--help`, since a recipe or the task usually gives another.
        task_specific: only the tasks that list it in `Task.settings` take it.
        may_change_on_resume: a resumed run may be given another value.
        value_names: for a list of numbers whose flag takes each as an argument of its own.
    """
    declaration = Declaration(default, help, hide_default, task_specific, may_change_on_resume, value_names)
    return field(default_factory=lambda: copy.copy(default), metadata={Declaration: declaration})


def declaration_of(setting_field: Field[Any]) -> Declaration:
    return setting_field.metadata[Declaration]


def rule_of(annotation: Any) -> Rule:
    """The rule for a type, or for a type that may also be `None`."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return arguments[1]
    if origin is Literal:
        return Rule(" or ".join(arguments), lambda value: value in arguments)
    if NoneType in arguments:
        return rule_of(arguments[0])
    return Rule({str: "text", bool: "true or false"}[annotation], lambda value: isinstance(value, annotation))


def number_rule(description: str, kind: Any, at_least: float = 0, below: float = math.inf) -> Rule:
    """For the numbers within these limits that `kind`, one of jsonargparse's number types, takes."""
    number_types = int if issubclass(kind, int) else (int, float)

    def accepts(value: Any) -> bool:
        try:
            return isinstance(value, number_types) and at_least <= kind(value) < below
        except ValueError:
            return False

    return Rule(description, accepts)


def list_rule(description: str, item: Any) -> Rule:
    """For lists whose items are all of the type `item`."""
    return Rule(description, lambda value: isinstance(value, list | tuple) and all(map(rule_of(item).accepts, value)))


Count = Annotated[int, number_rule("a whole number of at least 1", PositiveInt)]
WholeNumber = Annotated[int, number_rule("a whole number of at least 0", NonNegativeInt, below=2**63)]
Positive = Annotated[float, number_rule("a number above 0", PositiveFloat)]
NonNegative = Annotated[float, number_rule("a number of at least 0", NonNegativeFloat)]
Fraction = Annotated[float, number_rule("at least 0 and below 1", NonNegativeFloat, below=1)]
