"""Claiming a run's folder, and its config."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from capsnets.training.setup.config_file import is_run_config, read_settings
from capsnets.utils.files import numbered_names, write_atomically

CONFIG_FILE, METRICS_FILE, SKIPPED_FILE = "config.yaml", "metrics.json", "skipped.txt"
DEFAULT_PARENT = Path("runs")
_LOCK_FILE = ".lock"


def check_unused(folder: Path) -> None:
    """Hidden files, such as a killed run's lock, do not count."""
    if folder.exists() and (not folder.is_dir() or _visible_names(folder)):
        advice = ", or go on with that run with --resume" if read_config(folder) else ""
        raise FileExistsError(
            f"{folder} exists already, and a run never overwrites. Give a new or empty folder as out{advice}."
        )


@contextmanager
def claim_folder(settings: dict[str, Any], data_name: str, resuming: bool) -> Iterator[Path]:
    """Lock the folder `settings["out"]`, or the first free `runs/<model>-<data>[-n]`, and write the settings there.

    A new run that fails before it has saved anything else gives the folder up again.
    """
    if settings["out"] is None:
        model_name = re.findall(r"\w+", settings["model"])[-1]  # such as "Net" of "<Net>" or of "nets.small:Net"
        candidates = (DEFAULT_PARENT / name for name in numbered_names(f"{model_name}-{data_name}"))
        folder = next(candidate for candidate in candidates if _make_if_new(candidate))
        is_new = True
    else:
        folder = Path(settings["out"]).expanduser()
        is_new = _make_if_new(folder)
    try:
        lock = filelock.FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(f"Another process is training in {folder}. Stop it, or give another folder.") from None
    try:
        with lock:
            if not resuming:
                check_unused(folder)
            # Without `out`, so that repeating the run makes a new folder.
            stored = {name: value for name, value in settings.items() if name != "out"}
            text = yaml.safe_dump(stored, sort_keys=False, default_flow_style=None, allow_unicode=True)
            write_atomically(folder / CONFIG_FILE, text.encode())
            try:
                yield folder
            except Exception:
                if not resuming and {*_visible_names(folder)} <= {CONFIG_FILE, SKIPPED_FILE}:
                    for name in (CONFIG_FILE, SKIPPED_FILE):
                        (folder / name).unlink(missing_ok=True)
                raise
    finally:
        (folder / _LOCK_FILE).unlink(missing_ok=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def read_config(folder: Path) -> dict[str, Any]:
    """A run's settings, or none if `folder` is not a run's."""
    settings = read_settings(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else {}
    return settings if is_run_config(settings) else {}


def _visible_names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.name.startswith(".")]


def _make_if_new(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True
