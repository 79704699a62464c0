"""Finding the run to go on with, and its settings."""

from pathlib import Path
from typing import Any

from capsnets.deploy.weights import WEIGHTS_FILE
from capsnets.settings import SETTINGS, declaration_of
from capsnets.training.storage.checkpoint import CHECKPOINT_FILE
from capsnets.training.storage.folder import CONFIG_FILE, DEFAULT_PARENT, METRICS_FILE, read_config

_MAY_CHANGE = [name for name, setting in SETTINGS.items() if declaration_of(setting).may_change_on_resume]


def resumed_settings(given: dict[str, Any]) -> dict[str, Any] | None:
    """The settings of the run that `given` means, or `None` if they describe one that has not started."""
    folder = Path(given["out"]).expanduser() if "out" in given else _latest_match(given)
    stored = {} if folder is None else read_config(folder)
    if folder is None or not stored:
        if not given.keys() & {"model", "data", "weights"} and "backbone" not in given.get("options", {}):
            where = f"in {folder}" if folder else f"under {DEFAULT_PARENT}/ with these settings"
            raise FileNotFoundError(f"There is no run to resume {where}. Give its folder as out, or its whole command.")
        return None
    if name := _first_difference(given, stored):
        raise ValueError(
            f"The run in {folder} has {name} {stored.get(name)!r}, not {given[name]!r}, which resuming keeps. "
            "Leave it out, or give that folder as the weights of a new run."
        )
    if (folder / WEIGHTS_FILE).exists() and not (folder / CHECKPOINT_FILE).exists():
        raise FileNotFoundError(
            f"{folder} has no {CHECKPOINT_FILE} to go on from. Give it as the weights of a new run."
        )
    kept = {name: value for name, value in stored.items() if value is not None}
    return kept | {name: given[name] for name in _MAY_CHANGE if name in given} | {"out": str(folder)}


def _latest_match(given: dict[str, Any]) -> Path | None:
    """Of the runs in the default place that have these settings, the latest; an unfinished one if there is any."""

    def matches(stored: dict[str, Any]) -> bool:
        data = given.get("data")
        same_data = data is None or stored.get("data") in (data, str(Path(data).expanduser().resolve()))
        return same_data and not _first_difference(given, stored)

    folders = [path.parent for path in DEFAULT_PARENT.glob(f"*/{CONFIG_FILE}") if matches(read_config(path.parent))]
    return max(folders, key=lambda folder: (not (folder / METRICS_FILE).exists(), folder.stat().st_mtime), default=None)


def _first_difference(given: dict[str, Any], stored: dict[str, Any]) -> str | None:
    for name, value in given.items():
        stored_value = stored.get(name)
        if name == "options" and isinstance(stored_value, dict):
            value = stored_value | value
        if name not in _MAY_CHANGE and value != stored_value:
            return name
    return None
