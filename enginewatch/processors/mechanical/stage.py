"""The oil and vibration stage of the pipeline: runs the kernel, and converts its output to events."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Records
from enginewatch.processors.checks.limits import COLLAPSE_FRACTION
from enginewatch.processors.ingest.aircraft import AircraftState
from enginewatch.processors.ingest.batch import MessageBatch
from enginewatch.processors.ingest.deduplication import Ordering
from enginewatch.processors.ingest.installations import Installations
from enginewatch.processors.mechanical import records
from enginewatch.processors.mechanical.records import READING_INDEXES, KernelEvent, Status
from enginewatch.processors.mechanical.update import update_states
from enginewatch.processors.schema.channels import ENGINE_CHANNELS
from enginewatch.processors.schema.events import ChannelReading, Event, EventSequence, EventType
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import PHASES

TAT_INPUT = 1  # an index into `ReportColumns.inputs`
# Keyed by status: the event type for oil, then for vibration.
EVENT_TYPES = {
    Status.NORMAL: (EventType.OIL_RECOVERED, EventType.VIBRATION_RECOVERED),
    Status.SHIFTED: (EventType.OIL_SHIFTED, EventType.VIBRATION_SHIFTED),
    Status.INTERMITTENT: (EventType.OIL_INTERMITTENT, EventType.VIBRATION_INTERMITTENT),
    Status.UNLIKE_SISTERS: (EventType.OIL_UNLIKE_SISTERS, EventType.VIBRATION_UNLIKE_SISTERS),
    Status.COLLAPSED: (EventType.OIL_PRESSURE_COLLAPSED,),
    Status.STOPPED: (EventType.READING_STOPPED,) * 2,
    Status.RESUMED: (EventType.SENSOR_RECOVERED,) * 2,
}


@dataclass(slots=True)
class MechanicalResult:
    rows: Records  # a `ROW_RESULT` for each row; NaN where a channel is not trended
    events: list[Event] = field(default_factory=list)


def update_mechanical_trends(
    batch: MessageBatch, ordering: Ordering, installations: Installations, settings: Records
) -> MechanicalResult:
    """Apply the reports of `batch` to their aircraft. `settings` is indexed by profile and channel."""
    columns = batch.columns
    reports, rows = columns.reports, columns.rows
    result = MechanicalResult(
        np.full((len(rows), 2 * records.CHANNEL_COUNT), np.nan).view(records.ROW_RESULT).ravel()
    )
    _, first_reports, slot_indexes = np.unique(reports["slot"], return_index=True, return_inverse=True)
    aircraft = [batch.entries[batch.message_of_report[index]].state for index in first_reports.tolist()]
    # An aircraft has no state, and costs nothing, until its first oil or vibration reading.
    is_active = np.array([bool(state.mechanical) for state in aircraft], bool)
    has_reading = ~np.isnan(rows["readings"][:, READING_INDEXES]).all(axis=1)
    first_readings = np.where(is_active, 0, len(reports))
    np.minimum.at(
        first_readings, slot_indexes[columns.report_of_row[has_reading]], columns.report_of_row[has_reading]
    )
    is_active = first_readings < len(reports)
    if not is_active.any():
        return result

    state_indexes = (np.cumsum(is_active) - 1)[slot_indexes]
    state_indexes[reports["is_repeat"] | (np.arange(len(reports)) < first_readings[slot_indexes])] = -1
    if ordering.possible_repeats:
        state_indexes[[index in ordering.possible_repeats for index in batch.message_of_report]] = -1
    active = [aircraft[index] for index in np.flatnonzero(is_active).tolist()]
    states = records.unpack_states([state.mechanical for state in active])
    events = update_states(
        reports, rows, columns.inputs[:, TAT_INPUT].copy(), state_indexes, states, settings,
        np.zeros(MAX_ENGINES, records.UNIT), result.rows,
    )  # fmt: skip
    for state, packed in zip(active, records.pack_states(states), strict=True):
        state.mechanical = packed
    result.events = [_build_event(event, batch, installations) for event in events]
    return result


def _build_event(event: KernelEvent, batch: MessageBatch, installations: Installations) -> Event:
    row, phase, k, status, reading, expected, report_count = event
    report_index, channel = batch.columns.report_of_row[row], ENGINE_CHANNELS[READING_INDEXES[k]]
    report = batch.reports[report_index]
    details = ChannelReading(channel, reading, expected, report_count=report_count)
    return Event(
        EVENT_TYPES[Status(status)][k >= records.FAN_VIBRATION], batch.message_of_report[report_index],
        EventSequence.MECHANICAL, report.aircraft, report.time, batch.columns.engines[row].position,
        installations.by_row[row].serial, details, channel.name, PHASES[phase],
    )  # fmt: skip


def escalate_collapse(event: Event) -> Event:
    """Return the in-flight `event`, as a collapse if it is an oil pressure shift that is deep enough."""
    match event.type, event.details:
        case EventType.OIL_SHIFTED_IN_FLIGHT, ChannelReading(channel, value, expected) if (
            channel.name == "oil_pressure_psi" and value < COLLAPSE_FRACTION * expected
        ):
            return structs.replace(event, type=EventType.OIL_PRESSURE_COLLAPSED)
    return event


def read_trends(
    aircraft: Sequence[AircraftState], engines: NDArray[np.intp], numbers: NDArray[np.intp]
) -> Floats:
    """Return the trends of each of `engines` (indexes) on `aircraft`, with installation `numbers`.

    Each channel is read from the first phase that has it, and is NaN if none does.
    """
    states = records.unpack_states([state.mechanical for state in aircraft])
    indexes = np.arange(len(aircraft))
    series = states["series"][indexes, :, engines]
    is_known = (series["last_reading_s"] != 0) & ~series["is_stopped"]
    is_known &= (states["installation"][indexes, engines] == numbers)[:, None, None]
    trends = np.where(is_known, series["smoothed_deviation"].astype(float), np.nan)
    trends[..., records.PRESSURE] = 100 * np.expm1(trends[..., records.PRESSURE] / 100)
    return np.take_along_axis(trends, is_known.argmax(axis=1)[:, None], axis=1)[:, 0]


def rewind_mechanical_trends(aircraft: AircraftState, valid_s: float) -> None:
    """Clamp the timestamps in the oil and vibration state of `aircraft` to `valid_s`."""
    states = records.unpack_states([aircraft.mechanical])
    for name in records.TIMESTAMP_FIELDS:
        states["series"][name] = np.minimum(states["series"][name], valid_s)
    (aircraft.mechanical,) = records.pack_states(states)
