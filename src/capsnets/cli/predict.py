"""Classify, segment or find objects in image files, or in all those under folders."""

import itertools
import sys
from collections.abc import Iterable
from json import dumps
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.utils.files import first_free
from capsnets.utils.text import csv_line, printable

_FEW_IMAGES = 4  # take less time without the kernels than those take to load
_COLUMNS = {
    "classification": ("label", "score"),
    "segmentation": ("label", "area"),
    "detection": ("label", "score", "left", "top", "right", "bottom"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run folder, a weights file, or a shipped model such as pt_small-fashion-mnist.")
    parser.add_argument("paths", nargs="+", help="Image files or folders.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
    parser.add_argument("--json", action="store_true", help="Print a line of JSON for each image.")
    parser.add_argument("--csv", action="store_true", help="Print a table.")
    parser.add_argument(
        "--out",
        help="A new or empty folder for masks and overlays. By default a new one, predictions; "
        "but a detector with --json or --csv draws only if this is given.",
    )
    parser.add_argument("--min-score", "--min_score", type=float, help="Of a detector's boxes. Unless set, 0.25.")
    parser.add_argument("--tile", type=int, help="Segment in tiles of this many pixels, not each image as a whole.")


def run(run: str, paths: list[str], device: str, json: bool, csv: bool, out: str | None, **options: Any) -> None:
    if json and csv:
        raise ValueError("Ask for --json or for --csv, not both.")
    predictor = capsnets.load(run, device)
    task = predictor.task.name
    if out is None and (task == "segmentation" or (task == "detection" and not json and not csv)):
        out = str(first_free(Path("predictions")))
    errors: list[str] = []

    def report(error: Exception) -> None:
        errors.append(str(error))
        print(f"capsnets: {printable(errors[-1])}", file=sys.stderr)

    are_few = len(paths) <= _FEW_IMAGES and all(Path(path).expanduser().is_file() for path in paths)
    with capsnets.ops.use_kernels(bool(options["tile"]) or not are_few):
        _print(predictor.stream(paths, out=out, on_error=report, **options), task, json, csv)
    if errors:
        raise ValueError(f"{len(errors):,} of the images could not be read.")


def _print(results: Iterable[Any], task: str, json: bool, csv: bool) -> None:
    for index, result in enumerate(results):
        if json:
            print(dumps(_as_json(result)))
        elif csv:
            rows = [
                (result.path, label, *(round(number, 4) for number in numbers)) for label, *numbers in _rows(result)
            ]
            print("".join(map(csv_line, [("path", *_COLUMNS[task])] * (index == 0) + rows)), end="")
        else:
            print("\t".join(map(printable, (result.path, *_as_text(result, task)))))


def _rows(result: Any) -> list[tuple[Any, ...]]:
    if hasattr(result, "boxes"):
        return [(label, score, *box) for label, score, box in result.boxes]
    return list(result.areas.items()) if hasattr(result, "areas") else [(result.label, result.score)]


def _as_json(result: Any) -> dict[str, Any]:
    fields = {name: value for name, value in result._asdict().items() if name not in ("mask", "files")}
    if "boxes" in fields:
        fields["boxes"] = [box._asdict() for box in result.boxes]
    return fields | (getattr(result, "files", None) or {})


def _as_text(result: Any, task: str) -> list[str]:
    if task == "classification":
        return [result.label, f"{result.score:.3f}"]
    if task == "segmentation":
        found = [f"{label} {area:.1%}" for label, area in result.areas.items()]
    else:
        labels = sorted(box.label for box in result.boxes)
        found = [f"{len(list(own))} {label}" for label, own in itertools.groupby(labels)]
    return [", ".join(found) or "nothing", *result.files.values()]
