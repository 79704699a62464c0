"""Classify image files, or all those under folders."""

from json import dumps

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run folder or a weights file.")
    parser.add_argument("paths", nargs="+", help="Image files or folders.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
    parser.add_argument("--json", action="store_true", help="Print JSON Lines with path, label and score.")


def run(run: str, paths: list[str], device: str, json: bool) -> None:
    for prediction in capsnets.load(run, device).stream(paths):
        path, label, score = prediction
        print(dumps(prediction._asdict()) if json else f"{printable(str(path))}\t{printable(label)}\t{score:.3f}")
