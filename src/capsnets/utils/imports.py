"""Importing an object that the user names. Only what the user typed may come here, and never text from a file."""

import importlib
import sys
from functools import partial, reduce
from pathlib import Path
from typing import Any


def import_object(path: str) -> Any:
    """The object at `package.module:name` or `folder/file.py:name`.

    As with `python -m`, a module in the working directory comes first. Its folder then stays on `sys.path`, since the
    module may import its neighbours later.
    """
    module_name, _, attribute = path.rpartition(":")
    folder = Path.cwd()
    if module_name.endswith(".py"):
        file = Path(module_name).expanduser().resolve()
        if not file.is_file():
            raise FileNotFoundError(f"{file} does not exist, so {path} cannot be imported.")
        folder, module_name = file.parent, file.stem
    if not all(part.isidentifier() for part in f"{module_name}.{attribute}".split(".")):
        raise ValueError(f"Could not read {path!r}. Write it as package.module:name or as file.py:name.")
    package = module_name.partition(".")[0]
    local_file = folder / f"{package}.py"
    if (local_file.is_file() or (folder / package).is_dir()) and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    module = importlib.import_module(module_name)
    imported_file = getattr(module, "__file__", None)
    is_local = imported_file is not None and Path(imported_file).resolve() == local_file.resolve()
    if module_name == package and local_file.is_file() and not is_local:
        raise ValueError(f"Another module named {package} is in use, so {local_file} cannot be imported. Rename it.")
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise ValueError(f"{imported_file or module_name} has no {attribute}.") from None


def name_of_object(value: Any) -> str:
    """What a run stores for a function, a class or a module that it was given, such as "<Net>"."""
    while isinstance(value, partial):
        value = value.func
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"


def is_object_name(name: str) -> bool:
    """Whether `name` is a `name_of_object`, which many different objects share."""
    return name.startswith("<")


def is_user_code(name: str) -> bool:
    """Whether `name` is an import path or a `name_of_object`, and so no name of the library's."""
    return ":" in name or is_object_name(name)
