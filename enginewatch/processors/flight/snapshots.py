"""Builds each flight's take-off and cruise snapshots: reports that average a steady window of samples."""

import math
from datetime import UTC, datetime

import numpy as np

from enginewatch.models.compiled import Floats, Record, inline_kernel
from enginewatch.processors.flight import power_readings
from enginewatch.processors.flight.records import (
    AIRCRAFT_FIELD_COUNT,
    ALTITUDE,
    ANTI_ICE,
    MACH,
    NO_PHASE,
    PACKS,
    SNAPSHOT_VALUE_COUNT,
)
from enginewatch.processors.ingest.batch import Snapshot
from enginewatch.processors.ingest.sample_arrays import SAMPLE_ARRAY_TYPES
from enginewatch.processors.schema.channels import (
    BLEED_VALVE,
    CHANNEL_COUNT,
    CHANNEL_NAMES,
    EGT,
    ENGINE_ANTI_ICE,
    OIL_PRESSURE,
    PACK,
)
from enginewatch.processors.schema.messages import Engine, Frame, Report
from enginewatch.processors.schema.outputs import CRUISE, GROUND, PHASES, TAKEOFF

MIN_SAMPLE_COUNT = 3
TAKEOFF_WINDOW_S = 4.0
CRUISE_SETTLING_S, CRUISE_WINDOW_S = 60.0, 60.0
STEADY_N1_PCT, STEADY_ALTITUDE_FT, STEADY_MACH = 1.0, 200.0, 0.015
MIN_N1_PCT = 50.0
# Aircraft record take-off reports in this Mach range, so snapshots and reports fit the same baseline.
TAKEOFF_MACH_RANGE = (0.22, 0.31)
PREFERENCE_BONUS = 1e5  # larger than any EGT or altitude term of a window's rank
MIN_OPEN_FRACTION = 0.95
HIGH_CRUISE_FT = 20_000.0
REPORT_NUMBER = "CEOD"
COPIED_FIELDS = (
    "cycles", "n1_limit_pct", "oem_egt_deviation_c", "oem_fuel_flow_deviation_pct", "oem_n2_deviation_pct",
    "oem_egt_margin_c",
)  # fmt: skip
START_N1 = AIRCRAFT_FIELD_COUNT  # an index into `window_start`

# A leading dimension of size 2 is indexed by phase: `CRUISE` or `TAKEOFF`.
STATE = np.dtype(
    [
        ("window_phase", "i8"),
        ("window_start_s", "f8"),
        ("sample_count", "i8"),
        ("window_start", "f8", AIRCRAFT_FIELD_COUNT + 1),
        ("sums", "f8", SNAPSHOT_VALUE_COUNT),
        ("counts", "i4", SNAPSHOT_VALUE_COUNT),
        ("best_means", "f4", (2, SNAPSHOT_VALUE_COUNT)),
        ("best_rank", "f8", 2),
        ("is_emitted", "u1", 2),
    ],
    align=True,
)
SNAPSHOT = np.dtype(
    [
        ("frame", "i8"),
        ("sample", "i8"),
        ("phase", "i8"),
        ("time_s", "f8"),
        ("departed_s", "f8"),
        ("values", "f8", SNAPSHOT_VALUE_COUNT),
        ("power_values", "f8", power_readings.VALUE_COUNT),
    ]
)


@inline_kernel
def is_pending(state: Record, phase: int) -> bool:
    """Return whether `state` still needs the engines' readings for a snapshot of `phase`."""
    return phase in (CRUISE, TAKEOFF) and not state.is_emitted[phase]


@inline_kernel
def update_snapshot_window(
    flight: Record, sample: Record, values: Floats, power_values: Floats, n1_pct: float
) -> int:
    """Add the `values` and `power_values` of `sample` to `flight`. Return a completed phase, or `NO_PHASE`.

    The take-off snapshot is the window with the highest EGT, emitted when take-off ends. The cruise snapshot
    is the first steady window above `HIGH_CRUISE_FT`, or else the highest window, emitted on landing.
    `n1_pct` is the maximum N1 of all engines.
    """
    state, phase = flight.snapshot, sample.phase
    is_steady = phase == state.window_phase and not sample.follows_gap
    is_steady &= not abs(n1_pct - state.window_start[START_N1]) > STEADY_N1_PCT
    if phase == CRUISE:
        is_steady &= not abs(values[ALTITUDE] - state.window_start[ALTITUDE]) > STEADY_ALTITUDE_FT
        is_steady &= not abs(values[MACH] - state.window_start[MACH]) > STEADY_MACH
        is_steady &= (values[ANTI_ICE] > 0) == (state.window_start[ANTI_ICE] > 0)
    if not is_steady or (math.isnan(state.window_start[START_N1]) and not math.isnan(n1_pct)):
        state.window_phase, state.sample_count, state.window_start[START_N1] = phase, 0, n1_pct
        state.window_start_s = sample.time_s + (CRUISE_SETTLING_S if phase == CRUISE else 0.0)
        for k in range(AIRCRAFT_FIELD_COUNT):
            state.window_start[k] = values[k]

    is_collecting = is_pending(state, phase) and n1_pct >= MIN_N1_PCT
    if is_collecting and sample.time_s >= state.window_start_s:
        for k in range(SNAPSHOT_VALUE_COUNT):
            if state.sample_count == 0:
                state.sums[k], state.counts[k] = 0.0, 0
            is_oil_pressure = (
                k >= AIRCRAFT_FIELD_COUNT and (k - AIRCRAFT_FIELD_COUNT) % CHANNEL_COUNT == OIL_PRESSURE
            )
            # Zero oil pressure is a dropout.
            if not (math.isnan(values[k]) or (values[k] == 0 and is_oil_pressure)):
                state.sums[k] += values[k]
                state.counts[k] += 1
        power_readings.add_sample(flight.power, power_values, state.sample_count == 0)
        state.sample_count += 1
        length_s = CRUISE_WINDOW_S if phase == CRUISE else TAKEOFF_WINDOW_S
        if sample.time_s >= state.window_start_s + length_s and state.sample_count >= MIN_SAMPLE_COUNT:
            rank = _rank_window(state, phase, values[ALTITUDE])
            if rank > state.best_rank[phase]:
                state.best_rank[phase] = rank
                power_readings.store_means(flight.power, phase + 0)
                for k in range(SNAPSHOT_VALUE_COUNT):
                    state.best_means[phase, k] = state.sums[k] / state.counts[k]
            state.window_start_s, state.sample_count = sample.time_s, 0

    completed_phase = NO_PHASE
    if state.best_rank[TAKEOFF] > -math.inf and phase not in (TAKEOFF, GROUND):
        completed_phase = TAKEOFF
    elif state.best_rank[CRUISE] > (-math.inf if phase == GROUND else PREFERENCE_BONUS + HIGH_CRUISE_FT):
        completed_phase = CRUISE
    if completed_phase != NO_PHASE:
        state.is_emitted[completed_phase], state.best_rank[completed_phase] = True, -math.inf
    if phase == GROUND:
        state.best_rank[TAKEOFF] = -math.inf  # discards the window of a rejected take-off
        state.is_emitted[CRUISE] = state.is_emitted[TAKEOFF] = False
    return completed_phase


@inline_kernel
def _has_usual_bleed(state: Record) -> bool:
    """Return whether anti-ice was off in the window of `state`, and no valve or pack was."""
    is_usual = not (state.sums[ANTI_ICE] > 0 or state.sums[PACKS] / state.counts[PACKS] == 0)
    for first in range(AIRCRAFT_FIELD_COUNT, SNAPSHOT_VALUE_COUNT, CHANNEL_COUNT):
        is_usual &= not state.sums[first + ENGINE_ANTI_ICE] > 0
        for k in (first + BLEED_VALVE, first + PACK):
            is_usual &= not state.sums[k] / state.counts[k] < MIN_OPEN_FRACTION
    return is_usual


@inline_kernel
def _rank_window(state: Record, phase: int, altitude_ft: float) -> float:
    if phase == CRUISE:
        return (PREFERENCE_BONUS if _has_usual_bleed(state) else 0.0) + (
            altitude_ft if altitude_ft > 0 else 0.0
        )
    rank = 0.0
    for k in range(AIRCRAFT_FIELD_COUNT + EGT, SNAPSHOT_VALUE_COUNT, CHANNEL_COUNT):
        rank += state.sums[k] / max(state.counts[k], 1)
    mach = state.sums[MACH] / state.counts[MACH]
    return rank + (PREFERENCE_BONUS if TAKEOFF_MACH_RANGE[0] <= mach <= TAKEOFF_MACH_RANGE[1] else 0.0)


def build_snapshot(record: Record, frame: Frame) -> Snapshot:
    """Return the `SNAPSHOT` `record`, completed in `frame`, as a report.

    The report's time is the completion time, not the window's time, so that the report is never late.
    """
    values = [None if math.isnan(value) else round(value, 3) for value in record["values"].tolist()]
    tat_c, altitude_ft, mach, anti_ice, packs = values[:AIRCRAFT_FIELD_COUNT]
    engines = []
    for engine in frame.engines:
        first = AIRCRAFT_FIELD_COUNT + CHANNEL_COUNT * (engine.position - 1)
        readings = dict(zip(CHANNEL_NAMES, values[first:], strict=False))
        readings |= power_readings.get_engine_readings(record["power_values"], engine.position)
        for name in COPIED_FIELDS:
            value = getattr(engine, name)
            if readings.get(name) is None:
                value = value[record["sample"]] if type(value) in SAMPLE_ARRAY_TYPES else value
                readings[name] = None if value is None or math.isnan(value) else float(value)
        engines.append(Engine(engine.position, engine.serial, engine.type, engine.rating, **readings))
    report = Report(
        aircraft=frame.aircraft, time=datetime.fromtimestamp(record["time_s"], UTC), report=REPORT_NUMBER,
        phase=PHASES[record["phase"]], flight=frame.flight, destination=frame.destination,
        aircraft_type=frame.aircraft_type, altitude_ft=altitude_ft, mach=mach, tat_c=tat_c, packs=packs,
        anti_ice=anti_ice, engines=engines,
    )  # fmt: skip
    return Snapshot(report, float(record["departed_s"]))
