"""The files of a run."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from capsnets.deploy.atomic import write_atomically
from capsnets.training.config import TrainConfig
from capsnets.training.config_file import read_settings

CONFIG_FILE, HISTORY_FILE, METRICS_FILE = "config.yaml", "history.csv", "metrics.json"


class EpochRecord(NamedTuple):
    epoch: int
    train_loss: float
    validation_loss: float
    validation_accuracy: float
    seconds: float


def check_unused(out: str) -> None:
    folder = Path(out).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(
            f"{folder} exists already, and a run never overwrites. Give a new or empty folder as out."
        )


@contextmanager
def new_run_folder(config: TrainConfig, data_name: str) -> Iterator[Path]:
    """Claim `config.out`, or the first free `runs/<model>-<data>[-n]`, and write the config there.

    A run that stops before it has saved anything else gives the folder up again.
    """
    if config.out is None:
        stem = f"{config.model}-{data_name}"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        folder, is_new = next(folder for name in names if _make_if_new(folder := Path("runs", name))), True
    else:
        check_unused(config.out)
        folder = Path(config.out).expanduser()
        is_new = _make_if_new(folder)
    # Without `out`, so that repeating the run makes a new folder.
    settings = {name: value for name, value in asdict(config).items() if name != "out"}
    with (folder / CONFIG_FILE).open("x", encoding="utf-8") as file:  # fails if another run got here first
        yaml.safe_dump(settings, file, sort_keys=False, default_flow_style=None, allow_unicode=True)
    try:
        yield folder
    finally:
        if list(folder.iterdir()) == [folder / CONFIG_FILE]:
            (folder / CONFIG_FILE).unlink()
            if is_new:
                folder.rmdir()


def read_data_location(folder: Path) -> str:
    """The data that the run in `folder` was trained on."""
    path = folder / CONFIG_FILE
    if not path.is_file() or not isinstance(location := read_settings(path).get("data"), str):
        raise FileNotFoundError(f"There is no {path} that names the run's data. Give the data to measure on.")
    return location


def write_history(folder: Path, history: list[EpochRecord]) -> None:
    lines = [",".join(EpochRecord._fields), *(",".join(f"{value:.6g}" for value in record) for record in history)]
    write_atomically(folder / HISTORY_FILE, "".join(f"{line}\n" for line in lines).encode())


def write_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    write_atomically(folder / METRICS_FILE, f"{json.dumps(metrics, indent=2)}\n".encode())


def _make_if_new(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True
