"""Collects each engine's summary of a flight: its extremes, and its steady gas-path levels."""

import math

import numpy as np

from enginewatch.models.compiled import Record, Records, inline_kernel
from enginewatch.processors.flight import regression
from enginewatch.processors.flight.conditions import COMMON, BleedState
from enginewatch.processors.flight.records import EventCode, emit_event
from enginewatch.processors.flight.run_state import RunMode
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT, EGT, N1, OIL_PRESSURE, VIBRATION
from enginewatch.processors.schema.outputs import TAKEOFF

# The metrics before `STEADY_EGT` are the fields of `FlightSummary`. The others are in channel order.
(
    START_DURATION, START_PEAK_EGT, TAKEOFF_PEAK_EGT, PEAK_VIBRATION, PEAK_VIBRATION_N1, MIN_OIL_PRESSURE,
    STEADY_EGT, STEADY_FUEL_FLOW, STEADY_N2,
) = range(METRIC_COUNT := 9)  # fmt: skip
MIN_FLIGHT_S, MIN_STEADY_S = 180.0, 120.0
MIN_STANDARD_ALPHA = 0.05
MIN_STEADY_N1_PCT = regression.POWER_EDGES_PCT[0]
MAX_STEADY_SD_C, MAX_STEADY_N2_PCT = 5.0, 1.0

AIRCRAFT_STATE = np.dtype(
    [
        ("airborne_s", "f8"),
        ("steady_weight", "f8"),
        ("term_sums", "f8", regression.FLIGHT_LEVEL),
        ("standard_terms", "f8", regression.FLIGHT_LEVEL),  # the mean terms of earlier flights' steady parts
        ("standard_flight_count", "i8"),
    ]
)
STATE = np.dtype(
    [
        ("extremes", "f8", STEADY_EGT),
        ("steady_sums", "f8", BASELINE_CHANNEL_COUNT),
        ("steady_weights", "f8", BASELINE_CHANNEL_COUNT),
        ("steady_s", "f8"),
        ("standard_offsets", "f8", BASELINE_CHANNEL_COUNT),  # cancels each change of the standard conditions
    ]
)


@inline_kernel
def update_extremes(engine: Record, sample: Record) -> None:
    """Update the extremes of `engine` with its sensor levels at `sample`."""
    extremes, levels, run = engine.summary.extremes, engine.sensors.level, engine.run
    if not sample.is_airborne:
        if run.mode == RunMode.RUNNING.value and run.mode_duration_s == 0:
            extremes[START_DURATION], extremes[START_PEAK_EGT] = run.start_duration_s, run.start_peak_egt_c
    elif run.is_running:
        if sample.phase == TAKEOFF and not (
            math.isnan(levels[EGT]) or levels[EGT] <= extremes[TAKEOFF_PEAK_EGT]
        ):
            extremes[TAKEOFF_PEAK_EGT] = levels[EGT]
        if levels[VIBRATION] >= 0 and not levels[VIBRATION] <= extremes[PEAK_VIBRATION]:
            extremes[PEAK_VIBRATION], extremes[PEAK_VIBRATION_N1] = levels[VIBRATION], levels[N1]
        # Zero oil pressure is a dropout, or else has an alert of its own.
        if levels[OIL_PRESSURE] > 0 and not levels[OIL_PRESSURE] >= extremes[MIN_OIL_PRESSURE]:
            extremes[MIN_OIL_PRESSURE] = levels[OIL_PRESSURE]


@inline_kernel
def add_steady_levels(
    flight: Record, engines: Records, first: int, conditions: Record, units: Records
) -> None:
    """Add the readings of `units`, corrected to the aircraft's standard conditions, if they are steady.

    The regressions slowly learn a lasting change. A corrected reading uses only their slopes, so it keeps it.
    """
    is_steady = conditions.transient_bin == regression.STEADY and conditions.n1_pct > MIN_STEADY_N1_PCT
    if not is_steady or conditions.bleed_state == BleedState.UNUSUAL.value:
        return
    aircraft, common, count = flight.summary, units[COMMON], conditions.engine_count
    max_sd_c = 0.0
    for e in range(count):
        if abs(units[e].innovation[BASELINE_CHANNEL_COUNT - 1]) > MAX_STEADY_N2_PCT:
            return  # a handling bleed valve is open
        if not math.isnan(units[e].residual[EGT]):
            max_sd_c = max(max_sd_c, units[e].sd[EGT])
    if max_sd_c > MAX_STEADY_SD_C:
        return
    # The weight favours conditions in which the common level, and so the choice between twins, is precise.
    weight = conditions.step_s / (max_sd_c**2 + common.sd[EGT] ** 2)
    aircraft.steady_weight += weight
    for term in range(regression.FLIGHT_LEVEL):
        aircraft.term_sums[term] += weight * common.prediction.terms[term]
    for k in range(BASELINE_CHANNEL_COUNT if aircraft.standard_flight_count else 0):
        common_effect = _compute_condition_effect(flight.sisters.regression, aircraft, common, k)
        for e in range(count):
            engine = engines[first + e]
            level = (
                units[e].reading[k] - engine.divergence.shift[k] - flight.divergence.shift[k] - common_effect
            )
            level -= _compute_condition_effect(engine.regression, aircraft, units[e], k)
            level -= engine.summary.standard_offsets[k]
            if not math.isnan(level):
                engine.summary.steady_sums[k] += weight * level
                engine.summary.steady_weights[k] += weight
                engine.summary.steady_s += conditions.step_s if k == EGT else 0.0


@inline_kernel
def _compute_condition_effect(state: Record, aircraft: Record, unit: Record, k: int) -> float:
    total = 0.0
    for term in range(regression.FLIGHT_LEVEL):
        total += state.coefficients[k, term] * (unit.prediction.terms[term] - aircraft.standard_terms[term])
    return total


@inline_kernel
def update_standard(flight: Record, engines: Records, first: int) -> None:
    """Move the standard conditions towards those of the flight that has ended, without moving any level."""
    aircraft, common = flight.summary, flight.sisters.regression
    if aircraft.steady_weight == 0:
        return
    aircraft.standard_flight_count += 1
    alpha = max(1 / aircraft.standard_flight_count, MIN_STANDARD_ALPHA)
    for term in range(regression.FLIGHT_LEVEL):
        step = alpha * (aircraft.term_sums[term] / aircraft.steady_weight - aircraft.standard_terms[term])
        aircraft.standard_terms[term] += step
        aircraft.term_sums[term] = 0.0
        for e in range(flight.engine_count):
            engine = engines[first + e]
            for k in range(BASELINE_CHANNEL_COUNT):
                slope = common.coefficients[k, term] + engine.regression.coefficients[k, term]
                engine.summary.standard_offsets[k] += slope * step
    aircraft.steady_weight = 0.0


@inline_kernel
def get_metric(state: Record, metric: int) -> float:
    """Return the value of `metric` in the summary `state`, or NaN."""
    if metric < STEADY_EGT:
        return float(state.extremes[metric])
    mean = state.steady_sums[metric - STEADY_EGT] / state.steady_weights[metric - STEADY_EGT]
    return float(mean) if state.steady_s >= MIN_STEADY_S else math.nan


@inline_kernel
def emit_summary(state: Record, e: int, output: Record) -> None:
    """Append the summary `state` of engine `e` to `output`, as an event."""
    emit_event(output, EventCode.FLIGHT_SUMMARY, e, EGT + 0, math.nan, math.nan, math.nan)
    for metric in range(STEADY_EGT):
        output.event_values[output.event_count - 1, metric] = state.extremes[metric]


@inline_kernel
def reset_summary(state: Record, first_metric: int) -> None:
    """Clear the metrics of `state` from `first_metric` on."""
    for metric in range(first_metric, STEADY_EGT):
        state.extremes[metric] = math.nan
    state.steady_s = 0.0
    for k in range(BASELINE_CHANNEL_COUNT):
        state.steady_sums[k] = state.steady_weights[k] = 0.0
