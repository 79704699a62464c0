"""Writing a file so that a crash or a full disk leaves the old one."""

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
