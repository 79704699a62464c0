"""Measure a trained model, overall and per class."""

from json import dumps

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run folder or a weights file.")
    parser.add_argument("--data", help="A data set's name or path. By default the run's own.")
    parser.add_argument("--split", help="train, validation or test. By default test, or all of data that has one.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
    parser.add_argument("--label-column", "--label_column", help="Of a CSV file. By default as in training.")
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON.")


def run(run: str, data: str | None, split: str | None, device: str, label_column: str | None, json: bool) -> None:
    metrics = capsnets.evaluate(run, data, split, device, label_column)
    if json:
        print(dumps(metrics))
        return
    print(
        f"Accuracy {metrics['accuracy']:.2%}, balanced {metrics['balanced_accuracy']:.2%}, "
        f"loss {metrics['loss']:.4f}, on {metrics['count']:,} images.\n"
    )
    rows = [
        (name, _percent(entry["precision"]), _percent(entry["recall"]), f"{entry['count']:,}")
        for name, entry in metrics["per_class"].items()
    ]
    print_table(("class", "precision", "recall", "images"), rows)


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"
