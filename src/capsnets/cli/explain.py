"""Draw which pixels speak for a class, and what a model's capsules do."""

from typing import Any

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_device, add_run
from capsnets.utils.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("paths", nargs="*", help="Image files or folders. By default some test images.")
    parser.add_argument("--label", help="The class whose pixels are shown. By default the predicted one.")
    parser.add_argument("--method", default="auto", help="conductance, occlusion, or auto: occlusion for transformers.")
    parser.add_argument("--out", help="A new or empty folder. By default explain, in the run's.")
    parser.add_argument("--data", help="To fit a decoder on, and to count over. By default the run's own.")
    parser.add_argument("--count", type=int, default=4, help="How many test images, without paths.")
    add_device(parser)


def run(run: str, paths: list[str] | None, **arguments: Any) -> None:
    print(f"Open {printable(str(capsnets.explain(run, paths or None, **arguments)))}.")
