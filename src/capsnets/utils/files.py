"""Writing files so that nothing is lost: not to a crash or a full disk, nor by overwriting."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"Could not write {path} ({error.strerror or error}). What it held before is kept.") from error
    finally:
        partial.unlink(missing_ok=True)


def numbered_names(name: str) -> Iterator[str]:
    """`name`, then `name-2`, `name-3` and so on."""
    yield name
    for number in itertools.count(2):
        yield f"{name}-{number}"


def first_free(path: Path) -> Path:
    """The first of `path`'s `numbered_names` that does not exist."""
    candidates = map(path.with_name, numbered_names(path.name))
    return next(candidate for candidate in candidates if not candidate.exists())


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists already. Give a new or empty folder as out.")


def check_format_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(f"{path} has format version {version}, but this capsnets reads up to {newest}. Upgrade it.")
