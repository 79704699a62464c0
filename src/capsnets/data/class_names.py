"""Text files that list a data set's classes."""

from pathlib import Path


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name per line, for the labels 0, 1, 2 and so on. Empty lines do not count."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8, with one class name per line.") from error
    return tuple(line.strip() for line in lines if line.strip())
