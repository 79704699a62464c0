"""Printing tables. Class and file names are shown as text, whatever they contain."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from capsnets.utils.text import percent, printable

if TYPE_CHECKING:
    from capsnets.tasks import Task


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first `text_columns` are set to the left, and the rest to the right."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            cell + gap if index < text_columns else gap + cell
            for index, (cell, gap) in enumerate(zip(line, gaps, strict=True))
        ]
        print("  ".join(cells).rstrip())


def headline(metrics: dict[str, Any], titles: dict[str, str]) -> str:
    """Such as "accuracy 91.20% (95% interval 89.28% to 92.80%), balanced 90.10%". Older runs lack some of them."""
    parts = {key: f"{title} {percent(metrics[key])}" for key, title in titles.items() if metrics.get(key) is not None}
    first = next(iter(titles))
    if bounds := metrics.get("intervals", {}).get(first):
        parts[first] += f" (95% interval {' to '.join(map(percent, bounds))})"
    return ", ".join(parts.values())


def print_metrics(metrics: dict[str, Any], task: "Task") -> None:
    """One split's metrics with their intervals, and the task's remarks on them."""
    intervals = metrics.get("intervals", {})
    rows = [
        (
            title,
            task.format_metric(key, metrics[key]),
            " to ".join(task.format_metric(key, bound) for bound in intervals.get(key, ())),
        )
        for key, title in (task.metrics | task.other_metrics).items()
        if metrics.get(key) is not None
    ]
    print_table(("metric", "value", "95% interval"), rows)
    if intervals and metrics.get("groups", metrics["count"]) < metrics["count"]:
        print(f"The intervals count whole groups, of which there are {metrics['groups']:,}.")
    for remark in task.remarks(metrics):
        print(printable(remark))
