"""The `capsnets` command. Each subcommand imports torch only when it runs, so that help is instant."""

import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from jsonargparse import ArgumentParser

import capsnets
from capsnets.cli import compare, evaluate, explain, export, models, predict, study, summary, train
from capsnets.utils.text import printable

_COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "compare": compare,
    "predict": predict,
    "export": export,
    "explain": explain,
    "study": study,
    "models": models,
    "summary": summary,
}


class _Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        _fail(f"{' '.join(message.split())} (see --help)", status=2)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _Parser(prog="capsnets", description="Train and use capsule networks.", version=capsnets.__version__)
    subcommands = parser.add_subcommands(dest="command")
    for name, command in _COMMANDS.items():
        subparser = _Parser(description=command.__doc__)
        command.add_arguments(subparser)
        subcommands.add_subcommand(name, subparser, help=command.__doc__)
    parsed = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold letters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _COMMANDS[parsed.command].run(**parsed[parsed.command].as_dict())
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        _fail("Out of memory. Use a smaller --batch-size or --image-size, or a smaller model.")
    except KeyboardInterrupt:
        _fail("Interrupted. Add --resume to go on." if parsed.command == "train" else "Interrupted.", status=130)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"capsnets: {printable(message)}", file=sys.stderr)
    sys.exit(status)
