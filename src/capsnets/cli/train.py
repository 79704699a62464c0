"""Train a model. With no arguments, on a sample of Fashion-MNIST."""

from dataclasses import fields
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import headline
from capsnets.settings.config import TrainConfig
from capsnets.utils.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--config", help="A YAML file of settings, such as a run's config.yaml. Flags override it.")
    for setting in fields(TrainConfig):
        flags = dict.fromkeys((f"--{setting.name.replace('_', '-')}", f"--{setting.name}"))
        default = getattr(TrainConfig, setting.name, None)
        note = "" if default is None else f" Unless set, {default}."
        # Text stays text: parsed as YAML, a folder named "null" or "1e3" would not.
        kind: Any = None if setting.type in (str, str | None) else setting.type | None  # type: ignore[operator]
        bare: dict[str, Any] = {"nargs": "?", "const": True} if setting.type in (bool, bool | None) else {}
        if setting.name == "window":
            kind, bare = float, {"nargs": 2, "metavar": ("LOW", "HIGH")}
        parser.add_argument(*flags, dest=setting.name, type=kind, help=setting.metadata["help"] + note, **bare)
    parser.add_argument("--resume", action="store_true", help="Go on with the run in --out, or the latest like it.")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")


def run(quiet: bool, **settings: Any) -> None:
    from capsnets.training.distributed.cluster import is_first_process

    finished = capsnets.train(progress=not quiet, **settings)
    if not is_first_process():
        return
    epoch, validation, test = (finished.metrics[name] for name in ("epoch", "validation", "test"))
    titles = finished.predictor.task.scores
    chosen = f"epoch {epoch}" + (f", validation {validation[next(iter(titles))]:.2%}" if validation else "")
    print(f"Test {headline(test, titles)} ({chosen})." if test else f"Nothing was held out to test on ({chosen}).")
    print(f"Saved in {printable(str(finished.folder))}; open report.html there.")
