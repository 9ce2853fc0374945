"""Detects shifts in oil pressure, oil temperature and vibration."""

import math

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.processors.checks.limits import COLLAPSE_FRACTION
from enginewatch.processors.flight import regression
from enginewatch.processors.flight.conditions import MIN_RUNNING_S
from enginewatch.processors.flight.divergence import IDLE_FACTOR, IDLE_N1_PCT
from enginewatch.processors.flight.records import MIN_LEVEL, EventCode, compute_ewma_alpha, emit_event
from enginewatch.processors.schema.channels import OIL_PRESSURE, SENSOR_CHANNEL_COUNT

CONFIRMATION_S = 30.0  # longer than an oil pressure dip in a pushover, or a recorder dropout
RECOVERY_S = 60.0
MEAN_LAG_S = 900.0
MIN_MEAN_FRACTION = 0.2  # of the mean oil pressure; idle power alone can halve the pressure
RESTORED_FRACTION = 0.8
MIN_MEAN_PRESSURE_PSI = 1.0  # a lower mean is the offset of a transducer that is not connected
# Oil pressure and vibration vary with speed, so a shift has not ended if it is only smaller at lower power.
SIMILAR_N1_PCT = 10.0

COLLAPSED = 2  # the value of `is_shifted` once a collapse of oil pressure has been reported

STATE = np.dtype(
    [
        ("mean_oil_pressure_psi", "f8"),
        ("collapse_s", "f8"),
        ("evidence_s", "f8", SENSOR_CHANNEL_COUNT),
        ("shift_n1_pct", "f4", SENSOR_CHANNEL_COUNT),  # the N1 at which the shift was detected
        ("is_shifted", "u1", SENSOR_CHANNEL_COUNT),
    ],
    align=True,
)


@inline_kernel
def update_mechanical(
    engine: Record, unit: Record, e: int, k: int, is_responsible: bool, aircraft_level: float, model: Record,
    conditions: Record, output: Record,
) -> None:  # fmt: skip
    """Test channel `k` of engine `e`, with the innovation in `unit`. Append events to `output`.

    `is_responsible` is False if the innovation is attributed to a sister. `aircraft_level` is the learned
    mean of the engines at cruise power.
    """
    state, value, innovation = engine.mechanical, engine.sensors.level[k], unit.innovation[k]
    if not (engine.run.is_running and engine.run.mode_duration_s > MIN_RUNNING_S):
        return
    min_shift = model.mechanical_thresholds[k]
    if model.is_threshold_relative[k]:
        min_shift *= max(MIN_LEVEL, aircraft_level, value - innovation)
    threshold = math.copysign(max(abs(min_shift), model.threshold_sd * unit.sd[k]), min_shift)
    if conditions.n1_pct <= IDLE_N1_PCT:  # each oil pressure regulator lets go at its own speed
        threshold *= IDLE_FACTOR
    expected, ratio = value - innovation, innovation / (min_shift if state.is_shifted[k] else threshold)
    if conditions.transient_bin == regression.STRONG or (
        state.is_shifted[k] and conditions.n1_pct < state.shift_n1_pct[k] - SIMILAR_N1_PCT
    ):
        ratio = math.nan
    elif not (state.is_shifted[k] or is_responsible):
        ratio = 0.0
    has_pressure = state.mean_oil_pressure_psi > MIN_MEAN_PRESSURE_PSI
    if k == OIL_PRESSURE and has_pressure and value < MIN_MEAN_FRACTION * state.mean_oil_pressure_psi:
        expected, ratio = state.mean_oil_pressure_psi, math.inf
    elif k == OIL_PRESSURE and math.isnan(innovation):
        ratio = 0.0 if value > RESTORED_FRACTION * state.mean_oil_pressure_psi else math.nan

    is_changing = ratio < 0.5 if state.is_shifted[k] else ratio > 1
    if not math.isnan(ratio):
        state.evidence_s[k] = state.evidence_s[k] + conditions.step_s if is_changing else 0.0
    if state.evidence_s[k] > (RECOVERY_S if state.is_shifted[k] else CONFIRMATION_S):
        state.is_shifted[k], state.evidence_s[k] = not state.is_shifted[k], 0.0
        state.shift_n1_pct[k] = conditions.n1_pct
        code = EventCode.LEVEL_SHIFTED if state.is_shifted[k] else EventCode.LEVEL_RECOVERED
        emit_event(output, code, e, k, value, expected, math.nan)
    if k == OIL_PRESSURE and not math.isnan(ratio):
        is_collapsed = state.is_shifted[k] and value < COLLAPSE_FRACTION * expected
        state.collapse_s = state.collapse_s + conditions.step_s if is_collapsed else 0.0
        if state.collapse_s > CONFIRMATION_S and state.is_shifted[k] != COLLAPSED:  # a shift has deepened
            state.is_shifted[k] = COLLAPSED
            emit_event(output, EventCode.LEVEL_SHIFTED, e, k, value, expected, math.nan)
    if k == OIL_PRESSURE and not (state.is_shifted[k] or is_changing):
        alpha = compute_ewma_alpha(conditions.step_s, MEAN_LAG_S)
        state.mean_oil_pressure_psi = update_ewma(state.mean_oil_pressure_psi, value, alpha)
