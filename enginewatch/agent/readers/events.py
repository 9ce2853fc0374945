"""Reader for the known events that `evaluate alerts` and `train` use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from operator import attrgetter
from pathlib import Path
from time import time as get_unix_time_s

from msgspec import structs

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.files import open_sheets, read_chunks
from enginewatch.agent.readers.formats import FORMATS
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.agent.readers.tables import cells
from enginewatch.agent.readers.tables.header import MAX_HEADER_ROW_COUNT
from enginewatch.agent.readers.tables.sheets import Cell, MalformedRow, Row, Sheet
from enginewatch.agent.readers.tables.timestamps import TimestampParser
from enginewatch.agent.readers.tables.uplifts import UPLIFT_CODES
from enginewatch.errors import UserError
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.schema.finding_codes import NO_FAULT_FOUND, TimeBasis, normalize_finding_code
from enginewatch.processors.schema.messages import MaintenanceEvent, drop_voided_events

WASH = "wash"
REPAIRS = ("repair", "engine_change", "shop_visit", "probe_change", "meter_change")
MIN_DATETIME, MAX_DATETIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
REQUIRED_COLUMNS = ("aircraft", "position", "event", "start")
COLUMNS = (*REQUIRED_COLUMNS, "deadline", "component", "serial", "alert", "alert_time")
TIME_COLUMNS = ("start", "deadline", "alert_time")
CLOSURES = ("finding", "inspection")  # the last of these for an alert replaces its earlier findings
COLUMN_ALIASES = {"tail": "aircraft", "registration": "aircraft", "engine": "position"}
ALL_ENGINES = (None, "ALL", "BOTH")

Record = dict[str, Cell]


@dataclass(frozen=True, slots=True)
class Event:
    """A wash, one of `REPAIRS`, no fault found, or a fault named by its cause or its component."""

    aircraft: str
    position: int | None  # None if the event applies to the whole aircraft
    event: str
    start: datetime
    deadline: datetime  # a later alert does not count as a detection
    component: str = ""  # optional, for a fault that is named by its cause
    serial: str | None = None
    time_basis: TimeBasis = "onset"  # what `start` marks; a finding's fault began at an unknown earlier time

    @property
    def is_fault(self) -> bool:
        """True if the event is not a wash, a repair or no fault found."""
        return self.event not in (WASH, NO_FAULT_FOUND, *REPAIRS)


def read_events(path: Path, mapping: TableMapping, default_deadline: timedelta) -> list[Event]:
    """Read the table in `path`, with the formats of `mapping`, or its maintenance events if it is JSON.

    An event's deadline defaults to its start plus `default_deadline`. An invalid row raises `UserError`,
    since omitting an event would change every metric.
    """
    if path.name.lower().removesuffix(".gz").endswith(FORMATS["json"].suffixes):
        return convert_maintenance_events(_read_maintenance_events(path), default_deadline)
    # Only the mapping's formats apply here; `sheet` and `start` describe the history file.
    mapping = structs.replace(mapping, sheet=None, start=None)
    try:
        with open_sheets(path, mapping) as sheets:
            records = dict(_read_records(sheets))
        dates = [record[name] for record in records.values() for name in TIME_COLUMNS]
        times = TimestampParser(mapping, lambda *_: dates)
        events, findings = [], []
        for row_number, record in records.items():
            try:
                event = _parse_event(record, times, default_deadline)
                finding = _parse_finding(record, event, times)
            except UserError as error:
                raise UserError(f"row {row_number}: {error}") from error
            if finding:
                findings.append(finding)
            if not finding or event.event in (WASH, *REPAIRS):
                events.append(event)
    except UserError as error:
        raise UserError(replace_unprintable(f"{path}: {error}")) from error
    return [*dict.fromkeys(events), *convert_maintenance_events(findings, default_deadline)]


def convert_maintenance_events(
    maintenance: Iterable[MaintenanceEvent], default_deadline: timedelta
) -> list[Event]:
    """Return the washes, repairs and coded findings of `maintenance`. Work gets `default_deadline`."""
    events, findings = [], dict[object, MaintenanceEvent]()
    for index, each in enumerate(sorted(drop_voided_events(list(maintenance)), key=attrgetter("time"))):
        if each.maintenance in (WASH, *REPAIRS):
            deadline = add_duration(each.time, default_deadline)
            events.append(Event(each.aircraft, each.position, each.maintenance, each.time, deadline))
        if each.component or each.maintenance in CLOSURES:
            findings[each.alert or index] = each
    for each in findings.values():
        if code := normalize_finding_code(each.component or ""):
            # `time` is often only a date, so the finding may have been made up to a day later.
            deadline = add_duration(max(each.time, each.alert_time or each.time), timedelta(days=1))
            basis: TimeBasis = "alert" if each.alert_time else "finding"
            start = each.alert_time or each.time
            events.append(
                Event(each.aircraft, each.position, code, start, deadline, code, each.serial, basis)
            )
    return list(dict.fromkeys(events))


def add_duration(time: datetime, duration: timedelta) -> datetime:
    """Return `time` plus `duration`, or `MAX_DATETIME` if that is earlier."""
    return time + min(duration, MAX_DATETIME - time)


def _read_maintenance_events(path: Path) -> Iterator[MaintenanceEvent]:
    intake = Intake()
    for chunk in read_chunks([path], InputSettings()):
        result = intake.validate(chunk.lines, get_unix_time_s())
        events = {
            index: message
            for index, message in zip(result.indexes, result.messages, strict=True)
            if isinstance(message, MaintenanceEvent)
        }
        reasons = {failure.index: failure.reason for failure in result.failures}
        for index, line_number in enumerate(chunk.line_numbers):
            if index not in events:
                reason = reasons.get(index, "expected a maintenance event")
                raise UserError(replace_unprintable(f"{path}: line {line_number}: {reason}"))
            yield events[index]


def _read_records(sheets: list[Sheet]) -> Iterator[tuple[int, Record]]:
    for sheet in sheets:
        rows = sheet.iter_rows()
        for _, header in islice(rows, MAX_HEADER_ROW_COUNT):
            names = [COLUMN_ALIASES.get(name, name) for name in map(_normalize_label, header)]
            if set(REQUIRED_COLUMNS) <= set(names):
                return _read_data_rows(names, rows)
    raise UserError(f"no header has the columns {', '.join(REQUIRED_COLUMNS)} (the others are optional)")


def _read_data_rows(names: Sequence[str], rows: Iterable[Row]) -> Iterator[tuple[int, Record]]:
    if duplicates := [name for name in COLUMNS if names.count(name) > 1]:
        raise UserError(f"two columns give the {duplicates[0]}")
    for row_number, row in rows:
        if isinstance(row, MalformedRow):
            raise UserError(f"row {row_number}: {row.reason}")
        record = dict.fromkeys(COLUMNS) | dict(zip(names, row, strict=False))
        is_repeated_header = _normalize_label(record["event"]) == "event"
        is_uplift = _normalize_label(record["event"]) in UPLIFT_CODES  # routine servicing, and no fault
        if any(cells.parse_text(record[name]) for name in COLUMNS) and not (is_repeated_header or is_uplift):
            yield row_number, record


def _normalize_label(cell: Cell) -> str:
    """Return `cell` in snake case.

    >>> _normalize_label(" Bleed leak."), _normalize_label(None)
    ('bleed_leak', '')
    """
    return normalize_finding_code((cells.parse_text(cell) or "").rstrip(".\0"))  # NUL pads fixed-width text


def _parse_cell[Value](record: Record, name: str, convert: Callable[[Cell], Value]) -> Value:
    try:
        return convert(record[name])
    except cells.CellError as error:
        raise UserError(f"the {name} is {str(record[name])[:40]!r}, not {error}") from error


def _parse_time(record: Record, name: str, times: TimestampParser) -> datetime | None:
    return _parse_cell(
        record, name, lambda cell: times.parse_cells(None, cell) if cells.parse_text(cell) else None
    )


def _parse_finding(record: Record, event: Event, times: TimestampParser) -> MaintenanceEvent | None:
    """Return the coded finding of `record`, whose `event` then starts when the finding was made."""
    is_no_fault = NO_FAULT_FOUND in (event.event, event.component)
    alert_time = _parse_time(record, "alert_time", times)
    if not (is_no_fault or alert_time or (event.component and event.event in (*CLOSURES, WASH, *REPAIRS))):
        return None
    is_named_fault = event.is_fault and event.event not in CLOSURES
    component = event.component or (event.event if is_named_fault else None)
    alert = cells.parse_text(record["alert"])
    return MaintenanceEvent(
        maintenance="finding",
        aircraft=event.aircraft,
        time=event.start,
        position=event.position,
        serial=_parse_cell(record, "serial", cells.parse_serial),
        alert=alert and f"{event.aircraft}/{event.position}/{alert}",  # a table's ids may not be unique
        alert_time=alert_time,
        component=NO_FAULT_FOUND if is_no_fault else component,
    )


def _parse_event(record: Record, times: TimestampParser, default_deadline: timedelta) -> Event:
    if empty_columns := [
        name for name in ("aircraft", "event", "start") if not cells.parse_text(record[name])
    ]:
        raise UserError(f"the {empty_columns[0]} is empty")
    start = _parse_cell(record, "start", lambda cell: times.parse_cells(None, cell))
    deadline = _parse_time(record, "deadline", times) or add_duration(start, default_deadline)
    if deadline < start:
        raise UserError("the deadline is before the start")
    if str(record["position"]).strip().startswith("#") and not cells.parse_text(record["position"]):
        raise UserError(f"the position is the spreadsheet error {str(record['position'])[:40]!r}")
    is_aircraft_event = _parse_cell(record, "position", cells.parse_identifier) in ALL_ENGINES
    position = None if is_aircraft_event else _parse_cell(record, "position", cells.parse_position)
    return Event(
        cells.parse_text(record["aircraft"]) or "",
        position,
        _normalize_label(record["event"]),
        start,
        deadline,
        _normalize_label(record["component"]),
    )
