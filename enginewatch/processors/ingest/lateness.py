"""Detects persistently late messages. Late messages are checked against limits, but not trended."""

import numpy as np
from numpy.typing import NDArray

from enginewatch.processors.ingest.aircraft import LateRun
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.timeline import MAX_GAP_IN_SPAN_S, Arrival
from enginewatch.processors.schema.events import FRAMES_SOURCE, Event, EventSequence, EventType
from enginewatch.processors.schema.outputs import TRENDED_PHASE_COUNT

ALERT_SPAN_COUNT = 5


def update_late_runs(batch: MessageBatch, ordering: Ordering, is_row_late: NDArray[np.bool_]) -> list[Event]:
    """Update `late_runs` from `batch` and return the events. `is_row_late` marks rows skipped as late."""
    if not ordering.late and not any(entry.state.late_runs for entry in batch.entries):
        return []
    reports = batch.columns.reports
    is_counted = (
        (reports["phase"] < TRENDED_PHASE_COUNT) & ~reports["is_supplement"] & ~reports["is_snapshot"]
    )
    # A late report that is still the newest of its phase is trended.
    is_skipped = is_row_late[reports["first_row"]].tolist()
    messages = [(index, FRAMES_SOURCE, True) for index in batch.message_of_frame]
    counted_reports: list[int] = np.flatnonzero(is_counted).tolist()
    messages += [(batch.message_of_report[n], "reports", is_skipped[n]) for n in counted_reports]
    events = []
    for index, source, was_skipped in messages:
        if index in ordering.repeats:
            continue
        message, runs = batch.messages[index], batch.entries[index].state.late_runs
        if not (was_skipped and index in ordering.late):
            event_type = runs.pop(source, None) and EventType.MESSAGES_IN_ORDER
        elif batch.arrivals.get(index) is Arrival.SEEN_TIME and index in ordering.possible_repeats:
            runs[source], event_type = LateRun(is_republished=True), EventType.MESSAGES_REPUBLISHED
        else:
            event_type = _extend_run(runs.setdefault(source, LateRun()), message.time.timestamp())
        if event_type:
            events.append(
                Event(event_type, index, EventSequence.INGEST, message.aircraft, message.time, source=source)
            )
    return events


def _extend_run(run: LateRun, time_s: float) -> EventType | None:
    starts_span, run.last_s = abs(time_s - run.last_s) > MAX_GAP_IN_SPAN_S, time_s
    run.span_count += starts_span
    is_due = starts_span and run.span_count == ALERT_SPAN_COUNT and not run.is_republished
    return EventType.MESSAGES_STAY_LATE if is_due else None
