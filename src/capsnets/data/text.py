"""Text files beside a data set."""

from pathlib import Path


def read_text(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise ValueError(f'{path} is not UTF-8 text. Save it as UTF-8, which spreadsheets call "CSV UTF-8".')
    return text


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name per line, for the labels 0, 1, 2 and so on. Empty lines do not count."""
    return tuple(line.strip() for line in read_text(path).splitlines() if line.strip())
