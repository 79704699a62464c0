"""Text files beside a data set."""

from pathlib import Path

CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


def read_text(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise ValueError(f'{path} is not UTF-8 text. Save it as UTF-8, which spreadsheets call "CSV UTF-8".')
    return text


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name per line, for the labels 0, 1, 2 and so on. Empty lines do not count."""
    return tuple(line.strip() for line in read_text(path).splitlines() if line.strip())


def find_class_names(folder: Path, files: list[str]) -> tuple[str, ...] | None:
    """Those of the lists among `files`, which must agree."""
    lists = [
        name for name in files if Path(name).name.lower() in CLASS_LISTS or name.lower().endswith((".names", ".labels"))
    ]
    found = {read_class_names(folder / name): name for name in lists}
    if len(found) > 1:
        raise ValueError(f"{' and '.join(found.values())} in {folder} list different classes. Keep one.")
    for names, name in found.items():
        if len(set(names)) < len(names):
            raise ValueError(f"{folder / name} lists a class twice. Give each a name of its own.")
    return next(iter(found), None)
