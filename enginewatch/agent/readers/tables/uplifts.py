"""Reads a table of oil uplifts, and of any other work in it, as maintenance events."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple, get_args

import msgspec
from msgspec import structs

from enginewatch.agent.readers.chunks import NumberedLine, encode_unreadable_row
from enginewatch.agent.readers.context import ReaderContext
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables import cells
from enginewatch.agent.readers.tables.column_names import ENGINE_VALUE_FIELDS, normalize_name
from enginewatch.agent.readers.tables.header import find_table, read_top_rows
from enginewatch.agent.readers.tables.sheets import Cell, MalformedRow, Sheet
from enginewatch.agent.readers.tables.timestamps import TimestampParser
from enginewatch.errors import UserError
from enginewatch.processors.schema.finding_codes import normalize_finding_code
from enginewatch.processors.schema.messages import WorkKind
from enginewatch.processors.schema.units import IDENTITY, Unit, find_unit

OIL_UPLIFT, QUANTITY = "oil_uplift", "quantity_qt"
UPLIFT_CODES = (OIL_UPLIFT, "uplift", "oil_added", "oil_top_up", "oil_service")
ALL_ENGINES = ("ALL", "BOTH")
# The first alternative is an uplift in any table. The second is one only beside an event column.
QUANTITY_NAME = re.compile(
    r"(?:(?P<uplift>oil (?:uplift|added|top up)|uplift)(?: quantity| qty)?|(?:oil )?(?:quantity|qty))"
    r"(?: (?P<unit>.+))?"
)
FIELD_BY_NAME = {
    "event": "event", "maintenance": "event", "start": "time", "flight hours": "flight_hours",
    "hours since last uplift": "flight_hours",
}  # fmt: skip
IDENTITY_FIELDS = ("aircraft", "position", "serial", "date", "time")
GAS_PATH_FIELDS = ENGINE_VALUE_FIELDS - {"cycles", "hours", "oil_quantity_qt"}

Record = dict[str, Cell]


class UpliftTable(NamedTuple):
    sheet: Sheet
    header_row: int
    indexes: dict[str, int]  # column indexes, keyed by field
    unit: Unit  # of the quantity


def find_uplift_tables(sheets: Sequence[Sheet], mapping: TableMapping) -> list[UpliftTable]:
    """Return the uplift tables among `sheets`, or none if a sheet has gas-path readings."""
    tables = list(filter(None, (_find_table(sheet, mapping) for sheet in sheets)))
    engine_tables = filter(None, (find_table(sheet, mapping) for sheet in (sheets if tables else ())))
    return [] if any(table.find_indexes(*GAS_PATH_FIELDS) for table in engine_tables) else tables


def _find_table(sheet: Sheet, mapping: TableMapping) -> UpliftTable | None:
    for row_number, names in read_top_rows(sheet):
        matches = [QUANTITY_NAME.fullmatch(normalize_name(name)) for name in names]
        if not any(matches):
            continue
        fields = [
            QUANTITY if match else _find_field(name, mapping)
            for name, match in zip(names, matches, strict=True)
        ]
        match, present = next(filter(None, matches)), set(fields)
        has_keys = "aircraft" in present and present & {"position", "serial"} and present & {"date", "time"}
        if not (has_keys and (match["uplift"] or "event" in present)) or present & GAS_PATH_FIELDS:
            continue
        unit = find_unit(QUANTITY, match["unit"]) if match["unit"] else IDENTITY
        if unit is None:
            raise UserError(f"the unit of the column {match[0]!r} is neither quarts nor litres")
        used = [field for field in fields if field in (*IDENTITY_FIELDS, *FIELD_BY_NAME.values(), QUANTITY)]
        if repeated := [field for field, count in Counter(used).items() if count > 1]:
            raise UserError(f"two columns give the {repeated[0]}")
        return UpliftTable(sheet, row_number, {field: fields.index(field) for field in used}, unit)
    return None


def _find_field(name: str, mapping: TableMapping) -> str:
    column = mapping.parse_column(name)
    return FIELD_BY_NAME.get(normalize_name(name)) or (column.field if column else "")


def read_uplift_tables(tables: Sequence[UpliftTable], context: ReaderContext) -> Iterator[NumberedLine]:
    """Yield the unreadable rows of `tables`, and then their events in time order."""
    mapping = structs.replace(context.mapping, start=None)  # `start` describes a recording
    events, skipped_count = list[tuple[datetime, int, bytes]](), 0
    for table in tables:
        rows = [row for row in table.sheet.iter_rows() if row[0] > table.header_row]
        records = [{f: row[i] for f, i in table.indexes.items() if i < len(row)} for _, row in rows]
        times = TimestampParser(mapping, partial(_list_cells, records))
        for (row_number, row), record in zip(rows, records, strict=True):
            code = normalize_finding_code(cells.parse_text(record.get("event")) or OIL_UPLIFT)
            if isinstance(row, MalformedRow):
                yield row_number, encode_unreadable_row(row.reason, row)
            elif code not in (*UPLIFT_CODES, *get_args(WorkKind)):
                skipped_count += 1
            elif any(map(cells.parse_text, record.values())):
                try:
                    time = times.parse_cells(record.get("date"), record.get("time"))
                    event = _parse_event(record, code, table.unit, mapping) | {"time": time}
                    events.append((time, row_number, msgspec.json.encode(event)))
                except cells.CellError as error:
                    yield row_number, encode_unreadable_row(f"A cell of the row is not {error}", row)
    if skipped_count:
        context.print_note(f"{skipped_count:,} rows are neither an oil uplift nor work, and are not used")
    yield from ((row_number, line) for _, row_number, line in sorted(events))


def _list_cells(records: Sequence[Record], *fields: str) -> list[Cell]:
    return [record.get(field) for record in records for field in fields]


def _parse_event(record: Record, code: str, unit: Unit, mapping: TableMapping) -> dict[str, object]:
    """Return the fields of the maintenance event in `record`, except its time. Raises `CellError`."""
    serial, label = cells.parse_serial(record.get("serial")), cells.parse_identifier(record.get("position"))
    has_position = label not in ALL_ENGINES and (label or not serial)
    event: dict[str, object] = {
        "maintenance": OIL_UPLIFT if code in UPLIFT_CODES else code,
        "aircraft": cells.parse_text(record.get("aircraft")),
        "position": cells.parse_position(record.get("position")) if has_position else None,
        "serial": serial,
    }
    if code in UPLIFT_CODES:
        quantity = cells.parse_number(record.get(QUANTITY), QUANTITY, unit, mapping.decimal)
        event[QUANTITY] = quantity and unit.convert(quantity)
        event["flight_hours"] = cells.parse_number(
            record.get("flight_hours"), "hours", IDENTITY, mapping.decimal
        )
    return event
