"""The rows and the data of each of the papers' tables."""

from functools import cache
from importlib import resources
from typing import NamedTuple

import yaml

from capsnets.ops.checks import check_choice


class Preset(NamedTuple):
    study: str
    rows: dict[str, float | None]
    """Each model, with the millions of parameters that the paper prints for it."""
    data: str | None = None
    """The name of the table's data set, if that can be downloaded."""


@cache
def all_presets() -> dict[str, Preset]:
    text = resources.files(__package__).joinpath("presets.yaml").read_text(encoding="utf-8")
    return {table: Preset(**entry) for table, entry in yaml.safe_load(text).items()}


def find_preset(study: str, table: str) -> Preset:
    presets = all_presets()
    check_choice("study", "table", table, presets)
    if presets[table].study != study:
        raise ValueError(f"The table {table} belongs to the {presets[table].study} study, and not to {study}.")
    return presets[table]
