"""Text files beside a data set."""

from pathlib import Path

# These are the commonest on Windows. With more to choose from, short files are guessed wrongly.
_ENCODINGS = ["utf_16", "cp1252", "cp1251", "cp932", "gb18030"]


def read_text(path: Path) -> str:
    """Read a file as UTF-8, or else in the likeliest of Windows' encodings. Every line ends in `\\n`."""
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        text = str(from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best() or "\0")
    if "\0" in text:
        raise ValueError(f'{path} is not UTF-8 text. Save it as UTF-8, which spreadsheets call "CSV UTF-8".')
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_class_names(path: Path) -> tuple[str, ...]:
    """Read one name per line, for the labels 0, 1, 2 and so on. Empty lines do not count."""
    return tuple(line.strip() for line in read_text(path).splitlines() if line.strip())
