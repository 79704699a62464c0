"""Show a model's shapes, parameters, MACs, time and memory, layer by layer."""

from dataclasses import replace
from functools import partial
from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_flag
from capsnets.cli.output import print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="A name from `capsnets models`, or your own package.module:builder.")
    parser.add_argument("--model", help="The same, as the other commands take it.")
    add_flag(parser, "num_classes", type=int, help="By default as in the paper, like the image size.")
    add_flag(parser, "in_channels", type=int, default=3)
    add_flag(parser, "image_size", type=int | tuple[int, int], help="A side, or [height, width].")
    add_flag(parser, "batch_size", type=int, default=8, help="The batch that is timed.")
    parser.add_argument("--options", type=dict[str, Any], default={}, help="The model's options, such as {depth: 20}.")


def run(name: str | None, model: str | None, options: dict[str, Any], **sizes: Any) -> None:
    from capsnets.models import resolve_model

    named = [text for text in (name, model) if text]
    if len(named) != 1:
        raise ValueError("Name one model, such as pt_small or package.module:builder.")
    info = resolve_model(named[0])
    resolved = info.resolve_options(options)
    if resolved:  # bound to the builder, since their names may be those of `summary`'s own arguments
        info = replace(info, build=partial(info.build, **resolved))
    summary = capsnets.summary(info, **sizes)
    rows = [
        (
            layer.name,
            layer.kind,
            "x".join(map(str, layer.output_shape)),
            f"{layer.parameters:,}",
            f"{layer.macs:,}",
            f"{layer.forward_ms:.2f}",
            f"{layer.saved_bytes / 1e6:.2f}",
        )
        for layer in (*summary.layers, summary.total)
    ]
    print_table(("layer", "type", "output", "parameters", "MACs per image", "forward ms", "MB for backward"), rows, 3)
    print(f"\nMACs as the paper counts them, with norms and biases: {summary.total.paper_macs:,}")
