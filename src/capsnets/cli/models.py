"""List the models and their options."""

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--task", help="List one task's models, such as classification.")


def run(task: str | None) -> None:
    import torch

    rows = []
    for name in capsnets.list_models(task):
        info = capsnets.models.model_info(name)
        with torch.device("meta"):
            parameters = sum(parameter.numel() for parameter in capsnets.create_model(name).parameters())
        rows.append((name, info.task, info.description, ", ".join(info.default_options), f"{parameters:,}"))
    print_table(("model", "task", "description", "options", "parameters"), rows, text_columns=4)
