"""Joins ACARS blocks into reports, and splits a batch where an aircraft's clock must be rewound."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct, structs

from enginewatch.processors.ingest.acars.layouts import Layouts
from enginewatch.processors.ingest.acars.receiver import ReassemblyState, receive_block
from enginewatch.processors.ingest.aircraft import AircraftEntry
from enginewatch.processors.ingest.timeline import Arrival, record_arrival, rewind_timeline
from enginewatch.processors.schema.events import AcarsEngineEvent
from enginewatch.processors.schema.messages import AcarsBlock, Frame, MaintenanceEvent, Message, Report
from enginewatch.processors.schema.outputs import ValidationFailure


class Supplement(Struct, gc=False):
    """A re-emitted report that includes the values of ACARS blocks received after it was scored."""

    report: Report


class EngineEventReport(Struct, gc=False):
    aircraft: str
    time: datetime
    details: AcarsEngineEvent


type AssembledMessage = Report | Frame | Supplement | EngineEventReport | MaintenanceEvent


@dataclass(slots=True)
class AssemblyResult:
    messages: list[AssembledMessage] = field(default_factory=list)
    entries: list[AircraftEntry] = field(default_factory=list)  # parallel to `messages`
    input_indexes: list[int] = field(default_factory=list)  # parallel to `messages`
    failures: list[ValidationFailure] = field(default_factory=list)
    # Counts of blocks that produced no report, keyed by outcome.
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class Segment:
    """Consecutive messages with no rewind between them."""

    # The aircraft to rewind before `messages` are processed, and its last valid time.
    rewind: tuple[AircraftEntry, float] | None = None
    messages: Sequence[AssembledMessage] = ()
    entries: Sequence[AircraftEntry] = ()
    input_indexes: Sequence[int] = ()  # the index of the input message that each of `messages` came from
    arrivals: dict[int, Arrival] = field(default_factory=dict)  # keyed by message index; omits `NEWEST`


def assemble_messages(
    messages: Sequence[Message], entries: Mapping[str, AircraftEntry], layouts: Layouts
) -> AssemblyResult:
    """Return those `messages` whose aircraft is in `entries`, with ACARS blocks decoded by `layouts`."""
    result = AssemblyResult()
    add_message, add_entry = result.messages.append, result.entries.append
    add_index = result.input_indexes.append
    for index, message in enumerate(messages):
        if (entry := entries.get(message.aircraft)) is None:
            continue
        if type(message) is Report or type(message) is Frame:
            entry.state.last_message_time = message.time
            add_message(message)
            add_entry(entry)
            add_index(index)
        elif isinstance(message, MaintenanceEvent):
            add_message(structs.replace(message, after=entry.state.last_message_time))
            add_entry(entry)
            add_index(index)
        elif isinstance(message, AcarsBlock):
            _add_block(result, index, message, entry, layouts)
    return result


def _add_block(
    result: AssemblyResult, index: int, block: AcarsBlock, entry: AircraftEntry, layouts: Layouts
) -> None:
    aircraft = entry.state
    aircraft.last_message_time, aircraft.assembly = block.time, aircraft.assembly or ReassemblyState()
    received = receive_block(aircraft.assembly, block, layouts)
    if received.failure:
        result.failures.append(ValidationFailure(index, *received.failure))
    elif not received.reports:
        result.counts[received.outcome] += 1
    for event in received.events:
        details = AcarsEngineEvent(event.report, event.text)
        result.messages.append(EngineEventReport(block.aircraft, event.time, details))
    result.messages += received.reports
    result.messages += map(Supplement, received.supplements)
    result.entries += [entry] * (len(result.messages) - len(result.entries))
    result.input_indexes += [index] * (len(result.messages) - len(result.input_indexes))


def split_at_rewinds(assembled: AssemblyResult) -> list[Segment]:
    """Add the messages of `assembled` to their timelines, and start a new segment at each rewind."""
    messages, entries = assembled.messages, assembled.entries
    segments, start, newest = [Segment()], 0, Arrival.NEWEST
    for index, message in enumerate(messages):
        timeline = entries[index].state.timeline
        if type(message) is Report or type(message) is Frame:
            if (arrival := record_arrival(timeline, message)) is newest:
                continue
            if arrival is not Arrival.OUTVOTES:
                segments[-1].arrivals[index - start] = arrival
                continue
            valid_s = rewind_timeline(timeline, message.time.timestamp())
            record_arrival(timeline, message)
        elif isinstance(message, MaintenanceEvent) and message.maintenance == "clock_correction":
            valid_s = rewind_timeline(timeline, message.time.timestamp())
        else:
            continue
        _fill_segment(segments[-1], assembled, slice(start, index))
        start = index
        segments.append(Segment((entries[index], valid_s)))
    _fill_segment(segments[-1], assembled, slice(start, None))
    return segments


def _fill_segment(segment: Segment, assembled: AssemblyResult, rows: slice) -> None:
    segment.messages, segment.entries = assembled.messages[rows], assembled.entries[rows]
    segment.input_indexes = assembled.input_indexes[rows]
