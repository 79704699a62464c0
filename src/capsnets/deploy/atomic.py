"""Writing files so that nothing is lost: not to a crash or a full disk, nor by overwriting."""

import itertools
import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"Could not write {path} ({error.strerror or error}). What it held before is kept.") from error
    finally:
        partial.unlink(missing_ok=True)


def first_free(path: Path) -> Path:
    """`path`, or else `path-2`, `path-3` and so on."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(own for own in itertools.chain([path], numbered) if not own.exists())


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists already. Give a new or empty folder as out.")
