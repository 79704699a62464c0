"""Train a model. With no arguments, on a sample of Fashion-MNIST."""

from dataclasses import Field, fields
from typing import TYPE_CHECKING, Any, get_type_hints

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_flag
from capsnets.cli.output import headline, print_metrics, print_table
from capsnets.settings import GROUPS, declaration_of
from capsnets.utils.text import percent, printable

if TYPE_CHECKING:
    from capsnets.training.run import Run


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
    if finished.folds:
        _print_folds(finished)
    else:
        _print_run(finished)
    print(f"Saved in {printable(str(finished.folder))}; open report.html there.")


def _print_run(finished: "Run") -> None:
    epoch, validation, test = (finished.metrics[name] for name in ("epoch", "validation", "test"))
    titles = finished.predictor.task.metrics
    if test:
        print_metrics(test, finished.predictor.task)
    chosen = f"epoch {epoch}" + (f", validation {percent(validation[next(iter(titles))])}" if validation else "")
    print(f"Test {headline(test, titles)} ({chosen})." if test else f"Nothing was held out to test on ({chosen}).")


def _print_folds(finished: "Run") -> None:
    metrics, task = finished.metrics, finished.predictor.task
    pooled = metrics["out_of_fold"]
    by_fold = {str(fold): results["test"] for fold, results in enumerate(metrics["folds"], 1)}
    rows = [
        (name, *(task.format_metric(key, scores[key]) for key in task.metrics))
        for name, scores in (by_fold | {"mean": metrics["mean"], "deviation": metrics["std"]}).items()
    ]
    print_table(("fold", *task.metrics.values()), rows)
    print()
    print_metrics(pooled, task)
    print(f"Out-of-fold {headline(pooled, task.metrics)}, on {pooled['count']:,} images.")
    if metrics["test"] != pooled:
        print(f"Test {headline(metrics['test'], task.metrics)}, from the average of the {len(by_fold)} models.")
