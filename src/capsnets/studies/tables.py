"""From a study's rows to its tables, and those as CSV, Markdown, LaTeX and a page."""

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
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*-`"}  # They could join what comes before or after.
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "±": r"$\pm$"}
)


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    heat: list[list[float]] | None = None
    """For a heat map, the fraction in each cell after the text columns."""
    note: str = ""
    """Sentences that stand below it."""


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
    write_atomically(folder / "results.md", "\n".join(map(to_markdown, tables)).encode())
    write_atomically(folder / "results.tex", "\n".join(map(to_latex, tables)).encode())
    page = render("study.html", ["capsnets.studies"], description=description, protocol=protocol, tables=tables)
    write_atomically(folder / "results.html", page.encode())


def to_markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_escaped, cells)) + " |\n"

    rule = "|" + "---|" * table.text_columns + "--:|" * (len(table.header) - table.text_columns) + "\n"
    note = f"\n{_escaped(table.note)}\n" if table.note else ""
    return f"## {_escaped(table.title)}\n\n{line(table.header)}{rule}{''.join(map(line, table.rows))}{note}"


def to_latex(table: Table) -> str:
    """A `table` environment, which needs the package booktabs."""

    def line(cells: list[str]) -> str:
        texts = list(map(_in_latex, cells))
        numbers = [text.replace("{-}", "$-$") for text in texts[table.text_columns :]]
        return " & ".join(texts[: table.text_columns] + numbers) + r" \\"

    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_in_latex(f'{table.title}. {table.note}'.strip())}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(map(_in_latex, table.header)) + r" \\",
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _in_latex(text: str) -> str:
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", printable(text).translate(_LATEX))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
