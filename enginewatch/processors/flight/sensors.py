"""Detects lost and stuck sensors, and maintains the despiked `level` that the other detectors read."""

import math

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.processors.flight.records import FLAG_STUCK, HOLD_S, EventCode, emit_event
from enginewatch.processors.schema.channels import (
    BLEED_VALVE,
    EGT,
    ENGINE_ANTI_ICE,
    FUEL_FLOW,
    GAS_PATH_CHANNEL_COUNT,
    N1,
    N2,
    PACK,
    SENSOR_CHANNEL_COUNT,
)
from enginewatch.processors.schema.outputs import CLIMB, DESCENT

LOST_AFTER_S = 60.0
DROPOUT_DECAY = 0.1  # the dropout time forgiven per second of readings, so that short dropouts add up
# A sensor's alert resolves after this flying time without a fault, so an intermittent fault is one alert.
PROBATION_S = 36_000.0
SWITCH_CHANNELS = (BLEED_VALVE, PACK, ENGINE_ANTI_ICE)
# A valid reading can be constant for minutes, so it is stuck only if it is constant across a thrust change.
SUSPECT_N1_CHANGE_PCT, SUSPECT_AFTER_S = 2.0, 2.0
STUCK_N1_CHANGE_PCT, STUCK_AFTER_S = 6.0, 20.0
N1_PER_N2 = 2.0  # N2 is the thrust reference when N1 itself is checked
# Applies in climb and descent, where EGT varies with air temperature even at constant N1.
MAX_CONSTANT_EGT_S = 60.0
DROPOUT_S = 2.5
ERRATIC_N1_S = 600.0  # for this flying time after a fault of its own, N1 is no reference for thrust
MIN_FUEL_FLOW_N1_PCT = 60.0  # below this N1, fuel flow can rest on its minimum stop

STATE = np.dtype(
    [
        ("level", "f8", SENSOR_CHANNEL_COUNT),
        ("missing_s", "f8", SENSOR_CHANNEL_COUNT),
        ("thrust_at_change_pct", "f8", GAS_PATH_CHANNEL_COUNT),  # thrust when the reading last changed
        ("constant_s", "f8", GAS_PATH_CHANNEL_COUNT),
        ("unresponsive_s", "f8", GAS_PATH_CHANNEL_COUNT),  # duration without response to a thrust change
        ("resumed_s", "f8", GAS_PATH_CHANNEL_COUNT),  # the end of the last dropout
        ("dropout_s", "f8", SENSOR_CHANNEL_COUNT),
        ("probation_s", "f8", SENSOR_CHANNEL_COUNT),  # the flying time left until the alert resolves
        ("switches", "f4", len(SWITCH_CHANNELS)),  # the last known value of each of `SWITCH_CHANNELS`
        ("is_seen", "u1", SENSOR_CHANNEL_COUNT),
        ("is_suspect", "u1", SENSOR_CHANNEL_COUNT),
        ("fault", "i1", SENSOR_CHANNEL_COUNT),  # an `EventCode`, or 0
    ],
    align=True,
)


@inline_kernel
def update_sensors(state: Record, is_running: bool, sample: Record, engine: int, output: Record) -> None:
    """Update the sensor `state` of `engine` with `sample`. Write events and flags to `output`."""
    for index, channel in enumerate(SWITCH_CHANNELS):
        if not math.isnan(sample.raw[engine, channel]):
            state.switches[index] = sample.raw[engine, channel]
    for k in range(SENSOR_CHANNEL_COUNT):
        value, fault = sample.median[engine, k], state.fault[k]
        if math.isnan(value):
            _update_missing(state, sample, engine, k, output)
            continue
        has_changed = value != state.level[k]
        if fault == EventCode.SENSOR_LOST.value or (fault and has_changed and state.missing_s[k] <= HOLD_S):
            state.fault[k] = 0
        if not state.fault[k] and (fault or state.probation_s[k] > 0):
            state.probation_s[k] -= sample.step_s if sample.is_airborne else 0.0
            if state.probation_s[k] <= 0:
                emit_event(output, EventCode.SENSOR_RECOVERED, engine, k, value, math.nan, math.nan)
        state.dropout_s[k] = max(state.dropout_s[k] - DROPOUT_DECAY * sample.step_s, 0.0)
        missing_s = state.missing_s[k]
        state.is_seen[k], state.missing_s[k], state.level[k] = True, 0.0, value
        if k >= GAS_PATH_CHANNEL_COUNT:
            continue
        if missing_s + sample.elapsed_s - sample.step_s > DROPOUT_S:
            state.resumed_s[k] = sample.time_s
        # An unchanged reading of a low-rate channel also applies to the preceding missing samples.
        covered_s = sample.step_s + (0.0 if has_changed else missing_s)
        thrust_pct = N1_PER_N2 * state.level[N2] if k == N1 else state.level[N1]
        if k != N1 and state.probation_s[N1] > PROBATION_S - ERRATIC_N1_S:
            thrust_pct = math.nan
        if k == FUEL_FLOW and max(thrust_pct, state.thrust_at_change_pct[k]) < MIN_FUEL_FLOW_N1_PCT:
            has_changed = True
        if has_changed or not is_running or math.isnan(state.thrust_at_change_pct[k]):
            state.thrust_at_change_pct[k], state.constant_s[k], state.unresponsive_s[k] = thrust_pct, 0.0, 0.0
        thrust_change_pct = abs(thrust_pct - state.thrust_at_change_pct[k])
        state.constant_s[k] += covered_s
        if thrust_change_pct > STUCK_N1_CHANGE_PCT:
            state.unresponsive_s[k] += covered_s
        if state.unresponsive_s[k] > STUCK_AFTER_S and not state.fault[k]:
            state.fault[k], state.probation_s[k] = EventCode.SENSOR_STUCK.value, PROBATION_S
            emit_event(output, EventCode.SENSOR_STUCK, engine, k, value, math.nan, state.constant_s[k])
        is_stuck = state.fault[k] == EventCode.SENSOR_STUCK.value
        # A frozen EGT stays suspect after the aircraft levels off, until the reading changes.
        expects_egt_change = sample.phase in (CLIMB, DESCENT) or state.is_suspect[k] != 0
        state.is_suspect[k] = is_stuck or (
            thrust_change_pct > SUSPECT_N1_CHANGE_PCT and state.constant_s[k] > SUSPECT_AFTER_S
        )
        if k == EGT and expects_egt_change and state.constant_s[k] > MAX_CONSTANT_EGT_S:
            state.is_suspect[k] = True
        if is_stuck:
            output.flags[engine] |= FLAG_STUCK


@inline_kernel
def _update_missing(state: Record, sample: Record, engine: int, k: int, output: Record) -> None:
    state.missing_s[k] += sample.step_s
    if state.missing_s[k] <= HOLD_S:
        return
    state.level[k] = math.nan
    if not (state.is_seen[k] and sample.is_airborne) or state.fault[k]:
        return  # sensors are normally powered down on the ground
    state.dropout_s[k] += sample.step_s
    duration_s = max(state.dropout_s[k], state.missing_s[k])
    if state.probation_s[k] > 0 or duration_s > LOST_AFTER_S:
        if state.probation_s[k] <= 0:
            emit_event(output, EventCode.SENSOR_LOST, engine, k, math.nan, math.nan, duration_s)
        state.fault[k], state.probation_s[k], state.dropout_s[k] = (
            EventCode.SENSOR_LOST.value,
            PROBATION_S,
            0.0,
        )


@inline_kernel
def end_probation(state: Record) -> None:
    """Make each sensor alert in `state` resolve at its next good reading in flight."""
    for k in range(SENSOR_CHANNEL_COUNT):
        state.probation_s[k] = min(state.probation_s[k], 1e-3)
