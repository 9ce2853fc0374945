"""Normalizes a segment: inserts snapshots after their frames, and builds the report columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from enginewatch.processors.ingest.aircraft import AircraftEntry
from enginewatch.processors.ingest.assembly import EngineEventReport, Segment, Supplement
from enginewatch.processors.ingest.columns import ReportColumns, build_report_columns
from enginewatch.processors.ingest.timeline import Arrival
from enginewatch.processors.schema.events import Event, EventSequence, EventType
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import Frame, MaintenanceEvent, Report

type BatchMessage = Report | Frame | EngineEventReport | MaintenanceEvent


class Snapshot(NamedTuple):
    """A take-off or cruise report computed from frames."""

    report: Report
    departed_s: float


@dataclass(slots=True)
class MessageBatch:
    """A message index refers to `messages`, a report index to `reports`, and a frame index to `frames`."""

    messages: Sequence[BatchMessage]
    entries: Sequence[AircraftEntry]  # parallel to `messages`
    arrivals: dict[int, Arrival]  # keyed by message index
    reports: Sequence[Report]  # including supplements and snapshots
    message_of_report: Sequence[int]
    frames: list[Frame] = field(default_factory=list)
    message_of_frame: list[int] = field(default_factory=list)
    supplements: set[int] = field(default_factory=set)  # message indexes
    snapshots: dict[int, Snapshot] = field(default_factory=dict)  # keyed by message index
    columns: ReportColumns = field(init=False)

    def get_last_index(self, frame_index: int) -> int:
        """Return the message index of the last snapshot of frame `frame_index`, or else of the frame."""
        index = self.message_of_frame[frame_index]
        while index + 1 in self.snapshots:
            index += 1
        return index


def normalize_messages(
    segment: Segment, snapshots_by_frame: Mapping[int, Sequence[Snapshot]], fleet: Fleet
) -> MessageBatch:
    """Return `segment` with `snapshots_by_frame` inserted, and with the engine types from `fleet`."""
    if set(map(type, segment.messages)) == {Report}:
        reports = cast(Sequence[Report], segment.messages)
        batch = MessageBatch(reports, segment.entries, segment.arrivals, reports, range(len(reports)))
    else:
        batch = _index_mixed_messages(segment, snapshots_by_frame)
    if fleet:
        for report in batch.reports:
            fleet.fill_engine_types(report)
        for frame in batch.frames:
            fleet.fill_engine_types(frame)
    batch.columns = build_report_columns(batch.reports)
    return batch


def _index_mixed_messages(
    segment: Segment, snapshots_by_frame: Mapping[int, Sequence[Snapshot]]
) -> MessageBatch:
    messages: list[BatchMessage] = []
    entries: list[AircraftEntry] = []
    batch = MessageBatch(messages, entries, {}, (), ())
    for index, (message, entry) in enumerate(zip(segment.messages, segment.entries, strict=True)):
        if index in segment.arrivals:
            batch.arrivals[len(messages)] = segment.arrivals[index]
        if isinstance(message, Supplement):
            batch.supplements.add(len(messages))
            message = message.report
        messages.append(message)
        entries.append(entry)
        if isinstance(message, Frame):
            batch.message_of_frame.append(len(messages) - 1)
            for snapshot in snapshots_by_frame.get(len(batch.frames), ()):
                batch.snapshots[len(messages)] = snapshot
                messages.append(snapshot.report)
                entries.append(entry)
            batch.frames.append(message)
    batch.message_of_report = [index for index, message in enumerate(messages) if type(message) is Report]
    batch.reports = [message for message in messages if type(message) is Report]
    return batch


def list_acars_events(batch: MessageBatch) -> list[Event]:
    """Return an event for each ACARS engine event report in `batch`."""
    if len(batch.reports) + len(batch.frames) == len(batch.messages):
        return []
    return [
        Event(
            EventType.ACARS_ENGINE_EVENT, index, EventSequence.INGEST, m.aircraft, m.time, details=m.details
        )
        for index, m in enumerate(batch.messages)
        if isinstance(m, EngineEventReport)
    ]
