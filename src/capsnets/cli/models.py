"""List the models and their options."""

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--task", help="List one task's models, such as classification.")
    parser.add_argument("--model", help="List only this one, which may be your own, as package.module:builder.")


def run(task: str | None, model: str | None) -> None:
    import torch

    from capsnets.models import resolve_model
    from capsnets.utils.modules import count_parameters

    rows = []
    for info in map(resolve_model, [model] if model else capsnets.list_models(task)):
        with torch.device("meta" if info.is_builtin else "cpu"):
            parameters = count_parameters(info.create(None, 3, None, {}))
        rows.append(
            (info.name, info.task or "any", info.description, ", ".join(info.default_options), f"{parameters:,}")
        )
    print_table(("model", "task", "description", "options", "parameters"), rows, text_columns=4)
