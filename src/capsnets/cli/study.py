"""Run one of the papers' experiments, going on from the cells that are finished."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_device, add_flag
from capsnets.cli.output import print_table
from capsnets.utils.text import printable

if TYPE_CHECKING:
    from capsnets.studies.tables import Table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="ablation, affine, compare or memory.")
    parser.add_argument("--out", help="The study's folder. By default studies/NAME.")
    parser.add_argument("--protocol", default="short", help="short, or the paper's: paper.")
    parser.add_argument(
        "--table", help="A paper's table, from pt-2 to pt-7 or mixcaps-2 to mixcaps-6, in its protocol."
    )
    parser.add_argument("--data", nargs="+", help="A data set's name or path; for the ablation, several.")
    parser.add_argument(
        "--models",
        "--model",
        nargs="+",
        help="Names or your own package.module:builder, each perhaps with options: 'resnet110:{depth: 20}'.",
    )
    parser.add_argument("--seeds", type=int, help="How many runs of each.")
    parser.add_argument("--epochs", type=int, help="For every run.")
    add_flag(parser, "max_images", type=int, help="Train on at most this many.")
    add_flag(parser, "batch_sizes", type=int, nargs="+", help="For memory; one for compare.")
    parser.add_argument("--folds", type=int, help="For compare: cross-validate each model in this many folds.")
    add_flag(parser, "group_column", help="For compare: rows that agree in this column stay in one split.")
    parser.add_argument("--run", help="For affine: test this run, and train nothing.")
    add_device(parser)
    add_flag(parser, "dry_run", action="store_true", help="Only state the cost.")


def print_tables(tables: Iterable["Table"]) -> None:
    for table in tables:
        print(printable(table.title))
        print_table(table.header, table.rows, table.text_columns)
        if table.note:
            print(printable(table.note))
        print()


def run(name: str, **arguments: Any) -> None:
    from capsnets.studies import folder_of

    tables = capsnets.study(name, **arguments)
    print_tables(tables)
    if tables:
        print(
            f"Saved in {printable(str(folder_of(name, arguments['out'], arguments['run'])))}; open results.html there."
        )
