"""Files that cannot be used, which either stop the work or are listed and left out."""

from collections.abc import Iterator
from contextlib import contextmanager


class BrokenImageError(ValueError):
    """An image that cannot be decoded, or that does not suit the others."""


class BadFiles:
    """Decides what happens to a file that cannot be used: it is an error or, with `skip`, it is recorded."""

    def __init__(self, skip: bool = False) -> None:
        self.skip = skip
        self.skipped: dict[str, str] = {}
        """Each file that was left out, with the reason."""

    def report(self, error: ValueError | OSError, *files: str) -> None:
        """Raise `error`, or record it as the reason for leaving out `files` if bad files are skipped."""
        if not self.skip:
            kind = next(kind for kind in (FileNotFoundError, OSError, ValueError) if isinstance(error, kind))
            raise kind(f"{error} To go on without such files, give --skip-bad.") from error
        self.skipped |= dict.fromkeys(files, str(error))

    @contextmanager
    def guard(self, file: str) -> Iterator[None]:
        """`report` what the block raises about `file`."""
        try:
            yield
        except (ValueError, OSError) as error:
            self.report(error, file)
