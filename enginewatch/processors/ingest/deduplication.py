"""Marks repeated and late messages, in input order."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from enginewatch.processors.ingest.aircraft import AircraftState, FlightState
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.columns import SAME_MOMENT_S
from enginewatch.processors.ingest.frame_fingerprints import compute_format_1_fingerprint
from enginewatch.processors.ingest.maintenance import get_event_id, register_event_id
from enginewatch.processors.ingest.timeline import CLOCK_TOLERANCE_S
from enginewatch.processors.schema.input_limits import MAX_FINGERPRINT_COUNT
from enginewatch.processors.schema.messages import Frame, MaintenanceEvent, Report
from enginewatch.processors.schema.outputs import CRUISE, TAKEOFF

FINGERPRINT_BYTES = 4
MAX_FINGERPRINTS_BYTES = MAX_FINGERPRINT_COUNT * FINGERPRINT_BYTES
# A report up to this many seconds after a snapshot of its phase belongs to the same flight. Keyed by phase.
SAME_FLIGHT_S = {TAKEOFF: 900.0, CRUISE: 3600.0}


@dataclass(slots=True)
class Ordering:
    """The duplicate and ordering status of a batch's messages. All keys and members are message indexes."""

    repeats: set[int] = field(default_factory=set)
    out_of_order: set[int] = field(default_factory=set)  # older than the aircraft's latest message
    # Reports that are out of order by more than `SAME_MOMENT_S`, and frames with no new sample.
    late: set[int] = field(default_factory=set)
    # Late messages whose fingerprints may have been evicted.
    possible_repeats: set[int] = field(default_factory=set)
    # Take-off and cruise reports of aircraft that send frames. Frame scores copy their health class.
    health_sources: set[int] = field(default_factory=set)
    # Snapshot time of each report that follows a snapshot of the same flight and phase.
    snapshot_times_s: dict[int, float] = field(default_factory=dict)
    received_after_s: dict[int, float] = field(default_factory=dict)  # `latest_s` at each maintenance event


def deduplicate_messages(
    batch: MessageBatch, new_sample_counts: Sequence[int], frame_fingerprints: Sequence[bytes]
) -> Ordering:
    """Mark the repeated and late messages of `batch`. The other arguments are indexed by frame."""
    ordering, table = Ordering(), batch.columns.reports
    headers = zip(table["time_s"].tolist(), table["phase"].tolist(), batch.columns.fingerprints, strict=True)
    frame_headers, supplements = zip(new_sample_counts, frame_fingerprints, strict=True), batch.supplements
    for index, (message, entry) in enumerate(zip(batch.messages, batch.entries, strict=True)):
        aircraft = entry.state
        if type(message) is Report:
            time_s, phase, fingerprint = next(headers)
            is_repeat = index not in supplements and (
                not _register_fingerprint(aircraft, time_s, fingerprint)
                or (
                    aircraft.flight
                    and not _register_flight_report(batch, ordering, index, phase, aircraft.flight)
                )
            )
            is_late = time_s < aircraft.latest_s - SAME_MOMENT_S
        elif type(message) is Frame:
            new_sample_count, fingerprint = next(frame_headers)
            time_s, is_late = message.time.timestamp(), not new_sample_count
            if aircraft.flight is None:
                aircraft.flight = FlightState(last_report_s=[aircraft.latest_s] * len(SAME_FLIGHT_S))
            is_repeat = is_late and _has_fingerprint(aircraft, compute_format_1_fingerprint(message))
            is_repeat = is_repeat or (not _register_fingerprint(aircraft, time_s, fingerprint) and is_late)
        else:
            if isinstance(message, MaintenanceEvent):
                ordering.received_after_s[index] = aircraft.latest_s
                if not register_event_id(aircraft, get_event_id(message)):
                    ordering.repeats.add(index)
            continue
        if is_repeat:
            ordering.repeats.add(index)
            continue
        if time_s >= aircraft.latest_s:
            aircraft.latest_s = time_s
        else:
            ordering.out_of_order.add(index)
        if is_late:
            ordering.late.add(index)
            if len(aircraft.fingerprints) == MAX_FINGERPRINTS_BYTES:
                ordering.possible_repeats.add(index)
    return ordering


def count_outcomes(batch: MessageBatch, ordering: Ordering) -> Counter[str]:
    """Count the input messages of `batch` by their outcome in `ordering`."""
    derived = batch.supplements | batch.snapshots.keys()
    repeats, late, maintenance = (
        ordering.repeats - derived,
        ordering.late - derived,
        ordering.received_after_s,
    )
    message_count = len(batch.reports) + len(batch.frames) - len(derived)
    scored_count = message_count - len(repeats - maintenance.keys()) - len(late)
    maintenance_count = len(maintenance.keys() - repeats)
    return +Counter(scored=scored_count, repeat=len(repeats), late=len(late), maintenance=maintenance_count)


def _has_fingerprint(aircraft: AircraftState, fingerprint: bytes) -> bool:
    offset = aircraft.fingerprints.find(fingerprint)
    while offset > 0 and offset % FINGERPRINT_BYTES:
        offset = aircraft.fingerprints.find(fingerprint, offset + 1)
    return offset >= 0


def _register_fingerprint(aircraft: AircraftState, time_s: float, fingerprint: bytes) -> bool:
    """Add `fingerprint` to `aircraft.fingerprints`. Return False if it is already present."""
    if time_s <= aircraft.latest_s and _has_fingerprint(aircraft, fingerprint):
        return False
    recent = aircraft.fingerprints
    recent += fingerprint
    if len(recent) > MAX_FINGERPRINTS_BYTES:
        del recent[:FINGERPRINT_BYTES]
    return True


def _register_flight_report(
    batch: MessageBatch, ordering: Ordering, index: int, phase: int, flight: FlightState
) -> bool:
    """Register report `index` in `flight`. Return False for a snapshot whose flight has a `phase` report."""
    if phase not in SAME_FLIGHT_S:
        return True
    ordering.health_sources.add(index)
    time_s = batch.messages[index].time.timestamp()
    if snapshot := batch.snapshots.get(index):
        start_s = snapshot.departed_s - CLOCK_TOLERANCE_S
        if flight.last_report_s[phase] >= start_s:
            return False
        flight.snapshot_windows[phase] = start_s, time_s
        return True
    start_s, snapshot_s = flight.snapshot_windows.get(phase, (math.inf, math.inf))
    is_next_flight = phase == CRUISE and flight.last_report_s[TAKEOFF] > snapshot_s
    if start_s <= time_s <= snapshot_s + SAME_FLIGHT_S[phase] and not is_next_flight:
        ordering.snapshot_times_s[index] = snapshot_s
    flight.last_report_s[phase] = max(flight.last_report_s[phase], time_s)
    return True
