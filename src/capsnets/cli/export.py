"""Export a trained model, and check it against the eager one."""

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli.arguments import add_run
from capsnets.utils.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", required=True, help="A file that ends in .onnx, or in .pt2 for torch.export.")
    parser.add_argument("--overwrite", action="store_true", help="Replace that file if it exists.")


def run(run: str, out: str, overwrite: bool, model: str | None) -> None:
    from capsnets.deploy.weights import tile_size_of_run

    difference = capsnets.export(run, out, overwrite, model=model)
    print(f"Wrote {printable(out)}. Its outputs differ from the eager model's by at most {difference:.1e}.")
    if size := tile_size_of_run(run):
        print(f"It was trained on patches, so give it tiles of {size[0]}x{size[1]}, and do not resize the images.")
