"""Train a model. With no arguments, on a sample of Fashion-MNIST."""

from dataclasses import Field, fields
from typing import Any, get_type_hints

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_flag
from capsnets.cli.output import headline
from capsnets.settings import GROUPS, declaration_of
from capsnets.utils.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--config", help="A YAML file of settings, such as a run's config.yaml. Flags override it.")
    parser.add_argument("--resume", action="store_true", help="Go on with the run in --out, or the latest like it.")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    for group in GROUPS:
        section = parser.add_argument_group(group.__doc__.removesuffix("."))
        types = get_type_hints(group)  # without their rules, which `train` applies
        for setting in fields(group):
            _add_setting(section, setting, types[setting.name])


def _add_setting(section: Any, setting: Field[Any], kind: Any) -> None:
    """Every flag's default is `None`, which leaves the setting to the recipe."""
    declaration = declaration_of(setting)
    text = declaration.help
    if declaration.default is not None and not declaration.hide_default:
        text += f" Unless set, {declaration.default}."
    options: dict[str, Any]
    if declaration.value_names:
        options = {"type": float, "nargs": len(declaration.value_names), "metavar": declaration.value_names}
    elif kind in (str, str | None):  # text stays text: parsed as YAML, a folder named "null" or "1e3" would not
        options = {}
    elif kind in (bool, bool | None):
        options = {"type": bool | None, "nargs": "?", "const": True}
    else:
        options = {"type": kind | None}
    add_flag(section, setting.name, help=text, **options)


def run(quiet: bool, **settings: Any) -> None:
    from capsnets.training.distributed.cluster import is_first_process

    finished = capsnets.train(progress=not quiet, **settings)
    if not is_first_process():
        return
    epoch, validation, test = (finished.metrics[name] for name in ("epoch", "validation", "test"))
    titles = finished.predictor.task.metrics
    chosen = f"epoch {epoch}" + (f", validation {validation[next(iter(titles))]:.2%}" if validation else "")
    print(f"Test {headline(test, titles)} ({chosen})." if test else f"Nothing was held out to test on ({chosen}).")
    print(f"Saved in {printable(str(finished.folder))}; open report.html there.")
