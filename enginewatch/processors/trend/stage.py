"""The trend stage of the pipeline: runs the kernel, and converts its records to events."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.bundle import Baseline
from enginewatch.models.compiled import Record, Records
from enginewatch.processors.checks.findings import Diagnoser
from enginewatch.processors.ingest.aircraft import AircraftState
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.schema.channels import REPORT_CHANNELS
from enginewatch.processors.schema.events import (
    DROP_SOURCE_SUFFIX,
    INTERMITTENT_SOURCE_SUFFIX,
    SECOND_TRACK_SOURCE_SUFFIX,
    ChannelReading,
    Event,
    EventSequence,
    EventType,
    Shift,
)
from enginewatch.processors.schema.outputs import Cause
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.trend.baseline_change import change_baseline
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    EVENT,
    MAX_EVENTS_PER_REPORT,
    ROW_RESULT,
    TREND_SHIFT,
    EventCode,
)
from enginewatch.processors.trend.sources import MARGIN_SOURCE
from enginewatch.processors.trend.state import TRACK
from enginewatch.processors.trend.track_pool import TrackPool
from enginewatch.processors.trend.update import NO_MODEL_CHANGE, SCRATCH, update_tracks

SAME_WASH_S = 14 * DAY_S  # each phase's track detects a wash separately
RECORDED_WASH_WINDOW_S = 30 * DAY_S
RESTORATION_WORK_FIELDS = {EventCode.WASH: "wash_s", EventCode.SHOP_VISIT: "repair_s"}
# Keyed by event code: the default event type, then the type for a new engine, recorded work or air data.
EVENT_TYPES = {
    EventCode.SHIFT_WARNING: (EventType.SHIFT_WARNING, EventType.INSTALLATION_ABNORMAL),
    EventCode.SHIFT_CRITICAL: (EventType.SHIFT_CRITICAL,),
    EventCode.SHIFT_RECOVERED: (EventType.SHIFT_RECOVERED,),
    EventCode.SHIFT_SUPERSEDED: (EventType.SHIFT_SUPERSEDED,),
    EventCode.SHIFT_WAS_WASH: (EventType.SHIFT_WAS_WASH,),
    EventCode.WASH: (EventType.PROBABLE_WASH, EventType.RECORDED_WASH),
    EventCode.SHOP_VISIT: (EventType.PROBABLE_SHOP_VISIT, EventType.RECORDED_SHOP_VISIT),
    EventCode.INTERMITTENT_WARNING: (EventType.INTERMITTENT_WARNING,),
    EventCode.INTERMITTENT_CRITICAL: (EventType.INTERMITTENT_CRITICAL,),
    EventCode.INTERMITTENT_ENDED: (EventType.INTERMITTENT_ENDED,),
    EventCode.MARGIN_DROPPED: (EventType.MARGIN_DROPPED,),
    EventCode.MARGIN_DROP_ENDED: (EventType.MARGIN_DROP_ENDED,),
    EventCode.SENSOR_STUCK: (EventType.SENSOR_STUCK, EventType.AIR_DATA_STUCK),
    EventCode.SENSOR_LOST: (EventType.SENSOR_LOST, EventType.AIR_DATA_LOST),
    EventCode.SENSOR_RECOVERED: (EventType.SENSOR_RECOVERED, EventType.AIR_DATA_RECOVERED),
}


@dataclass(slots=True)
class TrendInput:
    """A batch's reports, each followed by a copy if it has a manufacturer's margin that is not its source."""

    reports: Records
    rows: Records  # the batch's rows, then those of the copies
    origins: NDArray[np.intp]  # the index in the batch of each of `reports`


@dataclass(slots=True)
class TrendResult:
    rows: Records  # a `ROW_RESULT` for each row
    shifts: Records  # a `TREND_SHIFT` for each report
    events: list[Event]


def update_trends(
    batch: MessageBatch, inputs: TrendInput, installations: Installations, tracks: TrackPool,
    models: Records, baselines: Sequence[Baseline | None], diagnosers: Sequence[Diagnoser],
) -> TrendResult:  # fmt: skip
    """Apply the `inputs` of `batch` to `tracks`. The other sequences are indexed like `models`."""
    reports, rows, row_count = inputs.reports, inputs.rows, len(batch.columns.rows)
    result = TrendResult(np.zeros(len(rows), ROW_RESULT), np.zeros(len(reports), TREND_SHIFT), [])
    records, scratch = np.empty(MAX_EVENTS_PER_REPORT + len(reports) // 16, EVENT), np.zeros(1, SCRATCH)
    index, unpacked = 0, np.empty(1, TRACK)
    while index < len(reports):
        index, event_count, model_index, is_unstored = update_tracks(
            reports, rows, index, models, tracks.packed, unpacked, scratch, result.rows, result.shifts,
            records,
        )  # fmt: skip
        for record in records[:event_count]:
            event = _build_event(record, batch, inputs, installations, diagnosers[record["model"]])
            # The other readings of a copy's original can tell a wash from a failing probe.
            is_copy = reports[record["report"]]["first_row"] >= row_count
            if record["code"] not in RESTORATION_WORK_FIELDS or (
                not is_copy and _register_wash(batch.entries[event.message_index].state, event)
            ):
                result.events.append(event)
        if model_index != NO_MODEL_CHANGE:
            report, shift = reports[index], result.shifts[index]
            report_rows = rows[report["first_row"] : report["end_row"]]
            values = change_baseline(unpacked[0], model_index, report_rows, models, baselines)
            shift["is_set"], shift["values"][: len(values)] = True, values
            tracks.write_track(report["track"], unpacked)
        elif is_unstored:
            tracks.write_track(reports["track"][index - 1], unpacked)
    if len(rows) > row_count:
        batch.columns.rows["baseline_pct"] = rows["baseline_pct"][:row_count]  # with the learned baselines
        result.rows, result.shifts = result.rows[:row_count], result.shifts[reports["first_row"] < row_count]
    return result


def _build_event(
    record: Record,
    batch: MessageBatch,
    inputs: TrendInput,
    installations: Installations,
    diagnoser: Diagnoser,
) -> Event:
    index, _, code, group, channel_index, values, is_sister_relative, is_installation, _ = record.item()
    report_index, trended = int(inputs.origins[index]), inputs.reports[index]
    code, columns, report = EventCode(code), batch.columns, batch.reports[report_index]
    header = columns.reports[report_index]
    rows = [
        r
        for r in range(header["first_row"], header["end_row"])
        if group in (AIRCRAFT, columns.engines[r].position)
    ]
    event = Event(
        EVENT_TYPES[code][0], batch.message_of_report[report_index], EventSequence.TREND, report.aircraft,
        report.time, group or None, installations.by_row[rows[0]].serial if group and rows else None,
        source=report.phase + (SECOND_TRACK_SOURCE_SUFFIX if trended["is_second_track"] else ""),
    )  # fmt: skip
    first, second, third, *others = values.tolist()
    if code >= EventCode.MARGIN_DROPPED:
        event.details = Shift(first, nan, nan, is_oem_margin=True)
        event.source += DROP_SOURCE_SUFFIX
    elif code <= EventCode.WASH or code >= EventCode.SHOP_VISIT:
        occurrence_count = channel_index if code >= EventCode.INTERMITTENT_WARNING else 0
        event.details = Shift(
            first,
            second,
            third,
            is_sister_relative,
            other_channels=tuple(others),
            occurrence_count=occurrence_count,
            is_oem_margin=bool(trended["source"] == MARGIN_SOURCE),
        )
        if code >= EventCode.INTERMITTENT_WARNING:
            event.source += INTERMITTENT_SOURCE_SUFFIX
        if code is EventCode.SHIFT_WARNING:
            event.type = EVENT_TYPES[code][is_installation]
        if field := RESTORATION_WORK_FIELDS.get(code):
            is_recorded = columns.rows[field][rows] > report.time.timestamp() - RECORDED_WASH_WINDOW_S
            event.type = EVENT_TYPES[code][bool(is_recorded.any())]
        elif code is not EventCode.INTERMITTENT_ENDED:
            event.causes, event.findings = diagnoser.rank_faults(record["fit"])
    elif group == AIRCRAFT:
        event.type, event.causes = EVENT_TYPES[code][1], (Cause("air_data", 1.0),)
    else:
        channel = REPORT_CHANNELS[channel_index]
        event.details, event.subject = ChannelReading(channel, first, second), channel.name
        event.causes = (Cause(channel.sensor_cause, 1.0),)
    return event


def _register_wash(aircraft: AircraftState, event: Event) -> bool:
    """Record the wash `event` in `aircraft`. Return False if another phase already reported the wash."""
    group, time_s = event.position or AIRCRAFT, event.time.timestamp()
    for known_group, (known_s, known_phase) in aircraft.last_washes.items():
        overlaps = group == AIRCRAFT or known_group in (AIRCRAFT, group)
        if overlaps and known_phase != event.source and time_s - known_s < SAME_WASH_S:
            return False
    aircraft.last_washes[group] = time_s, event.source
    return True
