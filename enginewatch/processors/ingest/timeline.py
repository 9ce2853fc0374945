"""Detects a stray date (a timestamp that is too far ahead) by a majority vote of subsequent messages.

A span is a run of an aircraft's messages with no gap over `MAX_GAP_IN_SPAN_S`. Messages that lie more than a
day before the newest spans, and in none of them, vote against those spans. A real gap is followed by later
messages, which cast no vote.
"""

import math
from enum import Enum, auto
from itertools import batched

from enginewatch.processors.ingest.aircraft import Timeline
from enginewatch.processors.schema.identity import is_engine_change, normalize_serial
from enginewatch.processors.schema.messages import Frame, Report

MAX_GAP_IN_SPAN_S = 1800.0
MAX_SPAN_COUNT = 12
MIN_STRAY_OFFSET_S = 86_400.0
# Maximum offset between the timestamps of an aircraft's frames and those of its reports.
CLOCK_TOLERANCE_S = 600.0


class Arrival(Enum):
    """How a message's time relates to those of its aircraft's earlier messages."""

    NEWEST = auto()
    SEEN_TIME = auto()  # the time equals the start of a span, as when a file is republished
    IN_SPAN = auto()
    IN_GAP = auto()
    OUTVOTES = auto()  # the message completes a majority vote against the later spans


def record_arrival(timeline: Timeline, message: Report | Frame) -> Arrival:
    """Add `message` to `timeline`. After `OUTVOTES`, call `rewind_timeline`.

    Recordings often arrive days after the reports of the same flights, so frames vote only against frames.
    """
    time_s, is_frame = message.time.timestamp(), type(message) is Frame
    spans = timeline.frames if is_frame else timeline.reports
    is_newest = not spans or time_s > spans[-1]
    if is_newest and (is_frame or not timeline.frames or time_s > timeline.frames[-1]):
        arrival = Arrival.NEWEST
        timeline.vote_count = 0
        if not spans or time_s > spans[-1] + MIN_STRAY_OFFSET_S:
            timeline.serials_after_gap = {e.position: e.serial for e in message.engines if e.serial}
            timeline.serials_before_gap = timeline.latest_serials
        timeline.latest_serials = [engine.serial for engine in message.engines]
    else:
        known_spans: list[tuple[float, ...]] = list(batched(timeline.frames, 2, strict=True))
        if not is_frame:
            known_spans = [
                (start_s - CLOCK_TOLERANCE_S, end_s + CLOCK_TOLERANCE_S) for start_s, end_s in known_spans
            ]
            known_spans += batched(spans, 2, strict=True)
        arrival = _record_vote(timeline, known_spans, message)
    if is_newest and arrival is not Arrival.OUTVOTES:
        _extend_spans(timeline, spans, time_s)
    return arrival


def rewind_timeline(timeline: Timeline, time_s: float) -> float:
    """Drop the spans from `time_s` on. Return the latest valid time, which precedes `time_s`."""
    for spans in (timeline.reports, timeline.frames):
        spans[:] = [s for span in batched(spans, 2, strict=True) if span[1] < time_s for s in span]
    timeline.vote_count = 0
    valid_s = max(timeline.reports[-1:] + timeline.frames[-1:], default=time_s - MIN_STRAY_OFFSET_S)
    timeline.complete_after_s = min(timeline.complete_after_s, valid_s)
    return valid_s


def _extend_spans(timeline: Timeline, spans: list[float], time_s: float) -> None:
    if not spans:
        timeline.first_s = min(timeline.first_s, time_s)
    elif time_s <= spans[-1] + MAX_GAP_IN_SPAN_S:
        spans[-1] = time_s
        return
    spans += time_s, time_s
    if len(spans) > 2 * MAX_SPAN_COUNT:
        if spans[1] > timeline.complete_after_s:
            timeline.complete_after_s = spans[1]
        del spans[:2]


def _record_vote(
    timeline: Timeline, known_spans: list[tuple[float, ...]], message: Report | Frame
) -> Arrival:
    time_s = message.time.timestamp()
    if time_s == timeline.first_s or any(time_s == start_s for start_s, _ in known_spans):
        return Arrival.SEEN_TIME
    if any(start_s <= time_s <= end_s for start_s, end_s in known_spans):
        return Arrival.IN_SPAN
    later_spans = [span for span in known_spans if span[0] > time_s]
    offset_s = min((start_s for start_s, _ in later_spans), default=-math.inf) - time_s
    if offset_s <= MIN_STRAY_OFFSET_S or time_s <= timeline.complete_after_s:
        return Arrival.IN_GAP
    if _has_engine_removed_in_gap(timeline, message):
        return Arrival.IN_GAP  # an engine change shows that the gap is real
    if not timeline.vote_count or time_s < timeline.last_vote_s:
        timeline.vote_count = 1
    elif time_s > timeline.last_vote_s:
        timeline.vote_count += 1
    timeline.last_vote_s = time_s
    # A span has at most two votes, so that a misdated flight does not outweigh the frames of the next one.
    opposing_count = sum(1 + (end_s > start_s) for start_s, end_s in later_spans)
    return Arrival.OUTVOTES if timeline.vote_count > opposing_count else Arrival.IN_GAP


def _has_engine_removed_in_gap(timeline: Timeline, message: Report | Frame) -> bool:
    """Return whether `message` names an engine that was replaced during the last long gap of `timeline`.

    A serial that was not installed before the gap is a new engine, unless no serial is known from then.
    """
    earlier_serials = {normalize_serial(serial) for serial in timeline.serials_before_gap if serial}
    return any(
        is_engine_change(timeline.serials_after_gap.get(engine.position), engine.serial)
        and (not earlier_serials or normalize_serial(engine.serial) in earlier_serials)
        for engine in message.engines
    )
