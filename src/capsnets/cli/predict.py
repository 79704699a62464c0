"""Classify, segment or find objects in image files, or in all those under folders."""

import sys
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_device, add_flag, add_run
from capsnets.utils.files import first_free
from capsnets.utils.text import csv_line, printable

_FEW_IMAGES = 4  # take less time without the kernels than those take to load


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("paths", nargs="+", help="Image files or folders.")
    add_device(parser)
    parser.add_argument("--json", action="store_true", help="Print a line of JSON for each image.")
    parser.add_argument("--csv", action="store_true", help="Print a table.")
    parser.add_argument(
        "--out",
        help="A new or empty folder for masks and overlays. By default a new one, predictions; "
        "but a detector with --json or --csv draws only if this is given.",
    )
    add_flag(parser, "min_score", type=float, help="Of a detector's boxes. By default its own threshold.")
    add_flag(parser, "nms_iou", type=float, help="The most IoU that two boxes of a class may have. Unless set, 0.6.")
    parser.add_argument("--tile", type=int, help="Segment or detect in tiles of this many pixels a side.")
    parser.add_argument(
        "--embeddings", action="store_true", help="With --json or --csv, a classifier's embeddings too."
    )
    add_flag(parser, "probability_maps", action="store_true", help="Write a segmenter's probabilities too.")


def run(
    run: str, paths: list[str], model: str | None, device: str, json: bool, csv: bool, out: str | None, **options: Any
) -> None:
    if json and csv:
        raise ValueError("Ask for --json or for --csv, not both.")
    if options["embeddings"] and not (json or csv):
        raise ValueError("--embeddings needs --json or --csv.")
    predictor = capsnets.load(run, device, model=model)
    task = predictor.task
    if out is None and "out" in task.predict_options and (task.results_need_files or not (json or csv)):
        out = str(first_free(Path("predictions")))
    errors: list[str] = []

    def report(error: Exception) -> None:
        errors.append(str(error))
        print(f"capsnets: {printable(errors[-1])}", file=sys.stderr)

    are_few = len(paths) <= _FEW_IMAGES and all(Path(path).expanduser().is_file() for path in paths)
    with capsnets.ops.use_kernels(bool(options["tile"]) or predictor.preprocessing.tiled or not are_few):
        for index, result in enumerate(predictor.stream(paths, out=out, on_error=report, **options)):
            if json:
                print(dumps(task.to_json(result)))
            elif csv:
                _print_csv(result.path, *task.to_table(result), with_header=index == 0)
            else:
                print("\t".join(map(printable, (result.path, *task.to_text(result)))))
    if errors:
        raise ValueError(f"{len(errors):,} of the images could not be read.")


def _print_csv(path: str, header: Sequence[str], rows: list[tuple[Any, ...]], with_header: bool) -> None:
    from capsnets.tasks.predictions import EMBEDDING_PREFIX, PROBABILITY_PREFIX

    if with_header:
        print(csv_line(["path", *header]), end="")
    are_exact = [title.startswith((PROBABILITY_PREFIX, EMBEDDING_PREFIX)) for title in header]
    for row in rows:
        cells = (
            round(cell, 4) if isinstance(cell, float) and not is_exact else cell
            for cell, is_exact in zip(row, are_exact, strict=True)
        )
        print(csv_line([path, *cells]), end="")
