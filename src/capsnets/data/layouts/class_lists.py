"""Finding the text file that names a data set's classes."""

from pathlib import Path

from capsnets.data.files.text import read_class_names

CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


def find_class_names(folder: Path, files: list[str]) -> tuple[str, ...] | None:
    """Return the names in the lists of classes among `files`, if there are any. The lists must agree."""
    lists = [
        name for name in files if Path(name).name.lower() in CLASS_LISTS or name.lower().endswith((".names", ".labels"))
    ]
    file_of_names = {read_class_names(folder / name): name for name in lists}
    if len(file_of_names) > 1:
        raise ValueError(f"{' and '.join(file_of_names.values())} in {folder} list different classes. Keep one.")
    for names, name in file_of_names.items():
        if len(set(names)) < len(names):
            raise ValueError(f"{folder / name} lists a class twice. Give each a name of its own.")
    return next(iter(file_of_names), None)
