"""Show a model's shapes, parameters, MACs, time and memory, layer by layer."""

from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.output import print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="A name from `capsnets models`.")
    parser.add_argument(
        "--num-classes", "--num_classes", type=int, help="By default as in the paper, like the image size."
    )
    parser.add_argument("--in-channels", "--in_channels", type=int, default=3)
    parser.add_argument("--image-size", "--image_size", type=int | tuple[int, int], help="A side, or [height, width].")
    parser.add_argument("--batch-size", "--batch_size", type=int, default=8, help="The batch that is timed.")
    parser.add_argument("--options", type=dict[str, Any], default={}, help="The model's options, such as {depth: 20}.")


def run(name: str, options: dict[str, Any], **sizes: Any) -> None:
    from capsnets.models.registry import resolve_options

    summary = capsnets.summary(name, **sizes, **resolve_options(name, options))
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
