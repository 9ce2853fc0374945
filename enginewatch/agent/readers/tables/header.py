"""Finds a table's header row below any title rows, and maps its columns to message fields."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import time
from itertools import accumulate, dropwhile, islice, zip_longest

from enginewatch.agent.readers.mapping import TableMapping, format_mapping_hint
from enginewatch.agent.readers.tables.cells import is_number_field, parse_text
from enginewatch.agent.readers.tables.column_names import (
    ENGINE_FIELDS,
    ENGINE_SWITCH_BY_AIRCRAFT_FIELD,
    ENGINE_VALUE_FIELDS,
    FIELD_IN_ABSOLUTE_UNITS,
    MESSAGE_FIELDS,
    NAME_TABLE,
    Column,
    find_field_for_unit,
    is_known_unit,
    normalize_name,
    parse_engine_label,
)
from enginewatch.agent.readers.tables.long_tables import pivot_rows
from enginewatch.agent.readers.tables.sheets import BlockParser, Cell, Row, Sheet
from enginewatch.errors import UserError
from enginewatch.processors.schema.units import normalize_unit_name

MAX_HEADER_ROW_COUNT = 100
MAX_ANNOTATION_ROW_COUNT = 3
CLOCK_PART_FIELDS, DATE_PART_FIELDS = {"hour", "minute", "second"}, {"year", "month", "day"}
# Any unit is accepted for these, because they are ratios, counts or on each engine type's own scale.
UNITLESS_FIELDS = {"mach", "epr", "vibration", "core_vibration", "cycles"}
DATA_TYPE = re.compile(r"number|numeric|float\d*|double|real|int\d*|integer", re.IGNORECASE)
UNIT_COLUMN_NAME = re.compile(r"(.+?)[\W_]*(?:units?|uom)", re.IGNORECASE)
TITLE_ENTRY = re.compile(r'\s*([^:=]{1,40})[:=]\s*"?([^"]*)"?\s*')
REGISTRATION = re.compile(r"(?=.*[A-Z])[A-Z0-9]{1,3}-?[A-Z0-9]{2,6}")
# Torque or NP is not in per cent if more than this fraction of its positive values is over `MAX_PERCENTAGE`.
MAX_PERCENTAGE, MAX_EXCESS_FRACTION = 200, 0.25
INTEGER_PART = re.compile(r"[1-9][0-9]{0,4}(?![0-9])")
DURATION_NAMES = ("hours", "hrs")
UTC_NAME = re.compile(r"(?:utc|gmt|zulu)(?!\s*[-+−]\s*[0-9])", re.IGNORECASE)

Columns = dict[int, Column]  # keyed by column index


@dataclass(slots=True)
class Table:
    """A sheet with its parsed header."""

    sheet: Sheet
    names: list[str]
    columns: Columns
    header_row: int
    last_header_row: int
    aircraft: str | None = None  # the registration in a title row
    is_pivoted: bool = False  # the file has a row for each parameter, and `sheet` a column
    # The reason why each recognised column is not in `columns`, by index; "" if it needs no mention.
    omissions: dict[int, str] = field(default_factory=dict)

    def iter_rows(self, parse_block: BlockParser | None = None) -> Iterator[Row]:
        """Yield the numbered rows below the header, and as one item each block that `parse_block` accepts."""
        iter_blocks = self.sheet.iter_rows_and_blocks
        rows = iter_blocks(parse_block) if parse_block and iter_blocks else self.sheet.iter_rows()
        return dropwhile(lambda row: row[0] <= self.last_header_row, rows)

    def iter_column(self, index: int) -> Iterator[Cell]:
        """Yield the cells below the header in the column at `index`."""
        return (row[index] for _, row in self.iter_rows() if index < len(row))

    def omit_columns(self, indexes: Sequence[int], reason: str) -> None:
        """Remove the columns at `indexes` from `columns`, for `reason`."""
        for index in indexes:
            self.columns.pop(index, None)
            self.omissions[index] = reason

    def find_indexes(self, *fields: str) -> list[int]:
        """Return the indexes of the columns that have one of `fields`."""
        return [index for index, column in self.columns.items() if column.field in fields]


def read_top_rows(sheet: Sheet) -> list[tuple[int, list[str]]]:
    """Return the number and the cell texts of the rows of `sheet` that may be its header."""
    return [
        (row_number, ["" if cell is None else str(cell).strip() for cell in cells])
        for row_number, cells in islice(sheet.iter_rows(), MAX_HEADER_ROW_COUNT)
    ]


def find_table(sheet: Sheet, mapping: TableMapping) -> Table | None:
    """Return the table in `sheet`, with the column names of `mapping` applied, or None.

    The header is the first row that has a time, and either an engine value or a parameter and its value.
    """
    top_rows = read_top_rows(sheet)
    for index, (row_number, names) in enumerate(top_rows):
        previous_row = top_rows[index - 1][1] if index else []
        columns = parse_column_names(names, mapping)
        # In a two-row header with engine labels on top, the other column names may be in either row.
        if any(parse_engine_label(label) for label in previous_row if not label.isdigit()):
            names = [name or label for name, label in zip_longest(names, previous_row, fillvalue="")]
            columns = _assign_positions(parse_column_names(names, mapping), previous_row)
        if has_time(columns) and has_readings(columns):
            is_long = not _list_fields(columns) & (ENGINE_VALUE_FIELDS - {"cycles", "hours", "health_label"})
            is_long &= _list_fields(columns) >= {"parameter", "value"}
            table = Table(sheet, names, columns, row_number, row_number)
            table.aircraft = _find_registration([cells for _, cells in top_rows[:index]], mapping)
            _apply_unit_row(table, previous_row)
            _read_annotation_rows(table, top_rows[index + 1 :][:MAX_ANNOTATION_ROW_COUNT], mapping)
            if is_long:
                _pivot_table(table, mapping)
            _select_columns(table, mapping)
            return table
    return None


def _list_fields(columns: Columns) -> set[str]:
    return {column.field for column in columns.values()}


def has_time(columns: Columns) -> bool:
    """Return whether `columns` give the time of a row."""
    fields = _list_fields(columns)
    return bool(fields & {"time", "date"}) or fields >= {"hour", "minute"}


def has_readings(columns: Columns) -> bool:
    """Return whether `columns` have an engine reading, or a parameter's name and its value."""
    fields = _list_fields(columns)
    return bool(fields & ENGINE_VALUE_FIELDS) or fields >= {"parameter", "value"}


def parse_column_names(names: list[str], mapping: TableMapping) -> Columns:
    """Return the columns that `mapping` or the built-in names recognise among `names`."""
    # pandas writes a duplicate "EGT" as "EGT.1", where the 1 is not an engine position.
    stems, name_set = [name.rpartition(".")[0] for name in names], set(names)
    columns = (
        name and mapping.parse_column(name, stem if stem in name_set else None)
        for name, stem in zip(names, stems, strict=True)
    )
    known = {index: column for index, column in enumerate(columns) if column}
    if _list_fields(known) & {"hour", "minute"} == {"minute"}:  # beside minutes, "Hours" is part of the clock
        known |= {i: Column("hour", rank=1) for i in known if names[i].strip().casefold() == "hours"}
    quantities = [index for index, column in known.items() if column.field == "oil_quantity_qt"]
    # Without a second column for the right engine, the L of "Oil quantity (L)" is litres.
    if len(quantities) == 1:
        (index,) = quantities
        if not known[index].unit and normalize_name(names[index]).endswith(" l"):
            known[index] = known[index]._replace(position=None, unit="l")
    return known


def _assign_positions(columns: Columns, previous_row: list[str]) -> Columns:
    """Apply each label in `previous_row`, such as "Engine 1", to the `columns` up to the next label."""
    _, *labels = accumulate(previous_row, lambda previous, label: label or previous, initial="")
    field_counts = Counter(column.field for column in columns.values())
    columns = {
        index: column._replace(field=ENGINE_SWITCH_BY_AIRCRAFT_FIELD.get(column.field, column.field))
        if field_counts[column.field] > 1
        else column
        for index, column in columns.items()
    }
    return {
        index: column._replace(
            position=column.position or parse_engine_label(labels[min(index, len(labels) - 1)])
        )
        if column.field in ENGINE_FIELDS
        else column
        for index, column in columns.items()
    }


def _find_registration(title_rows: list[list[str]], mapping: TableMapping) -> str | None:
    """Return the registration in an entry such as "Registration: X-ABCD", in one cell or in two."""
    for cells in title_rows:
        for cell, next_cell in zip_longest(cells, cells[1:], fillvalue=""):
            entry = TITLE_ENTRY.fullmatch(cell)
            if entry is None or (column := mapping.parse_column(entry[1])) is None:
                continue
            value = (entry[2].strip() or next_cell).upper()
            # After a fallback name such as "Aircraft", a title may give the model.
            if column.field == "aircraft" and column.rank <= 0 and REGISTRATION.fullmatch(value):
                return value
    return None


def _read_annotation_rows(table: Table, rows: list[tuple[int, list[str]]], mapping: TableMapping) -> None:
    """Extend the header of `table` by the leading `rows` that have units, data types or short names."""
    for row_number, cells in rows:
        if not any(cells):
            continue
        values = [
            cells[index]
            for index, column in table.columns.items()
            if is_number_field(column.field) and index < len(cells) and cells[index]
        ]
        is_type_row = sum(bool(DATA_TYPE.fullmatch(value)) for value in values) > len(values) / 2
        columns = parse_column_names(cells, mapping)
        if not (
            is_type_row or (has_time(columns) and has_readings(columns)) or _apply_unit_row(table, cells)
        ):
            return
        table.last_header_row = row_number


def _apply_unit_row(table: Table, cells: list[str]) -> bool:
    """Apply `cells` as the units of `table`, and return True, if they are a row of units."""
    units = {
        index: cells[index] for index in table.columns if index < len(cells) and parse_text(cells[index])
    }
    if any(re.match(r"[-+(.]?[0-9]", unit) for unit in units.values()) or not any(
        is_known_unit(table.columns[index].field, unit) or unit[0] + unit[-1] in ("()", "[]")
        for index, unit in units.items()
    ):
        return False
    for index, unit in units.items():
        _apply_unit(table, index, unit)
    return True


def _apply_unit(table: Table, index: int, unit: str) -> None:
    column = table.columns[index]
    if column.field in ("time", "date"):  # the name and the unit may each give a zone or a notation
        table.columns[index] = column._replace(unit=f"{column.unit or ''} {unit}".strip() or None)
        return
    if field := find_field_for_unit(column.field, unit):
        table.columns[index] = column._replace(field=field, unit=unit)
        return
    needs_unit = is_number_field(column.field) and column.field not in UNITLESS_FIELDS
    if needs_unit and not column.unit and normalize_unit_name(unit):
        table.omit_columns([index], f"unknown unit {unit[:20]}")


def _pivot_table(table: Table, mapping: TableMapping) -> None:
    """Convert `table`, which has a row for each parameter, to one with a column for each parameter."""
    parameter_index, *_ = sorted(table.find_indexes("parameter"), key=lambda index: table.columns[index].rank)
    value_indexes = sorted(table.find_indexes("value"), key=lambda index: table.columns[index].rank)
    unit_indexes = table.find_indexes("unit")[:1]
    table.omit_columns([parameter_index, *value_indexes, *unit_indexes], "")
    first_index, table.is_pivoted = len(table.names), True

    def parse_parameter(name: str) -> Column | None:
        column = mapping.parse_column(name)
        return None if column is None or column.field in NAME_TABLE.structure else column

    table.sheet, parameters = pivot_rows(
        table.sheet._replace(iter_rows=replace(table).iter_rows),
        table.names,
        list(table.columns),
        [parameter_index, *unit_indexes],
        value_indexes,
        lambda name: parse_parameter(name) is not None,
    )
    table.names = [*table.names, *(name for name, _ in parameters)]
    for index, (name, unit) in enumerate(parameters, first_index):
        if column := parse_parameter(name):
            table.columns[index] = column
            _apply_unit(table, index, unit)
            if index in table.columns and unit:
                table.names[index] += f" ({unit})"


def _select_columns(table: Table, mapping: TableMapping) -> None:
    """Leave one column in `table` for each field and position that can be read."""
    _apply_unit_columns(table, mapping)
    lower_names = [name.lower() for name in table.names]
    for index, column in list(table.columns.items()):
        other_names = NAME_TABLE.excluded_beside.get(lower_names[index], ())
        if column.rank >= 0 and any(name in lower_names for name in other_names):
            table.omit_columns([index], "a corrected value")
    table.omit_columns(
        [index for index in table.find_indexes("piston_reading", "utc_offset") if _is_empty(table, index)],
        "empty",
    )
    if table.find_indexes("piston_reading"):
        table.omit_columns(table.find_indexes("egt_c"), "one cylinder of a piston engine")
        for index in table.find_indexes("fuel_flow_kg_h"):
            if "g" in (unit := normalize_unit_name(table.columns[index].unit or "")) and "kg" not in unit:
                table.columns[index] = table.columns[index]._replace(unit="avgas gph")
    clock_fields = _select_clock_fields(table, mapping)
    for index, column in list(table.columns.items()):
        if column.field not in MESSAGE_FIELDS | clock_fields:
            if is_number_field(column.field):
                table.omit_columns([index], "not monitored")
            else:
                del table.columns[index]
    _resolve_duplicate_columns(table)
    _reinterpret_engine_id(table)
    _infer_absolute_units(table, mapping)


def _infer_absolute_units(table: Table, mapping: TableMapping) -> None:
    """Read torque as ft·lb, and NP as rpm, if they have no unit and are too high for a percentage."""
    for relative_field, absolute_field in FIELD_IN_ABSOLUTE_UNITS.items():
        if mapping.get_unit(relative_field) or table.find_indexes(absolute_field):
            continue
        indexes = [index for index in table.find_indexes(relative_field) if not table.columns[index].unit]
        texts = (parse_text(cell) or "" for index in indexes for cell in table.iter_column(index))
        counts = Counter(int(match[0]) > MAX_PERCENTAGE for match in map(INTEGER_PART.match, texts) if match)
        if counts[True] > MAX_EXCESS_FRACTION * counts.total():
            for index in indexes:
                table.columns[index] = table.columns[index]._replace(field=absolute_field)


def _is_empty(table: Table, index: int) -> bool:
    return not any(map(parse_text, table.iter_column(index)))


def _apply_unit_columns(table: Table, mapping: TableMapping) -> None:
    """Apply each column such as "EGT unit" to the columns that it names."""
    for unit_index, name in enumerate(table.names):
        match = (
            None
            if unit_index in table.columns or mapping.is_ignored(name)
            else UNIT_COLUMN_NAME.fullmatch(name)
        )
        if match and (subject := mapping.parse_column(match[1])) and is_number_field(subject.field):
            units = {text.lower() for text in map(parse_text, table.iter_column(unit_index)) if text}
            if len(units := units - {name.lower()}) > 1:
                raise UserError(
                    f"the column {name} has several units ({', '.join(sorted(units)[:4])}). "
                    "Put the rows of each unit in a file of their own"
                )
            table.omit_columns([unit_index], "")
            for index in table.find_indexes(subject.field):
                if units and subject.position in (None, table.columns[index].position):
                    _apply_unit(table, index, min(units))


def _select_clock_fields(table: Table, mapping: TableMapping) -> set[str]:
    """Return the fields that give the time in `table`, and omit the clock columns that must not be used."""
    fields = _list_fields(table.columns)
    time_indexes = table.find_indexes("time")
    utc_indexes = [
        index
        for index in time_indexes
        if UTC_NAME.search(f"{table.names[index]} {table.columns[index].unit}")
    ]
    if "utc_offset" in fields and utc_indexes:
        # Beside a local time, the date is local too, so it cannot be combined with the UTC time.
        if utc_indexes != time_indexes and "date" in fields:
            table.omit_columns(utc_indexes, "the local time and its offset are used")
        else:
            table.omit_columns(table.find_indexes("utc_offset"), "the time is UTC")
    clock_fields = {"time", "date", "utc_offset"}
    # With a time of day in `start`, the time column counts seconds from it.
    has_origin = bool(time_indexes and mapping.start and mapping.start.time() != time())
    # Beside a date, plain "Hours" and "Minutes" are a duration, such as the flight time.
    is_duration = (
        "date" in fields
        and "second" not in fields
        and any(
            table.columns[index].rank > 0 and table.names[index].lower() in DURATION_NAMES
            for index in table.find_indexes("hour")
        )
    )
    if (
        fields >= {"hour", "minute"}
        and not (has_origin or is_duration)
        and all(_is_counter(table, index) for index in time_indexes)
    ):
        table.omit_columns(time_indexes, "the hours and minutes are used")
        clock_fields |= CLOCK_PART_FIELDS
    return clock_fields | (DATE_PART_FIELDS if "date" not in fields and fields >= DATE_PART_FIELDS else set())


def _is_counter(table: Table, index: int) -> bool:
    """Return whether the time column at `index` is not mapped, has no unit and starts with small integers."""
    texts = islice(filter(None, map(parse_text, table.iter_column(index))), MAX_HEADER_ROW_COUNT)
    column = table.columns[index]
    has_unit = any(is_known_unit("time", word) for word in normalize_name(column.unit or "").split())
    return column.rank >= 0 and not has_unit and all(re.fullmatch(r"-?[0-9]{1,7}", text) for text in texts)


def _resolve_duplicate_columns(table: Table) -> None:
    columns, names = table.columns, table.names
    indexes_by_field = defaultdict[tuple[str, int | None], list[int]](list)
    for index in sorted(columns, key=lambda index: columns[index].rank):
        indexes_by_field[columns[index].field, columns[index].position].append(index)
    for (field_name, _), (first, *others) in indexes_by_field.items():
        if others and columns[others[0]].rank == columns[first].rank:
            hint = format_mapping_hint(f'"{names[others[0]]}" = "" under [columns]')
            raise UserError(
                f"columns {first + 1} ({names[first]}) and {others[0] + 1} ({names[others[0]]}) both "
                f"match {field_name}. Rename one, or to ignore it {hint}"
            )
        table.omit_columns(others, f"{names[first]} is used")


def _reinterpret_engine_id(table: Table) -> None:
    """Read an "engine_id" column as the position if it has only positions, and no other column has them."""
    if not table.find_indexes("position") and not any(column.position for column in table.columns.values()):
        for index in table.find_indexes("serial"):
            texts = filter(None, map(parse_text, table.iter_column(index)))
            if table.columns[index].rank > 0 and all(map(parse_engine_label, texts)):
                table.columns[index] = Column("position")
