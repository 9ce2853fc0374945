"""Extracts the merge key (aircraft and time) of each input line without validating the line."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from time import time as get_unix_time_s
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from enginewatch.agent.readers.chunks import Chunk
from enginewatch.processors.ingest.acars.reassembly import MAX_TIMEOUT_S
from enginewatch.processors.ingest.sample_arrays import Line, PackedFrame
from enginewatch.processors.ingest.validation import JSON_ERRORS, Intake
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import AcarsBlock, AwareDatetime, MaintenanceEvent, Registration

# `other` is an invalid line, or radio traffic that intake only counts. Such entries need no ordering.
EntryKind = Literal["readings", "block", "event", "other"]


class Entry(Struct, gc=False):
    """One input line, with its sort key and its location."""

    time_s: float
    kind: EntryKind
    aircraft: str
    rate_hz: float  # the sample rate of a frame, or 0 for any other message
    source: str
    line_number: int
    line: Line


class _Header(Struct, gc=False):
    aircraft: Registration
    time: AwareDatetime
    rate_hz: float | None = None
    engines: Raw = Raw()


_decode_header = msgspec.json.Decoder(_Header).decode


def parse_entries(chunks: Iterable[Chunk], fleet: Fleet, intake: Intake) -> Iterator[Entry]:
    """Yield an entry for each line of `chunks`. An event's time is its `after`.

    `fleet` resolves aliases, and `intake` decodes the lines that are not plain reports or frames.
    """
    for chunk in chunks:
        for line_number, line in zip(chunk.line_numbers, chunk.lines, strict=True):
            if header := _parse_header(line, intake):
                kind, aircraft, time, rate_hz = header
                aircraft = fleet.resolve_name(aircraft.strip()) if fleet else aircraft.strip()
                yield Entry(time.timestamp(), kind, aircraft, rate_hz, chunk.source, line_number, line)
            else:
                yield Entry(-math.inf, "other", "", 0.0, chunk.source, line_number, line)


def _parse_header(line: Line, intake: Intake) -> tuple[EntryKind, str, datetime, float] | None:
    if isinstance(line, PackedFrame):
        return "readings", line.header.aircraft, line.time, line.header.rate_hz
    with suppress(*JSON_ERRORS, RecursionError):
        header = _decode_header(line)
        if header.engines:
            return "readings", header.aircraft, header.time, max(header.rate_hz or 0.0, 0.0)
    for message in intake.validate([line], get_unix_time_s()).messages:
        if isinstance(message, MaintenanceEvent):
            return "event", message.aircraft, message.after or message.time, 0.0
        if isinstance(message, AcarsBlock):
            return "block", message.aircraft, message.time, 0.0
        return "readings", message.aircraft, message.time, message.rate_hz or 0.0
    return None


def preserve_dependent_order(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Adjust the times of one data file's `entries`, so that sorting preserves order dependencies.

    ACARS blocks and maintenance events sort after their aircraft's preceding message, even if receivers'
    clocks differ or an event is back-dated.
    """
    previous_times_s: dict[str, float] = {}
    for entry in entries:
        previous_s = previous_times_s.get(entry.aircraft, entry.time_s)
        if entry.kind == "event" or (
            entry.kind == "block" and 0 < previous_s - entry.time_s <= MAX_TIMEOUT_S
        ):
            entry.time_s = previous_s
        previous_times_s[entry.aircraft] = entry.time_s
        yield entry
