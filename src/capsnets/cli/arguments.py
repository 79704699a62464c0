"""The arguments that several commands take."""

from typing import Any

from jsonargparse import ArgumentParser

_IMPORT_PATH = "as package.module:builder or file.py:builder"


def add_flag(parser: Any, name: str, **options: Any) -> None:
    """Add the flag for a Python argument's `name` to a parser or a group. It is spelt with hyphens or underscores."""
    spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
    parser.add_argument(*spellings, dest=name, **options)


def add_run(parser: ArgumentParser) -> None:
    """A trained model, and the builder that it needs if it is the user's own."""
    parser.add_argument("run", help="A run folder, a weights file, or a shipped model such as pt_small-fashion-mnist.")
    parser.add_argument("--model", help=f"If the network is your own, its builder, {_IMPORT_PATH}.")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:1.")
