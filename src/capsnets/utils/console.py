"""Messages on standard error."""

from rich.console import Console


def make_console(enabled: bool) -> Console:
    """For plain text on standard error."""
    return Console(stderr=True, quiet=not enabled, markup=False, highlight=False, emoji=False, soft_wrap=True)
