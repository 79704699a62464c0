"""From a study's rows to its tables, and those as CSV, Markdown and a page."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capsnets.studies.cells import Row, split_model
from capsnets.utils.files import write_atomically
from capsnets.utils.html import render
from capsnets.utils.text import csv_line, printable

_MARKUP = re.compile(r"[\\`*|<>\[\]&~]|(?<!\w)_|_(?!\w)")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    heat: list[list[float]] | None = None
    """For a heat map, the fraction in each cell after the text columns."""


def grouped(rows: Sequence[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    """In the order in which the groups first appear."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def mean_and_deviation(rows: Sequence[Row], column: str) -> str:
    """The mean of a fraction in percent and, with several seeds, its sample standard deviation."""
    values = [100 * row[column] for row in rows if column in row]
    failures = [
        f"{count} {name}" for name, count in Counter(row["failure"] for row in rows if "failure" in row).items()
    ]
    deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return ", ".join([f"{statistics.mean(values):.2f}{deviation}", *failures] if values else failures)


def column_mean(rows: Sequence[Row], column: str) -> float:
    """Over the rows that have it."""
    return statistics.mean([row[column] for row in rows if column in row] or [0])


def model_title(model: str, rows: Sequence[Row]) -> str:
    """With the options in which its recipe or the user made it differ from the paper's network."""
    options = next((row["options"] for row in rows if row.get("options")), "")
    return f"{split_model(model)[0]} {options}" if options else model


def write_tables(folder: Path, description: str, protocol: str, rows: list[Row], tables: list[Table]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    write_atomically(folder / "results.csv", "".join(map(csv_line, lines)).encode("utf-8-sig", "backslashreplace"))
    write_atomically(folder / "results.md", "\n".join(map(_markdown, tables)).encode())
    page = render("study.html", ["capsnets.studies"], description=description, protocol=protocol, tables=tables)
    write_atomically(folder / "results.html", page.encode())


def _markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_escaped, cells)) + " |\n"

    rule = "|" + "---|" * table.text_columns + "--:|" * (len(table.header) - table.text_columns) + "\n"
    return f"## {_escaped(table.title)}\n\n{line(table.header)}{rule}{''.join(map(line, table.rows))}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
