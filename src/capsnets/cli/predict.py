"""Classify image files, or all those under folders."""

from json import dumps

from jsonargparse import ArgumentParser

import capsnets
from capsnets.deploy.text import csv_line, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run folder or a weights file.")
    parser.add_argument("paths", nargs="+", help="Image files or folders.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
    parser.add_argument("--json", action="store_true", help="Print JSON Lines with path, label and score.")
    parser.add_argument("--csv", action="store_true", help="Print them as CSV.")


def run(run: str, paths: list[str], device: str, json: bool, csv: bool) -> None:
    if json and csv:
        raise ValueError("Ask for --json or for --csv, not both.")
    for index, prediction in enumerate(capsnets.load(run, device).stream(paths)):
        path, label, score = prediction
        if csv:
            print(csv_line(prediction._fields) * (index == 0) + csv_line((str(path), label, round(score, 4))), end="")
        else:
            print(dumps(prediction._asdict()) if json else f"{printable(str(path))}\t{printable(label)}\t{score:.3f}")
