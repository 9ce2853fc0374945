"""The in-flight stage of the pipeline: runs the detectors, and converts their records to events."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
from msgspec import structs

from enginewatch.models.compiled import Floats, Record, Records
from enginewatch.processors.checks.findings import Diagnoser
from enginewatch.processors.checks.limits import get_limit_field
from enginewatch.processors.flight import summary
from enginewatch.processors.flight.detection import FRAME_ENGINES, detect_frames
from enginewatch.processors.flight.late_frames import add_late_events
from enginewatch.processors.flight.preprocessing import PreprocessedFrames
from enginewatch.processors.flight.records import ALL_ENGINES, FORMAT_1_SHIFT_SUBJECT, EventCode
from enginewatch.processors.ingest.aircraft import REMOVED, FlightState
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.schema import events as ev
from enginewatch.processors.schema.channels import EGT, ENGINE_CHANNELS, N1, N2, OIL_PRESSURE, VIBRATION
from enginewatch.processors.schema.events import Event, EventSequence, EventType, LimitKind
from enginewatch.processors.schema.identity import is_about_engine
from enginewatch.processors.schema.outputs import Cause, FlightSummary

# Limit checks and divergence detection need these channels. A fault of any other sensor has severity `info`.
WARNING_CHANNELS = (EGT, N1, N2)
# Keyed by event code: the default event type, then the type for a hot start, vibration or all engines.
EVENT_TYPES = {
    EventCode.EXCEEDANCE_STARTED: (EventType.LIMIT_EXCEEDED, EventType.HOT_START),
    EventCode.EXCEEDANCE_CONTINUES: (EventType.EXCEEDANCE_CONTINUES, EventType.HOT_START_CONTINUES),
    EventCode.EXCEEDANCE_ENDED: (EventType.EXCEEDANCE_ENDED, EventType.HOT_START_ENDED),
    EventCode.DIVERGENCE_WARNING: (EventType.DIVERGENCE_WARNING, EventType.ALL_ENGINES_SHIFTED),
    EventCode.DIVERGENCE_CRITICAL: (EventType.DIVERGENCE_CRITICAL,),
    EventCode.DIVERGENCE_ENDED: (EventType.DIVERGENCE_ENDED, EventType.ALL_ENGINES_RECOVERED),
    EventCode.SENSOR_LOST: (EventType.SENSOR_LOST_IN_FLIGHT,),
    EventCode.SENSOR_STUCK: (EventType.SENSOR_STUCK_IN_FLIGHT,),
    EventCode.SENSOR_RECOVERED: (EventType.SENSOR_RECOVERED,),
    EventCode.LEVEL_SHIFTED: (EventType.OIL_SHIFTED_IN_FLIGHT, EventType.VIBRATION_SHIFTED_IN_FLIGHT),
    EventCode.LEVEL_RECOVERED: (EventType.OIL_RECOVERED, EventType.VIBRATION_RECOVERED),
    EventCode.SURGE: (EventType.SURGE,),
    EventCode.FLAMEOUT: (EventType.FLAMEOUT,),
    EventCode.HUNG_START: (EventType.HUNG_START,),
    EventCode.FAILED_START: (EventType.FAILED_START,),
    EventCode.FAILED_RELIGHT: (EventType.FAILED_RELIGHT,),
    EventCode.ABORTED_START: (EventType.FAILED_START,),
}
START_TYPES = EventType.START_SHIFTED, EventType.START_RECOVERED
VIBRATION_TYPES = EventType.VIBRATION_PEAK_SHIFTED, EventType.VIBRATION_PEAK_RECOVERED
# Keyed by summary metric: the event types, the subject of the alert that they join, and the metric's channel.
METRIC_EVENTS = {
    summary.START_DURATION: (START_TYPES, "", ENGINE_CHANNELS[N2]._replace(label="Start time", unit=" s")),
    summary.START_PEAK_EGT: (START_TYPES, "", ENGINE_CHANNELS[EGT]._replace(label="Peak EGT at start")),
    summary.TAKEOFF_PEAK_EGT: (
        (EventType.TAKEOFF_PEAK_SHIFTED, EventType.TAKEOFF_PEAK_RECOVERED), "",
        ENGINE_CHANNELS[EGT]._replace(label="Peak EGT at take-off"),
    ),
    summary.PEAK_VIBRATION: (
        VIBRATION_TYPES, "vibration", ENGINE_CHANNELS[VIBRATION]._replace(label="Peak vibration"),
    ),
    summary.PEAK_VIBRATION_N1: (
        VIBRATION_TYPES, "vibration",
        ENGINE_CHANNELS[VIBRATION]._replace(label="N1 at peak vibration", unit="%"),
    ),
    summary.MIN_OIL_PRESSURE: (
        (EventType.MIN_OIL_PRESSURE_SHIFTED, EventType.MIN_OIL_PRESSURE_RECOVERED), "oil_pressure_psi",
        ENGINE_CHANNELS[OIL_PRESSURE]._replace(label="Minimum oil pressure"),
    ),
    summary.STEADY_EGT: (
        (EventType.STEADY_EGT_SHIFTED, EventType.STEADY_EGT_RECOVERED), "", ENGINE_CHANNELS[EGT],
    ),
}  # fmt: skip


@dataclass(slots=True)
class FlightResult:
    """The output of the in-flight stage.

    Each sequence except `events` and `summaries` is indexed by frame row: one engine in one frame.
    """

    outputs: Floats  # one row per per-sample score field
    output_offsets: list[int]
    flags: list[int]
    alert_flags: list[int]  # flags set by the in-flight detectors only
    profiles: Sequence[int]
    events: list[Event] = field(default_factory=list)
    summaries: dict[int, list[FlightSummary]] = field(default_factory=dict)  # keyed by frame row


def update_flights(
    frames: PreprocessedFrames, batch: MessageBatch, ordering: Ordering, installations: Installations,
    profiles: Sequence[int], models: Records, diagnosers: Sequence[Diagnoser],
) -> FlightResult:  # fmt: skip
    """Run the detectors over `frames`, and save the new state in the aircraft of `batch`.

    `profiles` contains each frame row's index into `models` and `diagnosers`.
    """
    arrays = frames.arrays
    rows = arrays.frame_of_row, arrays.engine_of_row
    frame_engines = np.zeros(len(arrays.frames), FRAME_ENGINES)
    frame_engines["is_repeat"] = [index in ordering.repeats for index in batch.message_of_frame]
    frame_engines["installation"][rows] = [engine.number + 1 for engine in installations.by_frame_row]
    frame_engines["model"][rows] = profiles
    frame_engines["shared_model"] = frame_engines["model"].max(axis=1)
    if installations.work:
        frame_engines["work_s"][rows] = _list_work_times_s(batch, installations)
    states: dict[int, FlightState] = {}
    for slot, index in zip(arrays.frames["slot"].tolist(), batch.message_of_frame, strict=True):
        states[slot] = batch.entries[index].state.flight or FlightState()

    detection = detect_frames(frames, frame_engines, [s.engine_records for s in states.values()], models)
    for slot, state in states.items():
        state.flight_record, state.engine_records = detection.saved_records[slot]
    records = add_late_events(detection, arrays, batch.frames, frame_engines, states, models)

    columns = (arrays.frames["output_offsets"], detection.results["flags"], detection.results["alert_flags"])
    offsets, flags, alert_flags = (column[rows].tolist() for column in columns)
    result = FlightResult(detection.outputs, offsets, flags, alert_flags, profiles)
    for record in records:
        frame_rows = np.flatnonzero(arrays.frame_of_row == record["frame"])
        engine_rows = frame_rows[arrays.engine_of_row[frame_rows] == record["engine"]].tolist()
        if record["code"] == EventCode.FLIGHT_SUMMARY:
            values = record["values"][: summary.STEADY_EGT].round(3).tolist()
            for row in engine_rows:
                time = datetime.fromtimestamp(record["time_s"], UTC)
                result.summaries.setdefault(row, []).append(FlightSummary(time, *values))
            continue
        event = _build_event(record, batch, diagnosers[profiles[(engine_rows or frame_rows.tolist())[0]]])
        if engine_rows:  # the frame may omit the engine
            installation = installations.by_frame_row[engine_rows[0]]
            event.serial, event.is_engine_removed = installation.serial, installation.number == REMOVED
        result.events.append(event)
        if event.type is EventType.DIVERGENCE_ENDED:
            result.events.append(structs.replace(event, subject=FORMAT_1_SHIFT_SUBJECT))
    return result


def _list_work_times_s(batch: MessageBatch, installations: Installations) -> list[float]:
    """Return, for each frame row, the time of the latest work on its engine before its frame, or 0."""
    times_s: list[float] = []
    for frame, index in zip(batch.frames, batch.message_of_frame, strict=True):
        done = [
            w
            for w in installations.work.get(index, ())
            if w.kind != "other" and w.time_s <= frame.time.timestamp()
        ]
        for engine in frame.engines:
            serial = installations.by_frame_row[len(times_s)].serial
            own = (w.time_s for w in done if is_about_engine(w.position, w.serial, engine.position, serial))
            times_s.append(max(own, default=0.0))
    return times_s


def _build_event(record: Record, batch: MessageBatch, diagnoser: Diagnoser) -> Event:
    code, is_common = EventCode(record["code"]), bool(record["engine"] == ALL_ENGINES)
    source, subject = ev.FRAMES_SOURCE, ""
    if code in EVENT_TYPES:
        event_type, channel = EVENT_TYPES[code][is_common], ENGINE_CHANNELS[record["channel"]]
    else:  # each metric is a source, so that a joined alert resolves only when all of them have recovered
        event_types, subject, channel = METRIC_EVENTS[record["channel"]]
        event_type, source = event_types[code is EventCode.SUMMARY_RECOVERED], f"summary/{record['channel']}"
    a, b, c, sister_count = record["values"][:4].tolist()
    index, time = batch.message_of_frame[record["frame"]], datetime.fromtimestamp(record["time_s"], UTC)
    event = Event(
        event_type, index, EventSequence.FLIGHT, batch.messages[index].aircraft, time,
        None if is_common else int(record["engine"]) + 1, subject=subject, source=source,
    )  # fmt: skip
    # Order the event after the frame's earlier snapshots, so that their health class does not depend on frame
    # length.
    while (snapshot := batch.snapshots.get(event.message_index + 1)) and snapshot.report.time < time:
        event.message_index, event.sequence = event.message_index + 1, EventSequence.AFTER_SNAPSHOT

    match code:
        case EventCode.EXCEEDANCE_STARTED | EventCode.EXCEEDANCE_CONTINUES | EventCode.EXCEEDANCE_ENDED:
            kind, is_start = LimitKind(int(c)), code is EventCode.EXCEEDANCE_STARTED
            details = (
                ev.Exceedance(channel, kind, a, limit=b)
                if is_start
                else ev.Exceedance(channel, kind, a, duration_s=b)
            )
            event.details, event.subject = details, get_limit_field(details)
            event.type = EVENT_TYPES[code][kind in (LimitKind.START, LimitKind.HOTTEST_TAKEOFF)]
        case EventCode.SUMMARY_SHIFTED | EventCode.SUMMARY_RECOVERED if (
            record["channel"] != summary.STEADY_EGT
        ):
            event.details = ev.ChannelReading(channel, a, b)
        case (
            EventCode.DIVERGENCE_WARNING | EventCode.DIVERGENCE_CRITICAL | EventCode.DIVERGENCE_ENDED
            | EventCode.SUMMARY_SHIFTED | EventCode.SUMMARY_RECOVERED
        ):  # fmt: skip
            event.details = shift = ev.Shift(a, b, c, sister_count=int(sister_count))
            if not is_common:  # the signatures describe one engine against its sisters
                event.causes, event.findings = diagnoser.diagnose_in_flight(shift)
        case EventCode.SENSOR_LOST | EventCode.SENSOR_STUCK | EventCode.SENSOR_RECOVERED:
            event.details, event.subject = ev.ChannelReading(channel, a, b, c), channel.name
            event.causes = (Cause(channel.sensor_cause, 1.0),)
            event.severity = None if record["channel"] in WARNING_CHANNELS else "info"
        case EventCode.LEVEL_SHIFTED | EventCode.LEVEL_RECOVERED:
            event.details, event.subject = ev.ChannelReading(channel, a, b, c), channel.name
            event.type = EVENT_TYPES[code][bool(record["channel"] == VIBRATION)]
        case EventCode.SURGE:
            event.details = ev.EngineReadings(egt_c=a, n1_pct=b, n2_pct=c)
        case EventCode.FLAMEOUT:
            event.details = ev.EngineReadings(n2_pct=a, egt_c=b, fuel_flow_kg_h=c)
        case (
            EventCode.HUNG_START | EventCode.FAILED_START | EventCode.FAILED_RELIGHT | EventCode.ABORTED_START
        ):
            event.details = ev.EngineReadings(n2_pct=a, egt_c=b, duration_s=c)
            event.severity = "info" if code is EventCode.ABORTED_START else None
    return event
