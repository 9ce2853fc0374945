"""Parses the date and time notations of spreadsheets and locales. An ambiguous date is an error."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cached_property, lru_cache
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
lazy from dateutil.parser import parse

from enginewatch.agent.readers.mapping import TableMapping, format_mapping_hint
from enginewatch.agent.readers.tables.cells import CellError, parse_text
from enginewatch.agent.readers.tables.column_names import DateOrder
from enginewatch.agent.readers.tables.sheets import Cell
from enginewatch.errors import UserError
from enginewatch.processors.ingest.notation import parse_unix_time
from enginewatch.processors.schema.units import DAY_S

TIME_OF_DAY = re.compile(
    r"(?<![0-9])(?P<hour>[0-9]{1,2})[:h](?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    r"\s*+(?:(?P<half>[ap])\.?m\.?)?\s*+(?P<utc>z|\(?utc\)?|gmt)?"
    r"\s*+(?:(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?)?",
    re.IGNORECASE,
)
PLAIN_TIME_OF_DAY = re.compile(r"([01][0-9]|2[0-3]):([0-5][0-9]):([0-5][0-9])")
COMPACT_TIME_OF_DAY = re.compile(r"([0-9]{1,2})\.?([0-9]{2})(?:\.?([0-9]{2}))?(z?)", re.IGNORECASE)
NUMERIC_DATE = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})[-/.] ?([0-9]{1,4})\.?")
NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?")
ELAPSED_SECONDS = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]+)?")
PLAIN_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}|[0-9]{8}T[0-9]{4}")
PLAIN_ISO_LINES = re.compile(r"(?:[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9:]{8}(?:\.[0-9]{1,6})?Z?\n)++")

EXCEL_EPOCH, FIRST_EXCEL_DAY = date(1899, 12, 30), date(1900, 1, 1)
# A plain number is a spreadsheet's date only if it is between the years 1990 and 2100.
EXCEL_RANGE_DAYS = (32_874, 73_051)
PROBE_DEFAULTS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 2, tzinfo=UTC))
ONE_DAY = timedelta(days=1)


class TimeOfDay(NamedTuple):
    """A time as an interval, because 24:00 is the end of its day."""

    since_midnight: timedelta
    zone: tzinfo | None = None

    def combine(self, day: date) -> datetime:
        """Return this time on `day`."""
        return datetime.combine(day, time(), self.zone) + self.since_midnight


MIDNIGHT = TimeOfDay(timedelta())


class TimestampParser:
    """Parses one table's timestamps, with the date order, time zone and start time in `mapping`.

    `iter_cells` yields all cells of the given fields, to resolve ambiguities. If the header gives the time's
    unit, `elapsed_unit_s` is its length, or `is_clock` is True for a notation such as hhmmss.
    """

    def __init__(
        self,
        mapping: TableMapping,
        iter_cells: Callable[..., Iterable[Cell]],
        *,
        elapsed_unit_s: float | None = None,
        is_clock: bool = False,
    ) -> None:
        self._mapping, self._iter_cells = mapping, iter_cells
        self._elapsed_unit_s = elapsed_unit_s or 1.0
        self._has_elapsed_times = bool(mapping.start or elapsed_unit_s) and not is_clock
        self._parse_day = lru_cache(maxsize=64)(self._parse_datetime)  # a date cell repeats across rows
        self._zone: tzinfo = ZoneInfo(mapping.time_zone) if mapping.time_zone else UTC

    def parse_cells(
        self, date_cell: Cell, time_cell: Cell, find_zone: Callable[[], tzinfo | None] = lambda: None
    ) -> datetime:
        """Return the UTC time in `date_cell` and `time_cell`, either of which may contain both parts.

        A time without an offset is in `find_zone()`, or else in the mapping's time zone.
        """
        try:
            timestamp = self._parse_timestamp(date_cell, time_cell)
            if timestamp.tzinfo is None:
                # `combine` is several times faster than `replace`.
                timestamp = datetime.combine(timestamp, timestamp.time(), find_zone() or self._zone)
            return timestamp.astimezone(UTC)
        except ValueError, OverflowError:
            raise CellError("a date and time") from None

    def parse_iso_column(self, cells: Sequence[Cell], zone: tzinfo | None) -> NDArray[np.int64] | None:
        """Return the Unix times of `cells` in µs, or None unless each is a plain ISO 8601 time in UTC.

        The result equals that of `parse_cells` with `zone`, which is twenty times slower.
        """
        if (zone or self._zone) is not UTC:
            return None
        try:
            text = "\n".join([*cells, ""])
            if PLAIN_ISO_LINES.fullmatch(text) and text.count("\n") == len(cells):
                return np.array(text.replace("Z", "").splitlines(), "M8[us]").astype(np.int64)
        except TypeError, ValueError:  # a cell is not text, or not a valid time
            pass
        return None

    def is_elapsed_time(self, text: str) -> bool:
        """Return whether the time cell `text` is a number of time units, as opposed to a time of day."""
        return self._has_elapsed_times and bool(ELAPSED_SECONDS.fullmatch(text))

    def _parse_timestamp(self, date_cell: Cell, time_cell: Cell) -> datetime:
        if isinstance(time_cell, str) and PLAIN_ISO.match(time_cell):
            try:
                return datetime.fromisoformat(time_cell)
            except ValueError:
                pass
        if (
            isinstance(time_cell, timedelta)
            and date_cell
            and (time_of_day := self.parse_time_of_day(time_cell))
        ):
            return time_of_day.combine(self._parse_day(date_cell))
        if (time_text := parse_text(time_cell)) is None:
            return self._parse_datetime(date_cell)
        if self.is_elapsed_time(time_text):
            elapsed_s = float(time_text.replace(",", ".")) * self._elapsed_unit_s
            return parse_unix_time(elapsed_s) or (
                self._mapping.start or self._parse_day(date_cell)
            ) + timedelta(seconds=elapsed_s)
        if parse_text(date_cell) is not None and (time_of_day := self.parse_time_of_day(time_cell)):
            return time_of_day.combine(self._parse_day(date_cell))
        return self._parse_datetime(time_cell)

    def _parse_datetime(self, cell: Cell) -> datetime:
        if isinstance(cell, date):
            return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        text = parse_text(cell) or ""
        if NUMBER.fullmatch(text):
            return _parse_numeric_timestamp(text)
        day, time_of_day = _split_date_and_time(text)
        return (_parse_clock_match(time_of_day) if time_of_day else MIDNIGHT).combine(self._parse_date(day))

    def _parse_date(self, text: str) -> date:
        candidates = _parse_date_candidates(text)
        if self._mapping.date_order and len(candidates) > 1:
            days = {candidates.get(self._mapping.date_order)}
        elif len(candidates) > 1:
            days = {day for order, day in candidates.items() if order in self._valid_orders}
        else:
            days = set(candidates.values())
        if len(days) > 1 or (len(candidates) > 1 and not days):
            choices = " or ".join(f'"{order}"' for order in candidates)
            raise UserError(
                f"the date {text} is ambiguous. To select the order, "
                + format_mapping_hint(f"date_order = {choices}")
            )
        if not days or (day := days.pop()) is None:
            raise ValueError(text)
        return day

    def parse_time_of_day(self, cell: Cell) -> TimeOfDay | None:
        """Return `cell` as a time of day, or None if it is anything else. May raise `ValueError`."""
        if isinstance(cell, timedelta):  # a spreadsheet's [h]:mm format, which can show 24:00
            return TimeOfDay(cell) if timedelta() <= cell <= ONE_DAY else None
        if cell == FIRST_EXCEL_DAY:  # its h:mm format at 24:00
            return TimeOfDay(ONE_DAY)
        text = parse_text(cell) or ""
        if match := PLAIN_TIME_OF_DAY.fullmatch(text):  # several times faster than the general pattern
            return TimeOfDay(timedelta(0, 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])))
        if match := TIME_OF_DAY.fullmatch(text):
            return _parse_clock_match(match)
        if re.fullmatch(r"0[.,][0-9]+", text):  # Excel stores a time of day as a fraction of a day.
            return TimeOfDay(_convert_days(float(text.replace(",", "."))))
        if text.isdigit():  # restore the leading zeros that distinguish 00:14:05 from 14:05
            text = text.zfill(self._time_digit_count)
        if match := COMPACT_TIME_OF_DAY.fullmatch(text):
            hour, minute, second = (int(part or 0) for part in match.groups()[:3])
            return build_time_of_day(hour, minute, second, UTC if match[4] else None)
        return None

    @cached_property
    def _time_digit_count(self) -> int:
        return (
            6
            if any(re.fullmatch("[0-9]{5,6}", parse_text(cell) or "") for cell in self._iter_cells("time"))
            else 4
        )

    @cached_property
    def _valid_orders(self) -> set[DateOrder]:
        """The date orders that are consistent with every parseable date in the table."""
        orders = set(get_args(DateOrder))
        for cell in self._iter_cells("date", "time"):
            candidates = (
                _parse_date_candidates(_split_date_and_time(cell.strip())[0]) if isinstance(cell, str) else {}
            )
            if len(candidates) > 1 and any(candidates.values()):
                orders &= {order for order, day in candidates.items() if day}
        return orders


def _split_date_and_time(text: str) -> tuple[str, re.Match[str] | None]:
    time_of_day = TIME_OF_DAY.search(text)
    if time_of_day:
        text = f"{text[: time_of_day.start()].removesuffix('T')} {text[time_of_day.end() :]}"
    return text.strip(" ,-_\u00a0\u202f"), time_of_day


@lru_cache(maxsize=4096)
def _parse_date_candidates(text: str) -> dict[DateOrder, date | None]:
    """Return `text` as a date in each order that its syntax allows, with None for an invalid date."""
    numbers = NUMERIC_DATE.fullmatch(text)
    if numbers is None:
        return {"day-first": _parse_textual_date(text)}
    first, separator, second, third = numbers.groups()
    if len(first) == 4:
        return {"year-first": _build_date(first, second, third)}
    candidates: dict[DateOrder, date | None] = {
        "day-first": _build_date(third, second, first),
        "month-first": _build_date(third, first, second),
    }
    if len(third) <= 2 and separator == "-":
        candidates["year-first"] = _build_date(first, second, third)
    return candidates


def _build_date(year: str, month: str, day: str) -> date | None:
    try:
        return date.fromisoformat(f"{'20' + year if len(year) == 2 else year}-{month:0>2}-{day:0>2}")
    except ValueError:
        return None


def _parse_textual_date(text: str) -> date | None:
    """Parse `text` as YYYYMMDD or as a date with a month name, such as 20-Mar-26 or March 20, 2026."""
    if re.fullmatch("[0-9]{8}", text):
        return _build_date(text[:4], text[4:6], text[6:])
    # dateutil would parse an unknown upper-case word as a time zone, and an extra number as an hour.
    if len(text) > 40 or len(re.findall("[0-9]+", text)) != 2:
        return None
    try:
        # A missing component is taken from the default, so the results differ if the date is incomplete.
        first, second = (parse(text, default=default, ignoretz=True) for default in PROBE_DEFAULTS)
    except ValueError, OverflowError:
        return None
    return first.date() if first == second else None


def build_time_of_day(hour: float, minute: float, second: float, zone: tzinfo | None = None) -> TimeOfDay:
    """Return the time `hour`:`minute`:`second` in `zone`. Raises `ValueError` if it is not 00:00 to 24:00."""
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60) and (hour, minute, second) != (
        24,
        0,
        0,
    ):
        raise ValueError(f"{hour:g}:{minute:g}:{second:g}")
    return TimeOfDay(timedelta(0, 3600 * hour + 60 * minute + second), zone)


def _parse_clock_match(match: re.Match[str]) -> TimeOfDay:
    hour = int(match["hour"])
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    zone: tzinfo | None = UTC if match["utc"] else None
    if match["sign"]:
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        zone = timezone(-offset if match["sign"] == "-" else offset)
    return build_time_of_day(
        hour, int(match["minute"]), float((match["second"] or "0").replace(",", ".")), zone
    )


def _convert_days(days: float) -> timedelta:
    """Return `days` rounded to whole seconds, because a day count rarely has more precision."""
    return timedelta(seconds=round(days * DAY_S))


def _parse_numeric_timestamp(text: str) -> datetime:
    number = float(text.replace(",", "."))
    if re.fullmatch(r"(19|20)[0-9]{6}([0-9]{4}|[0-9]{6})?", text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '0000'}")
    if EXCEL_RANGE_DAYS[0] <= number < EXCEL_RANGE_DAYS[1]:
        return datetime.combine(EXCEL_EPOCH, time()) + _convert_days(number)
    if timestamp := parse_unix_time(number):
        return timestamp
    raise ValueError(text)
