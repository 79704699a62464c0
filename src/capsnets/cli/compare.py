"""Compare runs on the same test images, with paired tests."""

from json import dumps
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_device, add_flag
from capsnets.cli.study import print_tables


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", help="Run folders or weights files. The first is the baseline.")
    parser.add_argument("--names", nargs="+", help="One for each run. Runs with one name are seeds of one model.")
    parser.add_argument("--data", help="A data set's name or path. By default each run's own.")
    parser.add_argument("--split", help="test, or out_of_fold, which is the default for cross-validations.")
    add_flag(parser, "group_column", help="By default as in training.")
    parser.add_argument(
        "--models", nargs="+", help="For each run, your own builder as package.module:builder, or none."
    )
    add_device(parser)
    parser.add_argument("--markdown", action="store_true", help="Print the table as Markdown.")
    parser.add_argument("--latex", action="store_true", help="Print the table as LaTeX.")
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")


def run(markdown: bool, latex: bool, json: bool, models: list[str] | None, **arguments: Any) -> None:
    if markdown + latex + json > 1:
        raise ValueError("Ask for one of --markdown, --latex and --json.")
    builders = None if models is None else [None if model == "none" else model for model in models]
    comparison = capsnets.compare(models=builders, **arguments)
    if json:
        print(dumps(comparison.to_json()))
    elif markdown or latex:
        print(comparison.to_markdown() if markdown else comparison.to_latex(), end="")
    else:
        print_tables([comparison.to_table()])
