"""Measure a trained model, overall and per class."""

from json import dumps
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import headline, percent, print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run folder or a weights file.")
    parser.add_argument("--data", help="A data set's name or path. By default the run's own.")
    parser.add_argument("--split", help="train, validation or test. By default test, or all of data that has one.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
    parser.add_argument("--label-column", "--label_column", help="Of a table. By default as in training.")
    parser.add_argument("--ignore-label", "--ignore_label", type=int, help="In masks. By default as in training.")
    parser.add_argument("--images", help="With --masks, in place of --data: any folder of images.")
    parser.add_argument("--masks", help="Any folder of those images' masks.")
    parser.add_argument("--group-column", "--group_column", help="Leave out the groups of training images too.")
    parser.add_argument("--skip-bad", "--skip_bad", action="store_true", help="Go on without unreadable files.")
    parser.add_argument(
        "--include-trained", "--include_trained", action="store_true", help="Count images that were trained on too."
    )
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON.")


def run(json: bool, **arguments: Any) -> None:
    from capsnets.tasks import task_with

    metrics = capsnets.evaluate(**arguments)
    if json:
        print(dumps(metrics))
        return
    task = task_with(metrics)
    line = headline(metrics, task.scores).replace("accuracy", "Accuracy")
    print(f"{line}, loss {metrics['loss']:.4f}, on {metrics['count']:,} images.\n")
    rows = [
        (name, *(f"{entry[key]:,}" if key == "count" else percent(entry[key]) for key in task.class_scores))
        for name, entry in metrics["per_class"].items()
    ]
    print_table(("class", *task.class_scores.values()), rows)
