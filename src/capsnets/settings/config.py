"""All settings of a run as one object, and the check of those that a user gives."""

from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, fields
from typing import Any

from capsnets.settings.declaration import rule_of
from capsnets.settings.groups import (
    AugmentationSettings,
    DataSettings,
    LossSettings,
    ModelSettings,
    OptimizerSettings,
    RuntimeSettings,
)
from capsnets.utils.text import did_you_mean


@dataclass(frozen=True, kw_only=True)
class TrainConfig(ModelSettings, DataSettings, OptimizerSettings, LossSettings, AugmentationSettings, RuntimeSettings):
    """The settings of a training run. It can stand wherever one of its groups is asked for."""

    def to_dict(self) -> dict[str, Any]:
        """In the order of the groups."""
        values = asdict(self)
        return {name: values[name] for name in SETTINGS}


GROUPS: tuple[Any, ...] = TrainConfig.__bases__
SETTINGS: dict[str, Field[Any]] = {setting.name: setting for group in GROUPS for setting in fields(group)}


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a name that is no setting's, or for a value that its setting does not take."""
    for name, value in settings.items():
        if name not in SETTINGS:
            advice = did_you_mean(name, SETTINGS) or f" The settings are {', '.join(SETTINGS)}."
            raise ValueError(f"There is no setting named {name!r}.{advice}")
        rule = rule_of(SETTINGS[name].type)
        if not rule.accepts(value):
            given = f"the text {value!r}" if isinstance(value, str) else repr(value)
            raise ValueError(f"{name} must be {rule.description}, but got {given}.")
