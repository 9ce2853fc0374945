"""Reads each row's time from its date, time, UTC offset, or hour, minute and second columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import structs

from enginewatch.agent.readers.mapping import TableMapping, format_mapping_hint
from enginewatch.agent.readers.tables.cells import CellError, parse_text
from enginewatch.agent.readers.tables.column_names import (
    NAME_TABLE,
    UTC_WITH_OFFSET,
    normalize_name,
    parse_date_order,
    split_camel_case,
)
from enginewatch.agent.readers.tables.header import CLOCK_PART_FIELDS, DATE_PART_FIELDS, UTC_NAME, Table
from enginewatch.agent.readers.tables.row_blocks import Integers
from enginewatch.agent.readers.tables.sheets import Cell
from enginewatch.agent.readers.tables.timestamps import (
    ONE_DAY,
    TIME_OF_DAY,
    TimestampParser,
    build_time_of_day,
)
from enginewatch.errors import UserError

CLOCK_FIELDS = {"date", "time", "utc_offset", *CLOCK_PART_FIELDS, *DATE_PART_FIELDS}
UTC_OFFSET = re.compile(r"(?:utc|gmt)?\s*([-+−]?)([0-9]{1,2})(?::?([0-9]{2})(?::00)?|[.,]([0-9]{1,2}))?")
NAMED_UTC_OFFSET = re.compile(r"(?:utc|gmt)\s*[-+−]\s*[0-9][0-9:.]*", re.IGNORECASE)
CLOCK_NOTATION = re.compile(r"hh:?mm", re.IGNORECASE)
MAX_UTC_OFFSET = timedelta(hours=14)
# A recorder writes the parts of its clock in different subframes, so for this long around a full minute
# they may be from different minutes.
MAX_CLOCK_SKEW_S = 8
MIN_STEADY_STEP_COUNT = 2


class RowClock:
    """Parses the times of the rows of `table`, in file order, with the formats of `mapping`.

    A `row` in its methods has only the cells of the columns at `column_indexes`.
    """

    def __init__(self, table: Table, mapping: TableMapping) -> None:
        self._table, self._start = table, mapping.start
        column_by_field = {table.columns[index].field: index for index in table.find_indexes(*CLOCK_FIELDS)}
        fields = sorted(column_by_field, key=lambda field: field != "date")
        self.column_indexes = [column_by_field[field] for field in fields]
        index_by_field = {field: index for index, field in enumerate(fields)}
        self._date_index, self._time_index, self._offset_index = map(
            index_by_field.get, ("date", "time", "utc_offset")
        )
        self._part_indexes = {
            field: index
            for field, index in index_by_field.items()
            if field in CLOCK_PART_FIELDS | DATE_PART_FIELDS
        }
        indexes = table.find_indexes("date", "time")
        order = mapping.date_order or parse_date_order(" ".join(table.names[index] for index in indexes))
        time_label = self._get_label(self._time_index)
        unit_words = normalize_name(f"{time_label} {self._get_label(self._date_index)}").split()
        self._parser = TimestampParser(
            structs.replace(mapping, date_order=order),
            self._iter_cells,
            elapsed_unit_s=next(filter(None, map(NAME_TABLE.time_units.get, unit_words)), None),
            is_clock=bool(CLOCK_NOTATION.search(time_label)),
        )
        self._zone = self._find_column_zone(mapping)
        self._parts: dict[str, float] = {}
        self._day = mapping.start and mapping.start.date()
        self._previous_time_of_day = timedelta(hours=mapping.start.hour if mapping.start else 0)
        self._previous_time: datetime | None = None
        self._steady_step_count = 0

    def _iter_cells(self, *fields: str) -> Iterator[Cell]:
        indexes = self._table.find_indexes(*fields)
        return (row[index] for _, row in self._table.iter_rows() for index in indexes if index < len(row))

    def _get_label(self, index: int | None) -> str:
        """Return the unit of the column at `index`, after its name unless the mapping file replaces that."""
        if index is None:
            return ""
        column_index = self.column_indexes[index]
        column = self._table.columns[column_index]
        return f"{self._table.names[column_index] if column.rank >= 0 else ''} {column.unit or ''}"

    def _find_column_zone(self, mapping: TableMapping) -> tzinfo | None:
        time_zone, date_zone = (
            _parse_zone_label(self._get_label(index)) for index in (self._time_index, self._date_index)
        )
        if time_zone is UTC and date_zone not in (None, UTC):
            hint = format_mapping_hint('the date\'s name under [columns], such as "Local date" = "date",')
            raise UserError(f"the time is UTC, but the date is local. If both dates are the same, {hint}")
        zone = time_zone or date_zone
        if zone == "local" and not mapping.time_zone and self._offset_index is None:
            hint = format_mapping_hint('its time zone, such as time_zone = "Europe/Berlin",')
            raise UserError(f"the time is local, and no column gives its UTC offset: {hint}")
        return zone if isinstance(zone, tzinfo) else None

    def is_blank(self, row: Sequence[Cell]) -> bool:
        """Return whether `row` has no time of its own, as under a merged cell."""
        return not self._part_indexes and not any(
            row[index] for index in (self._date_index, self._time_index) if index is not None
        )

    def parse_iso_columns(self, columns: Sequence[Sequence[Cell]]) -> Integers | None:
        """Return the Unix times in µs of the rows of `columns`, or None if any needs `parse_time`."""
        if len(columns) > 1 or self._part_indexes or self._day:
            return None
        return self._parser.parse_iso_column(columns[0], self._zone)

    def parse_time(self, row: Sequence[Cell]) -> datetime:
        """Return the UTC time of `row`. Raises `CellError` with the reason for rejecting it."""
        date_cell = None if self._date_index is None else row[self._date_index]
        time_cell = None if self._time_index is None else row[self._time_index]
        try:
            if self._part_indexes:
                date_cell, time_cell = self._read_parts(row, date_cell, time_cell)
            if self._day and self._date_index is None and date_cell is None:
                date_cell = self._find_day(self._day, time_cell)
            time = self._parser.parse_cells(date_cell, time_cell, lambda: self._find_row_zone(row))
        except (CellError, ValueError, OverflowError) as error:
            raise CellError(self._describe_error(row, time_cell, error)) from None
        if self._time_index is not None and time_cell in (None, ""):
            raise CellError("The row has a date but no time")
        return self._correct_skew(time) if "second" in self._part_indexes else time

    def _find_row_zone(self, row: Sequence[Cell]) -> tzinfo | None:
        return self._zone if self._offset_index is None else parse_utc_offset(str(row[self._offset_index]))

    def _describe_error(self, row: Sequence[Cell], time_cell: Cell, error: Exception) -> str:
        text = " ".join(str(cell) for cell in row if cell is not None).strip()
        hint = ""
        if re.fullmatch(r"[0-9.,]+", text):
            hint = f". If it is elapsed seconds, {format_mapping_hint('start = 2026-03-20T09:41:00Z')}"
        elif TIME_OF_DAY.fullmatch(text) or (isinstance(time_cell, timedelta) and not self._start):
            hint = f". If it has no date, {format_mapping_hint('start = 2026-03-20')}"
        expected = error if isinstance(error, CellError) else "a valid time"
        return f"The time is {text[:60]!r}, not {expected}{hint}"

    def _read_parts(self, row: Sequence[Cell], date_cell: Cell, time_cell: Cell) -> tuple[Cell, Cell]:
        """Return the date and time from the parts in `row`. An empty cell keeps its part's last value."""
        texts = {field: parse_text(row[index]) for field, index in self._part_indexes.items()}
        parts = self._parts | {field: float(text.replace(",", ".")) for field, text in texts.items() if text}
        if "second" in texts:
            self._parts = parts
        if parts.keys() != texts.keys():
            raise CellError("a complete time")
        if "hour" in parts:
            time_cell = build_time_of_day(
                parts["hour"], parts["minute"], parts.get("second", 0)
            ).since_midnight
        if "day" in parts:
            year = int(parts["year"])
            date_cell = date(year + 2000 * (year < 100), int(parts["month"]), int(parts["day"]))
        return date_cell, time_cell

    def _find_day(self, day: date, time_cell: Cell) -> date | None:
        """Return `day`, or the next one after midnight, if `time_cell` is a time of day."""
        if not isinstance(time_cell, timedelta) and self._parser.is_elapsed_time(
            parse_text(time_cell) or "0"
        ):
            return None
        if (time_of_day := self._parser.parse_time_of_day(time_cell)) is None:
            return None
        step_days = (time_of_day.since_midnight - self._previous_time_of_day) / ONE_DAY
        # The forward step undoes the effect of one row with a wrong time.
        is_undone = step_days > 0.5 and self._start is not None and day > self._start.date()
        self._day = day - ONE_DAY if is_undone else day + ONE_DAY if step_days < -0.5 else day
        self._previous_time_of_day = time_of_day.since_midnight
        return self._day

    def _correct_skew(self, time: datetime) -> datetime:
        """Return `time`, or near a full minute the time that follows from the seconds alone."""
        previous = self._previous_time or time
        step_s = (time - previous).total_seconds() % 60
        expected = previous + timedelta(seconds=step_s)
        is_steady = self._steady_step_count >= MIN_STEADY_STEP_COUNT and step_s <= MAX_CLOCK_SKEW_S
        if time == expected:
            self._steady_step_count += 0 < step_s <= MAX_CLOCK_SKEW_S
        elif is_steady and min(time.second, 60 - time.second) <= MAX_CLOCK_SKEW_S:
            time = expected
        else:
            self._steady_step_count = 0
        self._previous_time = time
        return time


def _parse_zone_label(label: str) -> tzinfo | Literal["local"] | None:
    """Return the time zone in `label`, which is a column's name and unit.

    >>> [str(_parse_zone_label(label)) for label in ("Time (UTC+8)", "Local time (s EDT)", "GMT", "Time")]
    ['UTC+08:00', 'UTC-04:00', 'UTC', 'None']
    """
    if match := NAMED_UTC_OFFSET.search(label):
        try:
            return parse_utc_offset(match[0].replace(" ", ""))
        except CellError:
            return "local"
    words = normalize_name(split_camel_case(label)).split()
    zones = [NAME_TABLE.time_zones[word] for word in words if word in NAME_TABLE.time_zones]
    if (hours := next((zone for zone in zones if isinstance(zone, float)), None)) is not None:
        return timezone(timedelta(hours=hours))
    if zones or UTC_WITH_OFFSET.search(" ".join(words)):  # without a sign, the offset is ambiguous
        return "local"
    return UTC if UTC_NAME.search(label) else None


@lru_cache(maxsize=256)
def parse_utc_offset(text: str) -> tzinfo:
    """Return the time zone that `text` denotes. Raises `CellError` if it is not an offset or a zone.

    >>> [str(parse_utc_offset(text)) for text in ("+03:00", "UTC-5", "5.5", "-0330", "EDT")]
    ['UTC+03:00', 'UTC-05:00', 'UTC+05:30', 'UTC-03:30', 'UTC-04:00']
    """
    name = text.strip().lower()
    if name in ("z", "zulu", "utc", "gmt"):
        return UTC
    if isinstance(hours := NAME_TABLE.time_zones.get(name), float):
        return timezone(timedelta(hours=hours))
    match = UTC_OFFSET.fullmatch(name)
    # Three digits without a colon may be minutes.
    if match and not re.fullmatch(r"\D*[0-9]{3}", name):
        offset = timedelta(hours=float(f"{match[2]}.{match[4] or 0}"), minutes=int(match[3] or 0))
        if offset <= MAX_UTC_OFFSET:
            return timezone(offset if match[1] in "+" else -offset)
    if "/" in name:
        with suppress(ZoneInfoNotFoundError, OSError, ValueError):
            return ZoneInfo(text.strip())
    raise CellError("a time with a UTC offset such as +03:00")
