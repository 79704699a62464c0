"""A study's cells: what each is, what they will cost, and running those that are not finished."""

import json
import re
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from capsnets.deploy.atomic import require_empty, write_atomically
from capsnets.deploy.text import printable
from capsnets.models.registry import resolve_options
from capsnets.studies.costs import estimate_seconds
from capsnets.training.progress import make_console
from capsnets.training.run import Run, train

CELLS_FOLDER = "cells"
Row = dict[str, Any]


class Request(NamedTuple):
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

    @property
    def is_short(self) -> bool:
        return self.protocol == "short"

    def budget(self, epochs: int, max_images: int | None) -> dict[str, Any]:
        """`train`'s settings for the length of a run, given the short protocol's."""
        short = {"epochs": epochs, "max_images": max_images} if self.is_short else {"recipe": "paper"}
        given = {"epochs": self.epochs, "max_images": self.max_images}
        return short | {name: value for name, value in given.items() if value is not None}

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

    @property
    def name(self) -> str:
        """Cells whose settings differ in anything have different names."""
        words = re.findall(r"[A-Za-z0-9_]+", " ".join(map(str, self.labels.values())))
        content = json.dumps([self.labels, self.settings, self.identity], sort_keys=True)
        return f"{'-'.join(words)[:80]}-{zlib.crc32(content.encode()):08x}"


def read_model(text: str) -> dict[str, Any]:
    """`train`'s `model` and `options`, from a name or from `name:{option: value}`."""
    name, _, rest = text.partition(":")
    try:
        options = yaml.safe_load(rest) or {}
    except yaml.YAMLError:
        options = None
    if not isinstance(options, dict):
        raise ValueError(f"Could not read the model {text!r}. Write it as 'resnet110:{{depth: 20}}'.")
    resolve_options(name, options)
    return {"model": name, "options": options}


def read_data(text: str) -> tuple[str, str]:
    """What to call a data set, and where to find it from any folder."""
    path = Path(text).expanduser()
    return (path.resolve().name, str(path.resolve())) if path.exists() else (text, text)


def training_columns(run: Run) -> Row:
    return {
        "parameters": sum(weight.numel() for weight in run.predictor.model.parameters()),
        "epochs": len(run.history),
        "seconds": round(sum(record.seconds for record in run.history), 1),
    }


def run_cells(cells: list[Cell], folder: Path, device: str, dry_run: bool, progress: bool) -> list[Row]:
    """Every cell's rows. An unfinished run goes on where it stopped."""
    home, console = folder / CELLS_FOLDER, make_console(progress)
    if not home.is_dir():
        require_empty(folder)
    cells = list({cell.name: cell for cell in cells}.values())
    pending = [cell for cell in cells if not (home / f"{cell.name}.json").exists()]
    runs = [cell.settings | {"device": device} for cell in pending if cell.settings]
    cost = f"about {timedelta(seconds=round(estimate_seconds(runs)))} of training" if runs else "no training"
    console.print(f"{len(cells)} cells, of which {len(pending)} are still to run: {cost}.")
    if dry_run:
        return []

    home.mkdir(parents=True, exist_ok=True)
    for number, cell in enumerate(pending, 1):
        console.print(
            printable(f"{number}/{len(pending)}  " + ", ".join(f"{key} {own}" for key, own in cell.labels.items()))
        )
        run = cell.settings and train(**cell.settings, out=home / cell.name, device=device, resume=True, progress=False)
        write_atomically(home / f"{cell.name}.json", json.dumps(cell.measure(run)).encode())
    return [cell.labels | row for cell in cells for row in json.loads((home / f"{cell.name}.json").read_bytes())]
