"""Detects exceedances, surges, flameouts and failed starts in frames that arrive after newer ones.

Late samples must not alter the current flight's state, so the detectors process them with a separate state.
"""

from collections.abc import Iterator, Mapping, Sequence
from heapq import merge

import numpy as np

from enginewatch.models.compiled import Record, Records
from enginewatch.processors.flight.detection import Detection, detect_frames
from enginewatch.processors.flight.frame_arrays import FrameArrays
from enginewatch.processors.flight.preprocessing import preprocess_flight
from enginewatch.processors.flight.records import PHASE_LATE, EventCode
from enginewatch.processors.flight.run_state import MIN_SURGE_INTERVAL_S
from enginewatch.processors.ingest.aircraft import FlightState
from enginewatch.processors.schema.messages import Frame

RUN_STATE_CODES = {
    EventCode.SURGE, EventCode.FLAMEOUT, EventCode.HUNG_START, EventCode.FAILED_START,
    EventCode.FAILED_RELIGHT, EventCode.ABORTED_START,
}  # fmt: skip
EXCEEDANCE_CODES = {EventCode.EXCEEDANCE_STARTED, EventCode.EXCEEDANCE_CONTINUES, EventCode.EXCEEDANCE_ENDED}
MAX_EVENT_TIME_COUNT = 64  # the maximum number of saved event times per engine and event code


def add_late_events(
    detection: Detection, arrays: FrameArrays, frames: Sequence[Frame], frame_engines: Records,
    states: Mapping[int, FlightState], models: Records,
) -> Iterator[Record]:  # fmt: skip
    """Yield the events of `detection` and the new events in the late `frames`, in frame order.

    `arrays` and `frame_engines` describe `frames`. `states` is keyed by slot, and is updated.
    """
    slots, is_sample_late = arrays.frames["slot"], arrays.samples["phase"] == PHASE_LATE
    # Samples are in time order, so a frame has late samples only if its first sample is late.
    late_indexes = np.flatnonzero(is_sample_late[arrays.frames["first_sample"]] & ~frame_engines["is_repeat"])
    # A type without a start limit derives one from the hottest take-off, which the first state has learned.
    frame_engines = frame_engines.copy()
    frame_engines["known_takeoff_egt_c"] = detection.results["start_reference_c"]
    late_events = [
        (event, True)
        for index in late_indexes.tolist()
        for event in _detect_late_frame(index, frames, frame_engines, states[slots[index]], models)
    ]
    in_order_events = [(event, False) for event in detection.events]
    for event, is_late in merge(in_order_events, late_events, key=lambda pair: pair[0]["frame"]):
        is_new = event["code"] not in RUN_STATE_CODES or _register_event(event, states[slots[event["frame"]]])
        if is_new or not is_late:
            yield event


def _detect_late_frame(
    index: int, frames: Sequence[Frame], frame_engines: Records, state: FlightState, models: Records
) -> list[Record]:
    preprocessed = preprocess_flight([frames[index]], state.late_flight_record)
    # The frame also precedes the previous late frames, so the late state is reset.
    if preprocessed.arrays.samples["phase"][0] == PHASE_LATE:
        preprocessed, state.late_engine_records = preprocess_flight([frames[index]]), b""
    detection = detect_frames(
        preprocessed, frame_engines[index : index + 1], [state.late_engine_records], models
    )
    ((state.late_flight_record, state.late_engine_records),) = detection.saved_records
    detection.events["frame"] = index
    return [event for event in detection.events if event["code"] in RUN_STATE_CODES | EXCEEDANCE_CODES]


def _register_event(event: Record, state: FlightState) -> bool:
    """Record the time of `event` in `state`. Return False for a duplicate, as in a republished recording."""
    time_s = float(event["time_s"])
    times_s = state.event_times_s.setdefault((int(event["engine"]), int(event["code"])), [])
    if any(abs(time_s - known_s) <= MIN_SURGE_INTERVAL_S for known_s in times_s):
        return False
    times_s.append(time_s)
    del times_s[:-MAX_EVENT_TIME_COUNT]
    return True
