"""Converts a table with a row for each parameter to one with a column for each parameter."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from enginewatch.agent.readers.tables.cells import parse_text
from enginewatch.agent.readers.tables.sheets import Cell, MalformedRow, Row, Sheet
from enginewatch.errors import UserError

MAX_PARAMETER_COUNT = 10_000

Parameter = tuple[str, str]  # the name and the unit, which may be empty


def pivot_rows(
    sheet: Sheet,
    names: list[str],
    key_indexes: list[int],
    parameter_indexes: list[int],
    value_indexes: list[int],
    is_known: Callable[[str], bool],
) -> tuple[Sheet, list[Parameter]]:
    """Return `sheet` with a further column for each parameter for which `is_known`, and all its parameters.

    The header has `names`. `parameter_indexes` are the columns of a parameter's name and, optionally, unit.
    The value is in the first non-empty column of `value_indexes`. Consecutive rows that are equal at
    `key_indexes` become one row. The known parameters come first in the returned list.
    """
    width = len(names)

    def iter_full_rows() -> Iterator[Row]:
        for number, row in sheet.iter_rows():
            if isinstance(row, MalformedRow):
                yield number, row
            elif sheet.is_delimited and any(map(parse_text, row[width:])):
                reason = f"The row has {len(row)} cells, and the header {width}"
                yield number, MalformedRow(" | ".join(row), reason)
            elif any(row) and list(row) != names:  # concatenated files repeat their header
                yield number, [*row[:width], *[""] * (width - len(row))]

    parameter_by_cells: dict[tuple[Cell, ...], Parameter] = {}
    spellings: dict[str, Parameter] = {}  # the first of those that differ only in case
    for _, row in iter_full_rows():
        if not isinstance(row, MalformedRow):
            if (cells := tuple([str(row[index]) for index in parameter_indexes])) not in parameter_by_cells:
                name, unit, *_ = [parse_text(cell) or "" for cell in (*cells, "")]
                parameter_by_cells[cells] = spellings.setdefault(f"{name} {unit}".casefold(), (name, unit))
            if len(parameter_by_cells) > MAX_PARAMETER_COUNT:
                name = names[parameter_indexes[0]]
                raise UserError(f"the column {name} has over {MAX_PARAMETER_COUNT:,} parameter names")
    parameters = sorted(set(parameter_by_cells.values()), key=lambda item: (not is_known(item[0]), item))
    index_by_parameter = {item: width + index for index, item in enumerate(parameters) if is_known(item[0])}
    index_by_cells = {cells: index_by_parameter.get(item) for cells, item in parameter_by_cells.items()}

    def iter_wide_rows(rows: Callable[[], Iterator[Row]]) -> Iterator[Row]:
        wide_number, wide_row, wide_key = 0, list[Cell](), list[Cell]()
        for number, row in rows():
            if isinstance(row, MalformedRow):
                yield number, row
                continue
            cells = tuple([str(row[index]) for index in parameter_indexes])
            if not parameter_by_cells[cells][0]:
                yield number, MalformedRow(" | ".join(map(str, row)), "The row names no parameter")
            elif column_index := index_by_cells[cells]:
                key = [row[index] for index in key_indexes]
                if not wide_row or key != wide_key or wide_row[column_index] != "":
                    if wide_row:
                        yield wide_number, wide_row
                    wide_number, wide_row, wide_key = number, [*row, *[""] * len(index_by_parameter)], key
                wide_row[column_index] = _select_value(row, value_indexes)
        if wide_row:
            yield wide_number, wide_row

    return Sheet(sheet.name, partial(iter_wide_rows, iter_full_rows)), parameters


def _select_value(row: Sequence[Cell], indexes: list[int]) -> Cell:
    return next((row[index] for index in indexes[:-1] if parse_text(row[index])), row[indexes[-1]])
