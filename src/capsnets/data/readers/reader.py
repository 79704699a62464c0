"""What `open_source` asks of a task's reader, and how a reader learns of a new file format."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.named import NamedData
from capsnets.data.readers.format_checks import checked_splits, with_checked_labels
from capsnets.data.records import Records
from capsnets.settings import DataSettings

FormatReader = Callable[[Path, DataSettings], dict[str, Records]]
"""A function from a file or a folder to its splits. It returns no splits for a path in another format."""

_FORMATS: defaultdict[str, dict[str, FormatReader]] = defaultdict(dict)


class Contents(NamedTuple):
    """What a reader found."""

    splits: dict[str, Records]
    notes: list[str]
    """What the user should know about how the files were read, and about those that are not used."""


def register_format[Function: FormatReader](task: str, name: str) -> Callable[[Function], Function]:
    """Return a decorator that adds a `FormatReader`.

    The function is asked about every file or folder that is given as data, before that is searched for image files.
    It returns `Records` under any of the keys "train", "validation" and "test", or `{}` for a path in another format.

    Args:
        task: the task whose data it reads, such as "classification".
        name: the format's name, for messages.
    """

    def add(read: Function) -> Function:
        if name in _FORMATS[task]:
            raise ValueError(f"A {task} format named {name!r} is registered already. Give this one another name.")
        _FORMATS[task][name] = read
        return read

    return add


class Reader(ABC):
    """Reads the data of one task, from files or from Python objects."""

    task: ClassVar[str]
    """The name under which its formats are registered."""
    targets: ClassVar[str]
    """What its images come with, such as "masks"."""

    def read_path(self, path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
        """Read `path` with the one registered format that recognizes it, or else with `read_files`."""
        by_format = {name: read(path, settings) for name, read in _FORMATS[self.task].items()}
        matches = [name for name, splits in by_format.items() if splits]
        if not matches:
            return self.read_files(path, settings, bad)
        if len(matches) > 1:
            raise ValueError(f"{path} holds both {' and '.join(matches)} files. Give the folder of one data set.")
        origin = f"The format {matches[0]!r}, reading {path},"
        return Contents(self.from_format(checked_splits(by_format[matches[0]], origin), origin), [])

    def from_format(self, splits: dict[str, Records], origin: str) -> dict[str, Records]:
        """Check and convert the labels that a registered format has read. `origin` starts any error."""
        return with_checked_labels(splits, origin)

    @abstractmethod
    def read_files(self, path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
        """Read image files and their targets. `bad` is told of each file that cannot be used."""

    @abstractmethod
    def read_objects(self, data: Any, settings: DataSettings) -> Contents:
        """Read a pair `(images, targets)` or a Dataset, or a dict of those by split."""

    def find_named(self, name: str) -> NamedData:
        """Return the public data set called `name`, which is not an existing path."""
        raise FileNotFoundError(
            f"The data for {self.task} must be an existing folder of images and {self.targets}, not {name!r}."
        )

    def recognize(self, splits: dict[str, Records]) -> NamedData | None:
        """Return the public data set that these splits are a copy of, if any."""
        return None

    def apply_settings(self, contents: Contents, settings: DataSettings) -> Contents:
        """Adjust what was read, from files or from objects, to the settings. This is the last step."""
        return contents
