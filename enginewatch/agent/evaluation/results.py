"""Output of an evaluation's tables and plots as CSV and PNG files, an HTML page and terminal text."""

import base64
import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from rich import box, table
from rich.console import Console

from enginewatch.agent.presentation.formatting import escape_formula
from enginewatch.agent.presentation.pages import write_page
from enginewatch.agent.presentation.terminal import build_plain_text
from enginewatch.errors import UserError

Cell = str | float | None
MAX_PAGE_ROW_COUNT = 30


@dataclass(frozen=True, slots=True)
class Column:
    """A table column."""

    key: str  # the CSV header
    label: str
    format: str = ""  # a format specification, or "" for a text column

    def format_cell(self, cell: Cell) -> str:
        """Return `cell` in this column's format, or an empty string for None and NaN."""
        return "" if _is_blank(cell) else format(cell, self.format)


@dataclass(frozen=True, slots=True)
class Table:
    """A table, written to `name`.csv."""

    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True, slots=True)
class Plot:
    """A plot, written to `name`.png."""

    name: str
    title: str
    figure: Figure
    note: str = ""


def write_results(
    output_directory: Path,
    title: str,
    notes: Sequence[str],
    sections: Sequence[Table | Plot],
    input_paths: Sequence[Path],
) -> None:
    """Write `sections` to `output_directory`, and print `title`, `notes` and the first section.

    Raise `UserError` if a table would overwrite one of `input_paths`.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    for table_path in (output_directory / f"{section.name}.csv" for section in sections):
        if table_path.exists() and any(path.exists() and path.samefile(table_path) for path in input_paths):
            raise UserError(f"{table_path} is an input, and would be overwritten: choose another --out")
    images = {}
    for section in sections:
        if isinstance(section, Table):
            _write_csv(output_directory / f"{section.name}.csv", section)
        else:
            section.figure.savefig(path := output_directory / f"{section.name}.png", dpi=100)
            images[section.name] = base64.b64encode(path.read_bytes()).decode()
    page_path = output_directory / "evaluation.html"
    write_page(
        page_path,
        "evaluation.html",
        heading=title,
        notes=notes,
        sections=sections,
        images=images,
        max_row_count=MAX_PAGE_ROW_COUNT,
    )

    console = Console()
    console.print(build_plain_text(console, title, "bold"))
    for note in notes:
        console.print(build_plain_text(console, note))
    if isinstance(sections[0], Table):
        console.print(_build_terminal_table(console, sections[0]))
    console.print(build_plain_text(console, f"Tables and plots: {page_path}"), soft_wrap=True)


def _is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _format_csv_cell(cell: Cell) -> str:
    if _is_blank(cell):
        return ""
    if isinstance(cell, str):
        return escape_formula(cell)
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def _write_csv(path: Path, section: Table) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(column.key for column in section.columns)
        writer.writerows(map(_format_csv_cell, row) for row in section.rows)


def _build_terminal_table(console: Console, section: Table) -> table.Table:
    rich_table = table.Table(box=box.SIMPLE_HEAD, padding=0)
    for index, column in enumerate(section.columns):
        # Rich would shrink all columns alike, and truncate words and numbers.
        words = [*column.label.split(), *(column.format_cell(row[index]) for row in section.rows)]
        rich_table.add_column(
            build_plain_text(console, column.label),
            justify="right" if column.format else "left",
            width=max(map(len, words)) if column.format else None,
        )
    for row in section.rows:
        rich_table.add_row(
            *(
                build_plain_text(console, column.format_cell(cell))
                for column, cell in zip(section.columns, row, strict=True)
            )
        )
    return rich_table
