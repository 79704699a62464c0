"""The settings of a run. One declaration gives a flag, a YAML key and an argument of `train`. It needs no torch."""

from capsnets.settings.config import GROUPS, SETTINGS, TrainConfig, check_settings
from capsnets.settings.declaration import declaration_of
from capsnets.settings.groups import AugmentationSettings, DataSettings, OptimizerSettings

__all__ = [
    "GROUPS",
    "SETTINGS",
    "AugmentationSettings",
    "DataSettings",
    "OptimizerSettings",
    "TrainConfig",
    "check_settings",
    "declaration_of",
]
