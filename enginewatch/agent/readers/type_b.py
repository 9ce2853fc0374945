"""Converts ARINC 620 Type B downlinks, as ARINC and SITA deliver them, to ACARS envelopes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import time

import msgspec

from enginewatch.agent.readers.chunks import NumberedLine, encode_unreadable_row
from enginewatch.agent.readers.context import ReaderContext
from enginewatch.agent.readers.mapping import format_mapping_hint
from enginewatch.agent.readers.text_records import read_records
from enginewatch.processors.ingest.acars.envelopes import REPORT_LABEL

REPORT_IDENTIFIER = "DFD"  # the standard message identifier of label H1 with sublabel DF
# A message starts with SOH, a teletype start signal, a SITATEX header or its address line.
FIRST_LINE = re.compile(r"\x03?\x01|ZCZC\b|=HEADER\b")
ADDRESS_LINE = re.compile(r"\x03?Q[A-Z] [A-Z0-9]{7}\b|=PRIORITY\b")
LAST_LINE = re.compile(r"[^\x03]*\x03\s*|NNNN\s*")
PREFIX_LINE = re.compile(r"\x03?\x01\s*$|ZCZC\b|RCV,")
HEADING = re.compile(
    r"(?:^\x02?(?P<identifier>[A-Z0-9]{3}) *\n(?:=TEXT\n)?)?"
    r"^\x02?(?:FI (?P<flight>[^/\n]*)/)?AN (?P<tail>[^/\n]+).*\n(?:.*\n){0,3}?"
    r"DT (?:\S+ +){0,2}?(?P<day>[0-3]\d)(?P<hour>[0-2]\d)(?P<minute>[0-5]\d)\b.*\n?",
    re.MULTILINE | re.ASCII,
)
TEXT_END = re.compile(r"\x03|^NNNN\s*$|^=[A-Z]+$", re.MULTILINE)
SITATEX_DATE = re.compile(r"^RCV, ?(\d{4})/(\d\d)/(\d\d)", re.MULTILINE | re.ASCII)
FILE_NAME_DATE = re.compile(r"(?<!\d)(20\d\d)[-_]?([01]\d)[-_]?([0-3]\d)", re.ASCII)
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
REPORT_DATE = re.compile(rf"(?<=,)(\d\d)?({'|'.join(MONTHS)})(\d\d)(?=,)", re.ASCII)
ONE_DAY, ONE_YEAR = timedelta(days=1), timedelta(days=365)
# A message is dated within a year that starts this long before `start`.
START_TOLERANCE = timedelta(days=31)


def read_messages(path: Path, context: ReaderContext) -> Iterator[NumberedLine]:
    """Yield an envelope, or an unreadable-row message, for each message in the file at `path`."""
    calendar = _Calendar(context)
    for line_number, record in read_records(path, _is_message_start):
        if not record.strip("\x00\x01\x03 \n"):
            continue
        try:
            yield line_number, msgspec.json.encode(_parse_message(record, calendar))
        except ValueError as error:
            yield line_number, encode_unreadable_row(f"Not an ARINC 620 downlink: {error}", record)


def _is_message_start(line: str, previous_line: str) -> bool:
    if line.startswith("NNNN"):
        return False
    if FIRST_LINE.match(line) or ADDRESS_LINE.match(line):
        return not PREFIX_LINE.match(previous_line)
    return bool(LAST_LINE.fullmatch(previous_line))


def _parse_message(record: str, calendar: _Calendar) -> dict[str, object]:
    heading = HEADING.search(record)
    if heading is None:
        raise ValueError("expected a line with `AN` and the tail, then one with `DT` and the time")
    text = TEXT_END.split(record[heading.end() :], maxsplit=1)[0].removeprefix("-").lstrip(" \n")
    return {
        "timestamp": calendar.find_reception_time(heading, text),
        "tail": heading["tail"],
        "flight": heading["flight"],
        "label": REPORT_LABEL
        if heading["identifier"] in (None, REPORT_IDENTIFIER)
        else heading["identifier"],
        "text": text,
    }


class _Calendar:
    """Completes the `DT` line's day and time with a month and a year, from the report and from `context`."""

    def __init__(self, context: ReaderContext) -> None:
        self._context, path = context, Path(context.source)
        if start := context.mapping.start:
            self._file_time = start.replace(tzinfo=start.tzinfo or UTC)
            self._year_start = self._file_time - START_TOLERANCE
        elif named_date := _build_date(FILE_NAME_DATE.search(path.name)):
            self._file_time, self._year_start = named_date, named_date - ONE_YEAR / 2
        else:
            self._file_time = datetime.fromtimestamp(path.stat().st_mtime if path.is_file() else time(), UTC)
            self._year_start = self._file_time + 2 * ONE_DAY - ONE_YEAR

    def find_reception_time(self, heading: re.Match[str], text: str) -> datetime:
        """Return the time in `heading` that is nearest to the date of the message, whose body is `text`."""
        reference = _build_date(SITATEX_DATE.search(heading.string)) or self._find_report_date(text)
        day, hour, minute = (int(heading[name]) for name in ("day", "hour", "minute"))
        candidates = []
        for month_count in range(-1, 2):
            year, month_index = divmod(12 * reference.year + reference.month - 1 + month_count, 12)
            with suppress(ValueError):  # the month has no such day
                candidates.append(datetime(year, month_index + 1, day, hour, minute, tzinfo=UTC))
        if not candidates:
            raise ValueError(f"the `DT` time {day:02}{hour:02}{minute:02} is not a day, hour and minute")
        return min(candidates, key=lambda candidate: abs(candidate - reference))

    def _find_report_date(self, text: str) -> datetime:
        match = REPORT_DATE.search(text)
        if match and match[1]:
            with suppress(ValueError):
                return datetime(2000 + int(match[1]), MONTHS.index(match[2]) + 1, int(match[3]), tzinfo=UTC)
        if not self._context.mapping.start:
            self._context.print_note(
                f"Type B messages have no year, so they are dated in the year from "
                f"{self._year_start:%Y-%m-%d}, by the file's date. To change that, "
                f"{format_mapping_hint('start = 2025-01-01')}"
            )
        if match:
            for year in (self._year_start.year, self._year_start.year + 1):
                with suppress(ValueError):
                    day = datetime(year, MONTHS.index(match[2]) + 1, int(match[3]), tzinfo=UTC)
                    if day >= self._year_start:
                        return day
        return self._file_time


def _build_date(match: re.Match[str] | None) -> datetime | None:
    with suppress(ValueError):
        return match and datetime(int(match[1]), int(match[2]), int(match[3]), tzinfo=UTC)
    return None
