"""The first pass over frames: finds new samples, screens readings, derives the phase and takes snapshots.

Preprocessing does not depend on engine types or serials, so it runs before installations are resolved.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from enginewatch.models.compiled import Floats, Record, Records, inline_kernel
from enginewatch.models.physics import atmosphere
from enginewatch.processors.flight import phases, power_readings, snapshots
from enginewatch.processors.flight.frame_arrays import FrameArrays, build_frame_arrays
from enginewatch.processors.flight.records import (
    AIRCRAFT_FIELD_COUNT,
    ALTITUDE,
    ANTI_ICE,
    FLAG_IMPLAUSIBLE,
    HOLD_S,
    LOG_DELTA,
    LOG_THETA,
    MACH,
    NO_PHASE,
    PHASE_LATE,
    PHASE_OVERLAP,
    SNAPSHOT_VALUE_COUNT,
    TAT,
)
from enginewatch.processors.flight.state import FLIGHT, NEW_FLIGHT_GAP_S, unpack_records
from enginewatch.processors.ingest.assembly import Segment
from enginewatch.processors.ingest.batch import Snapshot
from enginewatch.processors.ingest.columns import AIR_DATA_RANGES, ENGINE_RANGES, MIN_ZERO_FUEL_FLOW_KG_H
from enginewatch.processors.schema.channels import CHANNEL_COUNT, CHANNEL_NAMES, FUEL_FLOW, N1, N2, N3
from enginewatch.processors.schema.messages import MAX_ENGINES, Frame

# A reading cannot fall from above its threshold to zero within one sample, so such a zero is a dropout.
DROPOUT_THRESHOLDS = np.array(
    [{"egt_c": 150.0, "n1_pct": 20.0, "n2_pct": 20.0}.get(name, math.inf) for name in CHANNEL_NAMES]
)
# A recorder marks an invalid reading with an all-ones word, which decodes to just under a power of two. No
# engine jumps to such a value from more than `MAX_WORD_JUMP` away.
MIN_INVALID_WORDS = np.array(
    [
        {"egt_c": 1000.0, "n1_pct": 120.0, "n2_pct": 120.0, "n3_pct": 120.0}.get(name, math.inf)
        for name in CHANNEL_NAMES
    ]
)
MIN_WORD_MANTISSA, MAX_WORD_JUMP = 0.996, 0.1
STOPPED_N1_PCT, DRIVING_N2_PCT = 5.0, 55.0  # a fan cannot stand still behind a running core
# Without N1, the core speed stands in for it. At idle it is 55 to 72% on turbofans and turboprops alike.
N1_PER_CORE_SPEED = 2.0
SHAFT_CHANNELS = (N1, N2, N3)
TICKS_PER_S = 1e4  # times are rounded to ticks, so that a sample's time does not depend on its frame
GAP_S = 5.0


@dataclass(slots=True)
class PreprocessedFrames:
    arrays: FrameArrays
    flights: Records  # the updated `FLIGHT` record of each aircraft, indexed by `FRAME.slot`
    snapshots: dict[int, list[Snapshot]] = field(default_factory=dict)  # keyed by frame index


def preprocess_frames(segment: Segment) -> PreprocessedFrames | None:
    """Preprocess the frames in `segment`, or return None if it has none. Saved state is not modified."""
    frames = [message for message in segment.messages if type(message) is Frame]
    if not frames:
        return None
    states = {
        message.aircraft: entry.state.flight
        for message, entry in zip(segment.messages, segment.entries, strict=True)
        if type(message) is Frame
    }
    flights = unpack_records([state.flight_record if state else b"" for state in states.values()], FLIGHT, 1)
    slots = {name: slot for slot, name in enumerate(states)}
    return _preprocess_flights(frames, flights, [slots[frame.aircraft] for frame in frames])


def preprocess_flight(frames: Sequence[Frame], flight_record: bytes = b"") -> PreprocessedFrames:
    """Preprocess one aircraft's `frames`, starting from its saved `flight_record` or from an empty state."""
    return _preprocess_flights(frames, unpack_records([flight_record], FLIGHT, 1), [0] * len(frames))


def _preprocess_flights(frames: Sequence[Frame], flights: Records, slots: list[int]) -> PreprocessedFrames:
    arrays = build_frame_arrays(frames)
    arrays.frames["slot"], air = slots, arrays.air
    records = np.empty(
        len(arrays.samples) // snapshots.MIN_SAMPLE_COUNT + 2 * len(flights), snapshots.SNAPSHOT
    )
    power_values = power_readings.gather_readings(frames, arrays.frames, len(arrays.samples))
    snapshot_count = _preprocess_samples(
        arrays.frames, arrays.samples, air, arrays.values, arrays.medians, power_values, flights,
        np.empty((MAX_ENGINES, CHANNEL_COUNT, arrays.frames["sample_count"].max())),
        np.empty(SNAPSHOT_VALUE_COUNT), records,
    )  # fmt: skip
    air[LOG_THETA] = np.log(atmosphere.compute_temperature_ratio(air[TAT]))
    air[LOG_DELTA] = np.log(atmosphere.compute_pressure_ratio(air[ALTITUDE], air[MACH]))
    result = PreprocessedFrames(arrays, flights)
    for record in records[:snapshot_count]:
        index = int(record["frame"])
        result.snapshots.setdefault(index, []).append(snapshots.build_snapshot(record, frames[index]))
    return result


@inline_kernel
def _preprocess_samples(
    frames: Records, samples: Records, air: Floats, values: Floats, medians: Floats, power_values: Floats,
    flights: Records, latest: Floats, current: Floats, completed: Records,
) -> int:  # fmt: skip
    """Return the number of snapshots written to `completed`.

    `latest` is scratch space for the last plausible reading at each engine, channel and sample of a frame,
    and `current` for one sample.
    """
    snapshot_count = 0
    for index in range(len(frames)):
        frame = frames[index]
        flight, first = flights[frame.slot], frame.first_sample
        frame.phase, has_gap = frame.given_phase, False
        for n in range(frame.sample_count):
            sample = samples[first + n]
            _advance_clock(flight.clock, sample, frame.start_s + n / frame.rate_hz, 1 / frame.rate_hz)
            _screen_air_data(flight.screening, sample, air, first + n)
            has_gap |= sample.follows_gap
        for engine in range(MAX_ENGINES):
            for k in range(CHANNEL_COUNT):  # N2 precedes N1, whose screening needs it
                if frame.value_offsets[engine, k] >= 0 or has_gap or k in SHAFT_CHANNELS:
                    _screen_channel(flight.screening, frame, engine, k, samples, air, values, medians, latest)

        for n in range(frame.sample_count):
            sample = samples[first + n]
            if sample.phase < 0:
                continue
            _forget_before_gap(flight, sample)
            max_n1_pct = _find_max_n1_pct(frame, n, medians, latest)
            phases.update_phase(
                flight.phase, sample, frame.given_phase, air[ALTITUDE, first + n], air[MACH, first + n],
                sample.is_mach_constant, max_n1_pct,
            )  # fmt: skip
            frame.new_sample_count, frame.phase = frame.new_sample_count + 1, sample.phase
            for k in range(AIRCRAFT_FIELD_COUNT):
                current[k] = air[k, first + n]
            for engine in range(MAX_ENGINES if snapshots.is_pending(flight.snapshot, sample.phase) else 0):
                for k in range(CHANNEL_COUNT):
                    current[AIRCRAFT_FIELD_COUNT + CHANNEL_COUNT * engine + k] = get_value(
                        medians, frame.value_offsets[engine, k], n
                    )
            phase = snapshots.update_snapshot_window(
                flight, sample, current, power_values[first + n], max_n1_pct
            )
            if phase != NO_PHASE:
                snapshot = completed[snapshot_count]
                snapshot.frame, snapshot.sample, snapshot.phase = index, n, phase
                snapshot.time_s, snapshot.departed_s = sample.time_s, flight.phase.departed_s
                for k in range(SNAPSHOT_VALUE_COUNT):
                    snapshot.values[k] = flight.snapshot.best_means[phase, k]
                for k in range(power_readings.VALUE_COUNT):
                    snapshot.power_values[k] = flight.power.best_means[phase, k]
                snapshot_count += 1
    return snapshot_count


@inline_kernel
def get_value(values: Floats, offset: int, n: int) -> float:
    """Return sample `n` of the channel at `offset` in `values`, or NaN if the channel is absent."""
    # An unsigned index needs no check for a negative value.
    return float(values[np.uint64(offset + n)]) if offset >= 0 else math.nan


@inline_kernel
def _find_max_n1_pct(frame: Record, n: int, medians: Floats, latest: Floats) -> float:
    """Return the highest N1 at sample `n`, or what the highest core speed implies if there is never N1."""
    max_n1_pct, max_speed_pct, has_n1 = math.nan, math.nan, False
    for engine in range(MAX_ENGINES):
        n1_pct = get_value(medians, frame.value_offsets[engine, N1], n)
        if n1_pct > max_n1_pct or math.isnan(max_n1_pct):
            max_n1_pct = n1_pct
    if not math.isnan(max_n1_pct):
        return max_n1_pct
    for engine in range(MAX_ENGINES):
        has_n1 |= frame.output_offsets[engine] >= 0 and not math.isnan(latest[engine, N1, n])
        core = N2 if math.isnan(latest[engine, N3, n]) else N3
        speed_pct = get_value(medians, frame.value_offsets[engine, core], n)
        if speed_pct > max_speed_pct or math.isnan(max_speed_pct):
            max_speed_pct = speed_pct
    return math.nan if has_n1 else 100 + N1_PER_CORE_SPEED * (max_speed_pct - 100)


@inline_kernel
def _advance_clock(clock: Record, sample: Record, time_s: float, period_s: float) -> None:
    """Set the times of `sample`, and a negative phase unless it is newer than the last sample of `clock`."""
    sample.time_s = time_s = np.rint(time_s * TICKS_PER_S) / TICKS_PER_S
    sample.elapsed_s = time_s - clock.last_sample_s
    if sample.elapsed_s < 0.5 * min(period_s, 1.0):
        sample.phase = PHASE_OVERLAP if time_s >= clock.contiguous_since_s else PHASE_LATE
        return
    if sample.elapsed_s > 1.5 * period_s:
        clock.contiguous_since_s = time_s
    sample.follows_gap = sample.elapsed_s > max(GAP_S, 3 * period_s)
    sample.starts_flight = sample.elapsed_s > NEW_FLIGHT_GAP_S or clock.last_sample_s == 0
    clock.last_sample_s = time_s


@inline_kernel
def _forget_before_gap(flight: Record, sample: Record) -> None:
    if sample.follows_gap:
        flight.phase.lagged_altitude_ft, flight.phase.transition_s = math.nan, 0.0
    if sample.starts_flight:
        flight.phase.phase, flight.phase.departed_s = NO_PHASE, sample.time_s - NEW_FLIGHT_GAP_S / 2
        for phase in range(2):
            flight.snapshot.is_emitted[phase], flight.snapshot.best_rank[phase] = False, -math.inf


@inline_kernel
def _screen_air_data(screening: Record, sample: Record, air: Floats, column: int) -> None:
    """Remove the implausible values in `column` of `air`, and hold the last value of each missing one."""
    is_new = sample.phase >= 0
    sample.is_mach_constant = not abs(air[MACH, column] - screening.held_air[MACH]) > 0
    for k in range(AIRCRAFT_FIELD_COUNT):
        if k < ANTI_ICE and not AIR_DATA_RANGES[k, 0] <= air[k, column] <= AIR_DATA_RANGES[k, 1]:
            air[k, column] = math.nan
        if is_new and not math.isnan(air[k, column]):
            screening.held_air[k], screening.held_air_s[k] = air[k, column], sample.time_s
        elif is_new and sample.time_s - screening.held_air_s[k] <= HOLD_S:
            air[k, column] = screening.held_air[k]


@inline_kernel
def _screen_channel(
    screening: Record, frame: Record, engine: int, channel: int, samples: Records, air: Floats,
    values: Floats, medians: Floats, latest: Floats,
) -> None:  # fmt: skip
    """Replace the implausible `values` of one channel in `frame` with NaN, and fill its `medians`."""
    offset, first = frame.value_offsets[engine, channel], frame.first_sample
    older, old = screening.recent[engine, channel, 0], screening.recent[engine, channel, 1]
    lowest, highest = ENGINE_RANGES[channel, 0], ENGINE_RANGES[channel, 1]
    dropout_threshold, min_invalid_word = DROPOUT_THRESHOLDS[channel], MIN_INVALID_WORDS[channel]
    # No rule below applies to a value strictly between these bounds, which nearly all are.
    min_usual, max_usual = (
        max(lowest, STOPPED_N1_PCT if channel == N1 else 0.0),
        min(highest, min_invalid_word),
    )
    latest_of_channel = latest[engine, channel]
    for n in range(frame.sample_count):
        sample, value = samples[np.uint64(first + n)], get_value(values, offset, n)
        is_new = sample.phase >= 0
        if sample.follows_gap:
            older = old = math.nan
        if value <= min_usual or value >= max_usual:
            if channel == FUEL_FLOW and MIN_ZERO_FUEL_FLOW_KG_H <= value < 0:
                value = 0.0
            # After a gap there is no previous reading, but at flying speed even a stopped engine windmills.
            was_turning = old >= dropout_threshold or (
                math.isnan(old) and dropout_threshold < math.inf and air[MACH, first + n] > phases.FLYING_MACH
            )
            is_dropout = is_new and value == 0 and was_turning
            if channel == N1 and is_new and value < STOPPED_N1_PCT:
                is_dropout |= latest[engine, N2, n] > DRIVING_N2_PCT
            if value >= min_invalid_word and not (is_new and abs(value - old) < MAX_WORD_JUMP * value):
                is_dropout |= math.frexp(value)[0] >= MIN_WORD_MANTISSA
            if value < lowest or value > highest or is_dropout:
                frame.screening_flags[engine] |= FLAG_IMPLAUSIBLE
                value = math.nan
            values[offset + n] = value
        median = math.nan
        if is_new and not math.isnan(value):
            median = math.nan if math.isnan(older) else max(min(older, old), min(max(older, old), value))
            older, old = old, value
        if offset >= 0:
            medians[np.uint64(offset + n)] = median
        latest_of_channel[n] = old
    screening.recent[engine, channel, 0], screening.recent[engine, channel, 1] = older, old
