"""Run one of the papers' experiments, going on from the cells that are finished."""

from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import print_table
from capsnets.utils.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="ablation, affine, compare or memory.")
    parser.add_argument("--out", help="The study's folder. By default studies/NAME.")
    parser.add_argument("--protocol", default="short", help="short, or the paper's: paper.")
    parser.add_argument("--data", nargs="+", help="A data set's name or path; for the ablation, several.")
    parser.add_argument("--models", nargs="+", help="Names, each perhaps with options: 'resnet110:{depth: 20}'.")
    parser.add_argument("--seeds", type=int, help="How many runs of each.")
    parser.add_argument("--epochs", type=int, help="For every run.")
    parser.add_argument("--max-images", "--max_images", type=int, help="Train on at most this many.")
    parser.add_argument("--batch-sizes", "--batch_sizes", type=int, nargs="+", help="For memory; one for compare.")
    parser.add_argument("--run", help="For affine: test this run, and train nothing.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
    parser.add_argument("--dry-run", "--dry_run", action="store_true", help="Only state the cost.")


def run(name: str, **arguments: Any) -> None:
    from capsnets.studies import folder_of

    tables = capsnets.study(name, **arguments)
    for table in tables:
        print(printable(table.title))
        print_table(table.header, table.rows, table.text_columns)
        print()
    if tables:
        print(
            f"Saved in {printable(str(folder_of(name, arguments['out'], arguments['run'])))}; open results.html there."
        )
