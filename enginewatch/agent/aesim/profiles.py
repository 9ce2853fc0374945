"""Reads a mission profile: a table of time, air data and one throttle, interpolated linearly to 1 Hz."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from enginewatch.agent.aesim.recordings import MAX_FLIGHT_DURATION_S, SWITCH_SOURCES
from enginewatch.agent.aesim.resampling import VALID_RANGES
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables import cells
from enginewatch.agent.readers.tables.column_names import normalize_name
from enginewatch.agent.readers.tables.header import Table, find_table
from enginewatch.agent.readers.tables.sheets import Cell, MalformedRow, open_csv_sheets
from enginewatch.errors import UserError
from enginewatch.models.aesim.metadata import ThrottleChannel
from enginewatch.models.aesim.record import DEFAULT_SWITCHES, compute_ambient_c
from enginewatch.models.physics.atmosphere import Floats
from enginewatch.processors.flight.run_state import RUNNING_N2_PCT
from enginewatch.processors.schema.channels import parse_switch
from enginewatch.processors.schema.units import IDENTITY, Unit, find_unit

PROFILE_SUFFIXES = (".csv", ".tsv")
PROFILE_RANGES = VALID_RANGES | {"ambient_c": (-100.0, 70.0), "time": (0.0, MAX_FLIGHT_DURATION_S)}
SWITCH_FIELDS = sorted({field for source in SWITCH_SOURCES for field in source[:2] if field})
PROFILE_COLUMN_PATTERN = re.compile(
    r"(?P<running>(?:engine ?|is ?)?running)"
    r"|(?:ambient|oat|sat|(?:outside|static) air)(?: ?temp(?:erature)?)? ?(?P<unit>.*)"
)


def read_profile(path: Path, mapping: TableMapping, throttle_channel: ThrottleChannel) -> Floats | None:
    """Return the mission in `path`, parsed with `mapping`; `throttle_channel` names its throttle column.

    Return None if `path` is a recording: it is not CSV or TSV, or its columns specify engine positions.
    """
    if path.suffix.lower() not in PROFILE_SUFFIXES:
        return None
    try:
        tables = [table for sheet in open_csv_sheets(path, mapping) if (table := find_table(sheet, mapping))]
        if not tables:
            raise UserError(
                f"no header row with a time column and {throttle_channel} was found. A profile requires the "
                f"columns time_s, altitude_ft, mach, ambient_c and {throttle_channel}"
            )
        table = max(tables, key=lambda table: len(table.columns))
        if any(column.position or column.field == "position" for column in table.columns.values()):
            return None
        return _build_mission(table, mapping, throttle_channel)
    except UserError as error:
        raise UserError(replace_unprintable(f"{path}: {error}")) from error


def _build_mission(table: Table, mapping: TableMapping, throttle_channel: ThrottleChannel) -> Floats:
    columns = _resolve_columns(table, mapping)
    temperature_field = "tat_c" if "tat_c" in columns and "ambient_c" not in columns else "ambient_c"
    running_fields = [
        field for field in ("running", "n2_pct") if field in columns and field != throttle_channel
    ]
    fields = ["time", temperature_field, "altitude_ft", "mach", throttle_channel, *running_fields[:1]]
    fields += [field for field in SWITCH_FIELDS if field in columns]
    if missing_fields := [field for field in fields if field not in columns]:
        raise UserError(f"the profile has no column for {' or '.join(missing_fields)}")
    rows = dict(_parse_rows(table, mapping, {field: columns[field] for field in fields}))
    if len(rows) < 2:
        raise UserError(f"a profile requires at least 2 rows, but this one has {len(rows)}")
    times_s, *value_columns = np.array(list(rows.values()), float).T
    if len(unordered_indexes := np.flatnonzero(~(np.diff(times_s, prepend=-1) > 0))):
        row_number = list(rows)[unordered_indexes[0]]
        raise UserError(f"row {row_number}: the time must be greater than that of the previous row")

    grid_s, series = np.arange(times_s[0], times_s[-1] + 1e-6), {}
    for field, values in zip(fields[1:], value_columns, strict=True):
        mask = np.isfinite(values)
        if not mask.any():
            raise UserError(f"the column {table.names[columns[field][0]]} is empty")
        if field == "running" or field in SWITCH_FIELDS:  # These are discrete, so use a zero-order hold.
            series[field] = values[mask][np.maximum(np.searchsorted(times_s[mask], grid_s, "right") - 1, 0)]
        else:
            series[field] = np.interp(grid_s, times_s[mask], values[mask])
    if "running" not in series:
        series["running"] = series["n2_pct"] >= RUNNING_N2_PCT if "n2_pct" in series else np.ones(len(grid_s))
    if "ambient_c" not in series:
        series["ambient_c"] = compute_ambient_c(series["tat_c"], series["mach"])
    mission_fields = "ambient_c", "altitude_ft", "mach", throttle_channel, "running"
    mission_columns = [series[field] for field in mission_fields]
    for (engine_field, aircraft_field, on_level), default in zip(
        SWITCH_SOURCES, DEFAULT_SWITCHES, strict=True
    ):
        switch_field = engine_field if engine_field in series else aircraft_field
        levels = series[switch_field] if switch_field in series else np.full(len(grid_s), default)
        mission_columns.append((levels > 0) & (levels >= on_level))
    return np.column_stack(mission_columns)


def _resolve_columns(table: Table, mapping: TableMapping) -> dict[str, tuple[int, Unit]]:
    """Return the column index and unit of each field in `table`, including `running` and `ambient_c`."""
    columns = {
        column.field: (
            index,
            find_unit(column.field, column.unit or mapping.get_unit(column.field) or "") or IDENTITY,
        )
        for index, column in table.columns.items()
    }
    for index, name in enumerate(map(normalize_name, table.names)):
        if match := PROFILE_COLUMN_PATTERN.fullmatch(name):
            field = "running" if match["running"] else "ambient_c"
            unit = find_unit(field, match["unit"]) if match["unit"] else IDENTITY
            if unit is None or field in columns:
                raise UserError(f"the column {table.names[index]} duplicates {field}, or has an unknown unit")
            columns[field] = index, unit
        elif "run" in name:  # ignoring a misspelt `running` column would keep the engine running throughout
            raise UserError(f"the column {table.names[index]} is not recognised; did you mean `running`?")
    return columns


def _parse_rows(
    table: Table, mapping: TableMapping, columns: dict[str, tuple[int, Unit]]
) -> Iterator[tuple[int, list[float | None]]]:
    """Yield the row number and the values of `columns` for each data row of `table`."""
    field_by_index = {index: column.field for index, column in table.columns.items()}
    decimal_mark = mapping.decimal or cells.find_decimal_mark(table.iter_rows(), field_by_index)
    column_count = len(table.names)
    for row_number, row in table.iter_rows():
        texts = [str(cell).strip() for cell in row]
        if not any(texts) or texts == table.names:
            continue
        if isinstance(row, MalformedRow) or any(texts[column_count:]):
            reason = row.reason if isinstance(row, MalformedRow) else "It has more cells than the header"
            raise UserError(f"row {row_number}: {reason}")
        texts += [""] * (column_count - len(texts))
        values = []
        for field, (index, unit) in columns.items():
            try:
                values.append(_parse_cell(texts[index], field, unit, decimal_mark))
            except cells.CellError as error:
                raise UserError(
                    f"row {row_number}: {table.names[index]} is {texts[index][:40]!r}, not {error}"
                ) from None
        yield row_number, values


def _parse_cell(cell: Cell, field: str, unit: Unit, decimal_mark: str | None) -> float | None:
    if field == "running":
        if (flag := cells.parse_switch_cell(cell)) not in (None, 0, 1):
            raise cells.CellError("1 or 0")
        return None if flag is None else float(flag)
    if field in SWITCH_FIELDS:
        return parse_switch(cells.parse_engine_switch_cell(cell))
    # Parse the time as `cycles`: both exceed 1,000, so a comma can be a thousands separator.
    value = cells.parse_number(cell, "cycles" if field == "time" else field, unit, decimal_mark)
    min_value, max_value = PROFILE_RANGES[field]
    if (value is None and field == "time") or (
        value is not None and not min_value <= unit.convert(value) <= max_value
    ):
        raise cells.CellError(
            f"a number from {min_value:,g} to {max_value:,g}" + " seconds" * (field == "time")
        )
    return None if value is None else unit.convert(value)
