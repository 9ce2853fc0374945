"""Detects starts, shutdowns, flameouts and surges.

Each detection requires two channels, so that one faulty sensor cannot raise an event.
"""

import math
from enum import IntEnum

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.processors.checks.limits import START_OVER_TAKEOFF_C
from enginewatch.processors.flight.records import EventCode, compute_ewma_alpha, emit_event
from enginewatch.processors.schema.channels import EGT, FUEL_FLOW, GAS_PATH_CHANNEL_COUNT, N1, N2
from enginewatch.processors.schema.outputs import TAKEOFF


class RunMode(IntEnum):
    UNKNOWN = 0
    OFF = 1
    STARTING = 2
    RUNNING = 3


# Turbofans idle at 46 to 65% N2, and the starter alone reaches at most about 30% N2.
RUNNING_N2_PCT, RUN_DOWN_N2_PCT, TURNING_N2_PCT, ABOVE_IDLE_N2_PCT = 43.0, 38.0, 8.0, 68.0
RUNNING_N1_PCT = 15.0  # the threshold for data without N2
MIN_FUEL_FLOW_KG_H = 20.0
MIN_LIT_EGT_C = 200.0
LIGHT_OFF_RISE_C = 50.0
START_SETTLING_S = 45.0  # the baseline does not model the heat of a start
FAST_LAG_S, SLOW_LAG_S = 2.0, 20.0
ACCELERATING_PCT_PER_S = 0.25
N2_PROGRESS_PCT = 2.0
# A start is judged when it is abandoned, since a slow one may still reach idle, or after `MAX_STALL_S`.
HUNG_STALL_S, MAX_STALL_S, UNFUELLED_STALL_S = 20.0, 90.0, 10.0
START_SCATTER_C = 150.0
MIN_OFF_S = 3.0  # a start is timed only if the engine was seen to be off
MIN_ATTEMPT_S, CONFIRMATION_S = 8.0, 2.0
MAX_FUEL_AFTER_SHUTDOWN_S = 10.0
MAX_GAP_S = 120.0
SURGE_N1_PCT, SURGE_N2_PCT, SURGE_EGT_C = 4.0, 2.5, 20.0
# At part power, a bleed valve that opens as the throttle retards raises EGT by nearly `SURGE_EGT_C`.
PART_POWER_N1_PCT, PART_POWER_SURGE_EGT_C = 75.0, 32.0
MIN_SURGE_INTERVAL_S = 60.0
# A jump must outlast one reading, which a recorder may repeat for a second.
SURGE_CONFIRMATION_S, MAX_SURGE_ONSET_S = 1.01, 5.0
# EGT undershoots when the throttle retards, so its recovery is measured against its recent peak.
PEAK_DECAY_C_PER_S, MAX_PEAK_EXCESS_C = 2.0, 20.0
CUTOFF_N2_PCT = 4.0
# After a dropout in one channel, a normal throttle movement can be misdetected as a surge.
MIN_CONTIGUOUS_S = 8.0

STATE = np.dtype(
    [
        ("mode", "i8"),
        ("mode_duration_s", "f8"),
        ("fast_ewma", "f8", GAS_PATH_CHANNEL_COUNT),
        ("slow_ewma", "f8", GAS_PATH_CHANNEL_COUNT),  # updated only while the engine is running
        ("failing_s", "f8"),
        ("fuel_on_s", "f8"),  # -1 once fuel has stopped after a shutdown
        ("stalled_s", "f8"),
        ("surging_s", "f8"),
        ("last_surge_s", "f8"),
        ("last_start_s", "f8"),
        ("max_n2_pct", "f8"),
        ("min_egt_c", "f8"),
        ("max_takeoff_egt_c", "f8"),
        ("surge_reference", "f8", GAS_PATH_CHANNEL_COUNT),  # the readings before a suspected surge
        ("surge_egt_c", "f8"),  # the first EGT reading of a suspected surge
        ("start_duration_s", "f8"),  # NaN unless the last start was seen from its beginning
        ("start_peak_egt_c", "f8"),
        ("max_start_egt_c", "f8"),  # of the starts that reached idle within the limit
        ("failed_start_count", "i8"),  # since the engine last ran
        ("is_running", "?"),
        ("was_fuel_off", "?"),
        ("is_lit", "?"),
        ("is_start_reported", "?"),
        ("is_flamed_out", "?"),
    ],
    align=True,
)


@inline_kernel
def update_run_state(state: Record, sensors: Record, sample: Record, engine: int, output: Record) -> None:
    """Update the run `state` of `engine` from its `sensors` at `sample`. Append events to `output`."""
    n2_pct = sensors.level[N2]
    has_gap = sample.elapsed_s > (MAX_GAP_S if state.mode != RunMode.STARTING.value else MIN_ATTEMPT_S)
    mode = RunMode.UNKNOWN.value if has_gap else state.mode
    state.mode_duration_s += sample.step_s
    if math.isnan(n2_pct):
        mode = RunMode.UNKNOWN.value if sensors.missing_s[N2] > MIN_ATTEMPT_S else mode
    elif mode == RunMode.UNKNOWN.value:
        mode = RunMode.RUNNING.value if _is_at_idle(sensors) else RunMode.OFF.value
    elif mode == RunMode.RUNNING.value:
        mode = _update_running(state, sensors, sample, engine, output)
    elif mode == RunMode.OFF.value:
        mode = _update_off(state, sensors)
    else:
        mode = _update_starting(state, sensors, sample, engine, output)
    _detect_flameout(state, sensors, sample, mode, has_gap, engine, output)

    is_starting = mode == RunMode.STARTING.value
    if is_starting:
        state.last_start_s = sample.time_s
    if mode != state.mode:
        if is_starting:
            state.start_duration_s = state.start_peak_egt_c = (
                0.0 if state.mode_duration_s > MIN_OFF_S else math.nan
            )
        elif state.mode != RunMode.STARTING.value:
            state.start_duration_s = state.start_peak_egt_c = math.nan
        state.failed_start_count *= mode != RunMode.RUNNING.value
        state.fuel_on_s = 0.0 if is_starting or state.mode == RunMode.RUNNING.value else -1.0
        state.mode, state.mode_duration_s, state.failing_s, state.stalled_s = mode, 0.0, 0.0, 0.0
        state.max_n2_pct, state.was_fuel_off, state.is_start_reported = n2_pct, False, False
        state.is_lit = False
        state.min_egt_c = state.min_egt_c if is_starting else sensors.level[EGT]
    state.is_running = mode == RunMode.RUNNING.value or (
        mode == RunMode.UNKNOWN.value and sensors.level[N1] >= RUNNING_N1_PCT
    )

    for k in range(GAS_PATH_CHANNEL_COUNT):
        level = sensors.level[k]
        if math.isnan(level):
            state.fast_ewma[k] = math.nan
        state.fast_ewma[k] = update_ewma(
            state.fast_ewma[k], level, compute_ewma_alpha(sample.elapsed_s, FAST_LAG_S)
        )
        if state.is_running:
            state.slow_ewma[k] = update_ewma(
                state.slow_ewma[k], level, compute_ewma_alpha(sample.elapsed_s, SLOW_LAG_S)
            )


@inline_kernel
def get_start_reference_c(state: Record) -> float:
    """Return the EGT from which a type without a start limit derives one, or 0 before the first take-off.

    Some types start nearly as hot as they take off, so the hottest normal start in `state` counts too.
    """
    if state.max_takeoff_egt_c == 0:
        return 0.0
    return float(max(state.max_takeoff_egt_c, state.max_start_egt_c + START_SCATTER_C))


@inline_kernel
def _is_at_idle(sensors: Record) -> bool:
    return bool(sensors.level[N2] >= RUNNING_N2_PCT and not sensors.level[EGT] < MIN_LIT_EGT_C)


@inline_kernel
def _compute_n2_rate_pct_per_s(state: Record, sensors: Record) -> float:
    return float((sensors.level[N2] - state.fast_ewma[N2]) / FAST_LAG_S)


@inline_kernel
def _update_running(state: Record, sensors: Record, sample: Record, engine: int, output: Record) -> int:
    egt_c, n1_pct, n2_pct = sensors.level[EGT], sensors.level[N1], sensors.level[N2]
    is_fuel_off = sensors.level[FUEL_FLOW] < MIN_FUEL_FLOW_KG_H
    egt_drop_c, has_slowed = state.slow_ewma[EGT] - egt_c, n1_pct < 0.7 * state.slow_ewma[N1]
    is_run_down = n2_pct < RUN_DOWN_N2_PCT and (egt_drop_c > LIGHT_OFF_RISE_C or has_slowed or is_fuel_off)
    is_cut_off = is_fuel_off and egt_drop_c > LIGHT_OFF_RISE_C
    is_unlit = is_cut_off or (egt_c < MIN_LIT_EGT_C and n2_pct < RUNNING_N2_PCT + 7)
    is_failing = is_run_down or (is_unlit and n2_pct < state.slow_ewma[N2] - CUTOFF_N2_PCT)
    state.failing_s = state.failing_s + sample.step_s if is_failing else 0.0
    is_surging = _detect_surge(state, sensors, sample, engine, output)
    if sample.phase == TAKEOFF and egt_c > state.max_takeoff_egt_c and not is_surging:
        state.max_takeoff_egt_c = egt_c
    return RunMode.OFF.value if state.failing_s > CONFIRMATION_S else RunMode.RUNNING.value


@inline_kernel
def _detect_surge(state: Record, sensors: Record, sample: Record, engine: int, output: Record) -> bool:
    """Emit `SURGE` if EGT stays up while a spool stays down. Return whether `sample` shows that pattern."""
    reference, levels, since_s = state.surge_reference, sensors.level, sample.time_s - MIN_CONTIGUOUS_S
    if not 0 < state.surging_s < MAX_SURGE_ONSET_S:
        peak_c = reference[EGT] - PEAK_DECAY_C_PER_S * sample.elapsed_s
        peak_c = min(peak_c, state.slow_ewma[EGT] + MAX_PEAK_EXCESS_C)
        for k in range(GAS_PATH_CHANNEL_COUNT):
            reference[k] = state.fast_ewma[k]
        reference[EGT] = peak_c if peak_c > reference[EGT] else reference[EGT]
    is_part_power = state.slow_ewma[N1] < PART_POWER_N1_PCT and reference[N1] < PART_POWER_N1_PCT
    min_egt_c = reference[EGT] + (PART_POWER_SURGE_EGT_C if is_part_power else SURGE_EGT_C)
    egt_change_c, n1_change_pct, n2_change_pct = (
        levels[EGT] - reference[EGT], levels[N1] - reference[N1], levels[N2] - reference[N2]
    )  # fmt: skip
    # A handling bleed valve that opens as the throttle retards raises EGT too, but holds N2 up.
    is_slowing = (n2_change_pct < -SURGE_N2_PCT and sensors.resumed_s[N2] < since_s) or (
        n1_change_pct < -SURGE_N1_PCT and sensors.resumed_s[N1] < since_s and not n2_change_pct > 0
    )
    is_surging = levels[EGT] > min_egt_c and sensors.resumed_s[EGT] < since_s and is_slowing
    if state.surging_s == 0:
        state.surge_egt_c = sample.raw[engine, EGT]
    state.surging_s = state.surging_s + sample.step_s if is_surging else 0.0
    # An invalid word or a repeated reading is constant. EGT in a surge is not.
    egt_c = sample.raw[engine, EGT]
    is_new_reading = egt_c > reference[EGT] + SURGE_EGT_C / 2 and egt_c != state.surge_egt_c
    is_confirmed = state.surging_s > SURGE_CONFIRMATION_S and is_new_reading
    if is_confirmed and sample.time_s > state.last_surge_s + MIN_SURGE_INTERVAL_S:
        state.last_surge_s = sample.time_s
        emit_event(output, EventCode.SURGE, engine, EGT + 0, egt_change_c, n1_change_pct, n2_change_pct)
    return bool(is_surging)


@inline_kernel
def _update_off(state: Record, sensors: Record) -> int:
    egt_c, fuel_kg_h, n2_rate = (
        sensors.level[EGT],
        sensors.level[FUEL_FLOW],
        _compute_n2_rate_pct_per_s(state, sensors),
    )
    is_fuel_off = fuel_kg_h < MIN_FUEL_FLOW_KG_H
    state.was_fuel_off |= is_fuel_off
    state.min_egt_c = egt_c if not egt_c > state.min_egt_c else state.min_egt_c
    is_fuel_opened = (
        fuel_kg_h >= MIN_FUEL_FLOW_KG_H and state.was_fuel_off and n2_rate > -ACCELERATING_PCT_PER_S
    )
    is_lighting = n2_rate > ACCELERATING_PCT_PER_S and egt_c > state.min_egt_c + LIGHT_OFF_RISE_C
    is_starting = sensors.level[N2] > TURNING_N2_PCT and (
        is_fuel_opened or is_lighting or (_is_at_idle(sensors) and n2_rate > 0 and not is_fuel_off)
    )
    return RunMode.STARTING.value if is_starting else RunMode.OFF.value


@inline_kernel
def _update_starting(state: Record, sensors: Record, sample: Record, engine: int, output: Record) -> int:
    egt_c, fuel_kg_h, n2_pct = sensors.level[EGT], sensors.level[FUEL_FLOW], sensors.level[N2]
    if n2_pct >= state.max_n2_pct + N2_PROGRESS_PCT:
        state.max_n2_pct, state.stalled_s = n2_pct, 0.0
    state.stalled_s += sample.step_s
    state.start_duration_s += sample.elapsed_s
    if egt_c > state.start_peak_egt_c:
        state.start_peak_egt_c = egt_c
    # Indicated fuel flow can fall to zero in a good start, so it ends one only if N2 has stopped rising.
    is_unfuelled = (
        fuel_kg_h < MIN_FUEL_FLOW_KG_H and state.fuel_on_s > 0 and state.stalled_s > UNFUELLED_STALL_S
    )
    is_aborting = is_unfuelled or n2_pct < state.max_n2_pct - 3 * N2_PROGRESS_PCT
    state.fuel_on_s += sample.step_s if fuel_kg_h >= MIN_FUEL_FLOW_KG_H else 0.0
    state.failing_s = state.failing_s + sample.step_s if is_aborting else 0.0
    is_aborted = state.failing_s > CONFIRMATION_S
    is_stable = (
        _compute_n2_rate_pct_per_s(state, sensors) < ACCELERATING_PCT_PER_S or n2_pct > ABOVE_IDLE_N2_PCT
    )
    if _is_at_idle(sensors) and not is_aborting and is_stable:
        if state.start_peak_egt_c > state.max_start_egt_c and not (
            0 < get_start_reference_c(state) < state.start_peak_egt_c - START_OVER_TAKEOFF_C
        ):
            state.max_start_egt_c = state.start_peak_egt_c
        return RunMode.RUNNING.value
    state.is_lit |= egt_c > state.min_egt_c + LIGHT_OFF_RISE_C
    has_failed = is_aborted or state.stalled_s > MAX_STALL_S
    if has_failed and state.mode_duration_s > MIN_ATTEMPT_S and not state.is_start_reported:
        state.is_start_reported, state.failed_start_count = True, state.failed_start_count + 1
        code = EventCode.FAILED_START
        if sample.is_airborne:
            code = EventCode.FAILED_RELIGHT
        elif state.is_lit and state.stalled_s > HUNG_STALL_S:
            code = EventCode.HUNG_START
        elif state.is_lit and state.failed_start_count == 1:
            code = EventCode.ABORTED_START
        emit_event(output, code, engine, N2 + 0, state.max_n2_pct, egt_c, state.mode_duration_s)
    return RunMode.OFF.value if is_aborted else RunMode.STARTING.value


@inline_kernel
def _detect_flameout(
    state: Record, sensors: Record, sample: Record, mode: int, has_gap: bool, engine: int, output: Record
) -> None:
    """Emit `FLAMEOUT` for a run-down in flight, or for a run-down after which fuel flow continues."""
    fuel_kg_h, is_off = sensors.level[FUEL_FLOW], mode == RunMode.OFF.value
    stopped_in_flight = is_off and state.mode == RunMode.RUNNING.value and sample.is_airborne and not has_gap
    stays_off = is_off and state.mode == mode
    if stays_off and state.fuel_on_s >= 0:
        is_fuel_on = fuel_kg_h > 0.4 * state.slow_ewma[FUEL_FLOW] and fuel_kg_h >= MIN_FUEL_FLOW_KG_H
        state.fuel_on_s = (
            state.fuel_on_s + sample.step_s if is_fuel_on and not sensors.is_suspect[FUEL_FLOW] else -1.0
        )
    if (
        stopped_in_flight or (stays_off and state.fuel_on_s > MAX_FUEL_AFTER_SHUTDOWN_S)
    ) and not state.is_flamed_out:
        state.is_flamed_out = True
        emit_event(
            output, EventCode.FLAMEOUT, engine, N2 + 0, sensors.level[N2], sensors.level[EGT], fuel_kg_h
        )
    if mode == RunMode.RUNNING.value:
        state.is_flamed_out = False
