"""Measure a trained model, overall and per class."""

from json import dumps
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_device, add_flag, add_run
from capsnets.cli.output import headline, print_metrics, print_table


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--data", help="A data set's name or path. By default the run's own.")
    parser.add_argument("--split", help="train, validation or test. By default test, or data's only split.")
    add_device(parser)
    add_flag(parser, "label_column", help="Of a table. By default as in training.")
    add_flag(parser, "ignore_label", type=int, help="In masks. By default as in training.")
    parser.add_argument("--images", help="With --masks, in place of --data: any folder of images.")
    parser.add_argument("--masks", help="Any folder of those images' masks.")
    add_flag(parser, "group_column", help="Leave out training images' groups; give intervals by group.")
    add_flag(parser, "skip_bad", action="store_true", help="Go on without unreadable files.")
    add_flag(parser, "include_trained", action="store_true", help="Count images that were trained on too.")
    parser.add_argument("--predictions", help="A new CSV file for each image's prediction.")
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON.")


def run(json: bool, **arguments: Any) -> None:
    from capsnets.deploy.weights import task_of_run

    metrics = capsnets.evaluate(**arguments)
    if json:
        print(dumps(metrics))
        return
    task = task_of_run(arguments["run"])
    line = headline(metrics, dict(list(task.metrics.items())[:2]))
    first_word = line.split()[0]
    if first_word.islower():  # but not such as "mIoU"
        line = line[0].upper() + line[1:]
    print(f"{line}, loss {metrics['loss']:.4f}, on {metrics['count']:,} images.")
    print()
    print_metrics(metrics, task)
    if task.class_metrics:
        rows = [
            (
                name,
                *(
                    f"{entry[key]:,}" if key == "count" else task.format_metric(key, entry[key])
                    for key in task.class_metrics
                ),
            )
            for name, entry in metrics["per_class"].items()
        ]
        print()
        print_table(("class", *task.class_metrics.values()), rows)
