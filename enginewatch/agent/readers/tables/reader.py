"""Reads a table file. An ambiguity raises `UserError` before the first message is yielded."""

from collections.abc import Iterator
from pathlib import Path

from enginewatch.agent.readers.chunks import NumberedLine
from enginewatch.agent.readers.context import ReaderContext
from enginewatch.agent.readers.mapping import format_mapping_hint
from enginewatch.agent.readers.tables.cell_parsers import FUEL_FLOW_FIELD
from enginewatch.agent.readers.tables.column_names import ENGINE_VALUE_FIELDS
from enginewatch.agent.readers.tables.diagnostics import (
    describe_missing_table,
    describe_unused_columns,
    format_header,
    format_names,
)
from enginewatch.agent.readers.tables.header import Table, find_table
from enginewatch.agent.readers.tables.invalid_words import Words, remove_invalid_words
from enginewatch.agent.readers.tables.phases import find_named_phase
from enginewatch.agent.readers.tables.recordings import build_frames, copy_switches_to_engines
from enginewatch.agent.readers.tables.reports import build_reports
from enginewatch.agent.readers.tables.row_blocks import NAMED_PHASE_FIELD
from enginewatch.agent.readers.tables.rows import RowReader, build_schema
from enginewatch.agent.readers.tables.sheets import (
    Sheet,
    open_csv_sheets,
    open_excel_sheets,
    open_parquet_sheets,
)
from enginewatch.agent.readers.tables.sorting import RowSorter
from enginewatch.agent.readers.tables.timing import is_recording
from enginewatch.agent.readers.tables.unit_inference import check_assumed_units, infer_fuel_unit
from enginewatch.agent.readers.tables.uplifts import find_uplift_tables, read_uplift_tables
from enginewatch.errors import UserError
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.units import find_unit

MAX_DAILY_REPORT_COUNT = 10


def read_csv(path: Path, context: ReaderContext) -> Iterator[NumberedLine]:
    """Yield the messages of the CSV file at `path`, with the mapping and fleet in `context`."""
    sheets = open_csv_sheets(path, context.mapping)
    if uplift_tables := find_uplift_tables(sheets, context.mapping):
        yield from read_uplift_tables(uplift_tables, context)
        return
    tables = _find_tables(sheets, context)
    # Each table is the same file parsed with a different delimiter. Select the one with the most known
    # columns.
    yield from _read_tables([max(tables, key=lambda table: len(table.columns))], context)


def read_excel(path: Path, context: ReaderContext) -> Iterator[NumberedLine]:
    """Yield the messages of the workbook at `path`, with the mapping and fleet in `context`."""
    sheets = open_excel_sheets(path, context.mapping)
    if uplift_tables := find_uplift_tables(sheets, context.mapping):
        yield from read_uplift_tables(uplift_tables, context)
        return
    tables = _find_tables(sheets, context)
    used_names = {table.sheet.name for table in tables}
    if skipped_names := [sheet.name or "" for sheet in sheets if sheet.name not in used_names]:
        context.print_note(f"sheets without an engine table: {format_names(skipped_names)}")
    yield from _read_tables(tables, context)


def read_parquet(path: Path, context: ReaderContext) -> Iterator[NumberedLine]:
    """Yield the messages of the Parquet file at `path`, with the mapping and fleet in `context`."""
    sheets = open_parquet_sheets(path, context.mapping)
    if uplift_tables := find_uplift_tables(sheets, context.mapping):
        yield from read_uplift_tables(uplift_tables, context)
    else:
        yield from _read_tables(_find_tables(sheets, context), context)


def _read_tables(tables: list[Table], context: ReaderContext) -> Iterator[NumberedLine]:
    mapping = context.mapping
    readers = [RowReader(table, mapping) for table in tables]
    for table, reader in zip(tables, readers, strict=True):
        for note in describe_unused_columns(table, reader.used_indexes, mapping):
            context.print_note(note)
    is_aircraft_named = mapping.aircraft or any(
        table.aircraft or table.find_indexes("aircraft") for table in tables
    )
    schema = build_schema(readers)
    rows, words = RowSorter(schema), Words()
    for table, reader in zip(tables, readers, strict=True):
        aircraft = mapping.aircraft or table.aircraft or (None if is_aircraft_named else context.stem)
        rows.start_sheet()
        for block, unreadable in reader.parse_blocks(schema, _collect_defaults(table, aircraft, context)):
            rows.add_block(block, unreadable)
            context.show_progress(f"{rows.row_count:,} rows read for sorting")
        _resolve_units(rows, reader, context)
        words |= {field: values | words.get(field, set()) for field, values in reader.words.items()}
    row_counts = rows.count_rows_by_time()
    has_frames = is_recording(row_counts) if mapping.rate_hz is None else mapping.rate_hz > 0
    for table, reader in zip(tables, readers, strict=True):
        _check_dates_without_times(table, row_counts, context)
        if reader.is_position_missing and row_counts:
            _check_single_engine(table, row_counts, context, has_frames=has_frames)
    if rows.row_count and not is_aircraft_named:
        hint = format_mapping_hint('aircraft = "X-ABCD"')
        if not has_frames:
            raise UserError(
                f"no column of {format_header(tables[0])} names the aircraft. Add one named Tail, or {hint}"
            )
        context.print_note(
            f"no column names the aircraft, so it defaults to {context.stem}. To change it, {hint}"
        )
    yield from rows.iter_unreadable()
    if has_frames:
        samples = (
            remove_invalid_words(rows.iter_by_aircraft, words, schema, context.print_note)
            if words
            else rows.iter_by_aircraft()
        )
        if all(
            table.find_indexes("position") and table.find_indexes("packs", "anti_ice") for table in tables
        ):
            samples = copy_switches_to_engines(samples, schema)
        yield from build_frames(samples, schema, mapping.rate_hz)
    else:
        yield from build_reports(rows.iter_by_time(), schema, context.print_note)


def _check_dates_without_times(
    table: Table, row_counts: list[tuple[int, float, int]], context: ReaderContext
) -> None:
    """Raise `UserError` if `table` may be a recording whose time column is missing or not recognised."""
    row_count = max((count for *_, count in row_counts), default=0)
    if context.mapping.rate_hz is not None or context.mapping.phase or table.is_pivoted:
        return
    # With a Mach number, the phase follows from the air data, so such rows are valid reports.
    rows_per_report = MAX_ENGINES if table.find_indexes("position") else 1
    if (
        not table.find_indexes("time", "hour", "phase", "report", "mach")
        and row_count > MAX_DAILY_REPORT_COUNT * rows_per_report
    ):
        hint = format_mapping_hint('its name under [columns], such as "Zeit" = "time",')
        raise UserError(
            f"{format_header(table)} names no time or phase, and {row_count:,} rows have the same date. "
            f"If a column has the time, {hint}. If the rows are reports, put rate_hz = 0 there"
        )


def _check_single_engine(
    table: Table, row_counts: list[tuple[int, float, int]], context: ReaderContext, *, has_frames: bool
) -> None:
    """Raise `UserError` unless `table`, which has no engine positions, is a recording of one engine."""
    hint = format_mapping_hint('position = 1, or "EGT" = "EGT 1" and so on under [columns],')
    # Where most times have several rows, those may be of several engines.
    if not has_frames or sum(count > 1 for *_, count in row_counts) > len(row_counts) / 2:
        raise UserError(
            f"no column of {format_header(table)} identifies the engine of a row. "
            f"Add one named Position, or {hint}"
        )
    context.print_note(f"no column has an engine position, so it defaults to 1. To change it, {hint}")


def _find_tables(sheets: list[Sheet], context: ReaderContext) -> list[Table]:
    tables = [table for sheet in sheets if (table := find_table(sheet, context.mapping))]
    if usable_tables := [table for table in tables if table.find_indexes(*ENGINE_VALUE_FIELDS)]:
        return usable_tables
    if tables:
        notes = describe_unused_columns(tables[0], set(tables[0].columns), context.mapping)
        raise UserError("; ".join([f"{format_header(tables[0])} has no usable engine reading", *notes]))
    raise UserError(describe_missing_table(sheets, context.mapping))


def _resolve_units(rows: RowSorter, reader: RowReader, context: ReaderContext) -> None:
    """Check or infer the missing units of the sheet that `reader` last added to `rows`."""
    sample = rows.sample_last_sheet()
    check_assumed_units(set(reader.columns_without_unit), sample)
    if column := reader.columns_without_unit.get(FUEL_FLOW_FIELD):
        usual_unit = find_unit(FUEL_FLOW_FIELD, column.usual_unit or "")
        if inference := infer_fuel_unit(sample, context.fleet, usual_unit):
            unit, reason = inference
            rows.convert_last_sheet(FUEL_FLOW_FIELD, unit)
            if FUEL_FLOW_FIELD in reader.words:
                reader.words[FUEL_FLOW_FIELD] = set(map(unit.convert, reader.words[FUEL_FLOW_FIELD]))
            context.print_note(f"the fuel flow column has no unit; {reason}")


def _collect_defaults(table: Table, aircraft: str | None, context: ReaderContext) -> dict[str, str]:
    mapping = context.mapping
    defaults = {
        "aircraft": aircraft,
        "aircraft_type": mapping.aircraft_type,
        "phase": mapping.phase,
        "type": mapping.engine_type,
    }
    if not table.find_indexes("phase"):
        defaults[NAMED_PHASE_FIELD] = find_named_phase(table.sheet.name or "") or find_named_phase(
            context.stem
        )
    return {name: value for name, value in defaults.items() if value}
