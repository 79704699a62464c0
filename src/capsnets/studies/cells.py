"""A study's cells: what each is, what they will cost, and running those that are not finished."""

import json
import re
import statistics
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml

from capsnets.data.files.listing import list_files
from capsnets.deploy.weights import FORMAT_VERSION
from capsnets.models import resolve_model
from capsnets.studies.costs import estimate_seconds
from capsnets.studies.presets import all_presets
from capsnets.training.run import Run, train
from capsnets.training.setup.config_file import SettingsLoader
from capsnets.training.setup.recipes import find_recipe
from capsnets.training.setup.request import make_request
from capsnets.utils.console import make_console
from capsnets.utils.files import require_empty, write_atomically
from capsnets.utils.modules import count_parameters
from capsnets.utils.text import printable

CELLS_FOLDER, MARK_FILE = "cells", "study.txt"
Row = dict[str, Any]


class StudyArguments(NamedTuple):
    """The arguments of `study`."""

    protocol: str
    data: Sequence[str] | None
    models: Sequence[str] | None
    seeds: int | None
    epochs: int | None
    max_images: int | None
    run: str | None
    batch_sizes: Sequence[int] | None
    device: str
    folds: int | None = None
    group_column: str | None = None

    @property
    def is_short(self) -> bool:
        return self.protocol == "short"

    def budget(self, epochs: int, max_images: int | None) -> dict[str, Any]:
        """`train`'s settings for the length of a run, given the short protocol's."""
        short = {"epochs": epochs, "max_images": max_images} if self.is_short else {"recipe": "paper"}
        given = {"epochs": self.epochs, "max_images": self.max_images}
        return short | {name: value for name, value in given.items() if value is not None}

    def read_models(self, short: Sequence[str], paper_table: str) -> dict[str, dict[str, Any]]:
        """`read_model` of each of the user's models, or else of the `short` protocol's or of the paper's table."""
        defaults = short if self.is_short else all_presets()[paper_table].rows
        return {text: read_model(text) for text in self.models or defaults}

    def one_data_set(self, default: str) -> str:
        if self.data and len(self.data) > 1:
            raise ValueError(f"This study takes one data set, but got {len(self.data)}.")
        return self.data[0] if self.data else default


class Cell(NamedTuple):
    labels: Row
    """The first columns of its rows."""
    settings: dict[str, Any] | None
    """For `train`, if it trains a model."""
    measure: Callable[[Any], list[Row]]
    """From its `Run`, or `None`, to the rest of its rows."""
    identity: object = None
    """What else its results depend on."""
    failed_rows: Sequence[Row] = ({},)
    """What is known of its rows if it diverges or runs out of memory."""

    @property
    def name(self) -> str:
        """Cells that differ in settings, recipe, data or the run format, which decides the splits, differ in name."""
        words = re.findall(r"[A-Za-z0-9_]+", " ".join(map(str, self.labels.values())))
        settings, recipe = self.settings, None
        if settings:
            request = make_request(**settings)
            recipe = (
                find_recipe(request.task, request.info.name, request.config.recipe),
                fingerprint(settings["data"]),
            )
        content = json.dumps([self.labels, settings, recipe, self.identity, FORMAT_VERSION], sort_keys=True)
        return f"{'-'.join(words)[:80]}-{zlib.crc32(content.encode()):08x}"


def split_model(text: str) -> tuple[str, str]:
    """A model's name or import path, and the text of the options that may follow it after a colon."""
    name, brace, rest = text.partition("{")
    return name.strip().removesuffix(":"), brace + rest


def read_model(text: str) -> dict[str, Any]:
    """`train`'s `model` and `options`, from a name or an import path, perhaps followed by `:{option: value}`."""
    name, rest = split_model(text)
    try:
        options = yaml.load(rest, SettingsLoader) or {}
    except yaml.YAMLError:
        options = None
    if not isinstance(options, dict):
        raise ValueError(f"Could not read the model {text!r}. Write it as 'resnet110:{{depth: 20}}'.")
    info = resolve_model(name)
    if info.module is not None:
        raise ValueError(
            f"{name} is a module that is built already, but each run of a study needs a new one. Give a builder."
        )
    info.resolve_options(options)
    return {"model": name, "options": options}


def read_data(text: str) -> tuple[str, str]:
    """What to call a data set, and where to find it from any folder."""
    path = Path(text).expanduser()
    return (path.resolve().name, str(path.resolve())) if path.exists() else (text, text)


@cache
def fingerprint(data: str) -> int:
    """Of the names and sizes of a data set's files."""
    path = Path(data)
    files = [path] if path.is_file() else []
    if path.is_dir():
        files = [path / name for name in chain(*list_files(path))]
    return zlib.crc32(ascii([(file.relative_to(path), file.stat().st_size) for file in files]).encode())


def training_columns(run: Run) -> Row:
    """A cross-validation has the network of one fold, and the mean of the folds' epochs and times."""
    trained = run.folds or [run]
    predictor = trained[0].predictor
    defaults = json.loads(json.dumps(run.info.default_options))
    changed = {name: value for name, value in predictor.options.items() if value != defaults.get(name)}
    return {
        "options": json.dumps(changed).replace('"', "") if changed else "",
        "parameters": count_parameters(predictor.model),
        "epochs": statistics.mean(len(fold.history) for fold in trained),
        "seconds": round(sum(record.seconds for fold in trained for record in fold.history) / len(trained), 1),
    }


def run_cells(study: str, cells: list[Cell], folder: Path, device: str, dry_run: bool, progress: bool) -> list[Row]:
    """Every cell's rows. An unfinished run goes on where it stopped."""
    home = folder / CELLS_FOLDER
    mark = folder / MARK_FILE
    console = make_console(progress)
    if not (mark.is_file() and mark.read_bytes() == study.encode()):  # its tables are written anew each time
        require_empty(folder)
    fingerprint.cache_clear()
    by_name = {cell.name: cell for cell in cells}
    pending = {name: cell for name, cell in by_name.items() if not (home / f"{name}.json").exists()}
    runs = [cell.settings | {"device": device} for cell in pending.values() if cell.settings]
    cost = f"about {timedelta(seconds=round(estimate_seconds(runs)))} of training" if runs else "no training"
    console.print(f"{len(by_name)} cells, of which {len(pending)} are still to run: {cost}.")
    if dry_run:
        return []

    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(mark, study.encode())
    home.mkdir(exist_ok=True)
    for number, (name, cell) in enumerate(pending.items(), 1):
        labels = ", ".join(f"{key} {value}" for key, value in cell.labels.items())
        console.print(printable(f"{number}/{len(pending)}  {labels}"))
        write_atomically(home / f"{name}.json", json.dumps(_run(cell, home / name, device)).encode())
    return [
        cell.labels | row | ({"run": f"{CELLS_FOLDER}/{name}"} if cell.settings else {})
        for name, cell in by_name.items()
        for row in json.loads((home / f"{name}.json").read_bytes())
    ]


def _run(cell: Cell, folder: Path, device: str) -> list[Row]:
    """A failure is a result too, or it would stop the study at the same cell every time."""
    try:
        if cell.settings is None:
            return cell.measure(None)
        return cell.measure(train(**cell.settings, out=folder, device=device, resume=True, progress=False))
    except (FloatingPointError, torch.OutOfMemoryError) as error:
        failure = "diverged" if isinstance(error, FloatingPointError) else "out of memory"
        return [row | {"failure": failure} for row in cell.failed_rows]
