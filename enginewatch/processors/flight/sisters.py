"""The learned model of how each engine differs from its sisters, and of the mean of all engines.

Each engine has a `regression`, of which only differences between engines are meaningful. The aircraft has one
more, for the mean of its engines. That one is far less precise. It detects a change of all engines, and shows
which side moved when the engines split evenly, as a twin's always do.

`engines[first + e]` is the state of engine `e`, and `units[e]` is its workspace.
"""

import math

import numpy as np

from enginewatch.models.compiled import Record, Records, inline_kernel
from enginewatch.processors.flight import drift, regression
from enginewatch.processors.flight.conditions import COMMON
from enginewatch.processors.flight.records import compute_ewma_alpha
from enginewatch.processors.schema.channels import (
    BASELINE_CHANNEL_COUNT,
    CHANNEL_NAMES,
    EGT,
    GAS_PATH_CHANNEL_COUNT,
    SENSOR_CHANNEL_COUNT,
)

# The typical size of each channel's variation, relative to that of EGT in °C.
_SCALES = {
    "fuel_flow_kg_h": 0.2,
    "n2_pct": 0.035,
    "oil_pressure_psi": 0.5,
    "oil_temp_c": 0.5,
    "vibration": 0.02,
}
CHANNEL_SCALES = np.array([_SCALES.get(name, 1.0) for name in CHANNEL_NAMES[:SENSOR_CHANNEL_COUNT]])
MIN_SCATTER_C = 1.0
CORRELATION_S = 60.0  # the interval at which innovations are independent
HUBER_SD, MAX_SCATTER_SD = 2.0, 3.0
# An innovation above both limits may be a fault, so it is learned at `SUSPECT_WEIGHT` until it is judged.
SUSPECT_SD, SUSPECT_C, SUSPECT_WEIGHT = 3.5, 7.0, 0.05
RECENT_LAG_S, RECENT_SD_C = 120.0, 3.0
# The log odds, and the fraction of the difference, that are needed to blame the less likely side of a split.
MIN_LOG_ODDS, MIN_MOVED_FRACTION = 1.5, 0.2

AIRCRAFT_STATE = np.dtype(
    [
        ("regression", regression.STATE),
        ("recent_innovation_c", "f8"),  # the mean of the common EGT innovation before a suspected fault
        ("is_recent_valid", "?"),  # False if the conditions have changed since
    ],
    align=True,
)


@inline_kernel
def reset_level(state: Record, prior: Record) -> None:
    """Make the regression `state` take its level from the next readings, with the variance in `prior`."""
    for k in range(SENSOR_CHANNEL_COUNT):
        state.has_level[k] = False
    if state.is_initialized:
        state.covariance[regression.LEVEL] += prior.coefficient_variance[regression.LEVEL]


@inline_kernel
def compute_innovations(
    flight: Record, engines: Records, first: int, model: Record, conditions: Record, units: Records
) -> None:
    """Predict the readings of `units` with the priors of `model`, and fill their innovations and SDs."""
    count, common, common_state = conditions.engine_count, units[COMMON], flight.sisters.regression
    for e in range(count):
        engine = engines[first + e]
        _predict_unit(engine.regression, model.engine_prior, conditions, units[e])
        _compute_residuals(engine.divergence, units[e])
    for k in range(SENSOR_CHANNEL_COUNT):
        common.reading[k] = _initialize_levels(engines, first, count, k, units)
    _predict_unit(common_state, model.common_prior, conditions, common)
    _compute_residuals(flight.divergence, common)
    common.reference_variance, common.sister_count, common.has_shifted_reference = 0.0, 0, False
    for k in range(SENSOR_CHANNEL_COUNT):
        if not (common_state.has_level[k] or math.isnan(common.residual[k])):
            common_state.coefficients[k, regression.LEVEL] += common.residual[k]
            common_state.has_level[k], common.residual[k] = True, 0.0
        common.innovation[k] = common.residual[k]
    _compute_sds(common_state, conditions.cell, common)
    for e in range(count):
        drift.update_drift(engines[first + e], common.reading[EGT], conditions, units[e])
    for e in range(count):
        _compare_with_sisters(engines, first, e, model, conditions, units)
        _compute_sds(engines[first + e].regression, conditions.cell, units[e])


@inline_kernel
def _predict_unit(state: Record, prior: Record, conditions: Record, unit: Record) -> None:
    regression.advance_state(state, prior, conditions.elapsed_s, conditions.step_s)
    regression.predict_readings(state, unit.prediction)


@inline_kernel
def _compute_residuals(divergence: Record, unit: Record) -> None:
    for k in range(SENSOR_CHANNEL_COUNT):
        shift = divergence.shift[k] if k < BASELINE_CHANNEL_COUNT else 0.0
        unit.residual[k] = unit.reading[k] - unit.prediction.lasting[k] - unit.prediction.temporary[k] - shift


@inline_kernel
def _initialize_levels(engines: Records, first: int, count: int, k: int, units: Records) -> float:
    """Return the mean residual of channel `k`. An engine without a level is first aligned with that mean."""
    known_total, known_count, total, present_count = 0.0, 0, 0.0, 0
    for e in range(count):
        residual = units[e].residual[k]
        if not math.isnan(residual):
            total, present_count = total + residual, present_count + 1
            if engines[first + e].regression.has_level[k]:
                known_total, known_count = known_total + residual, known_count + 1
    mean = known_total / known_count if known_count else total / present_count
    for e in range(count if known_count < present_count else 0):
        state = engines[first + e].regression
        if not (state.has_level[k] or math.isnan(units[e].residual[k])):
            state.coefficients[k, regression.LEVEL] += units[e].residual[k] - mean
            state.has_level[k], units[e].residual[k] = True, mean
    return mean


@inline_kernel
def _find_reference(engines: Records, first: int, e: int, count: int, k: int, units: Records) -> int:
    """Return the sister of `e` with the median residual in channel `k`, or -1. Of two, return the nearer."""
    lowest = highest = -1
    index_total = sister_count = 0
    for other in range(count):
        residual = units[other].residual[k]
        if other == e or math.isnan(residual) or engines[first + other].mechanical.is_shifted[k]:
            continue
        index_total, sister_count = index_total + other, sister_count + 1
        if lowest < 0 or residual < units[lowest].residual[k]:
            lowest = other
        if highest < 0 or residual >= units[highest].residual[k]:
            highest = other
    if k == EGT:
        units[e].sister_count = sister_count
    if sister_count == 3:
        return index_total - lowest - highest
    if (
        sister_count == 2
        and 2 * units[e].residual[k] > units[lowest].residual[k] + units[highest].residual[k]
    ):
        return highest
    return lowest


@inline_kernel
def _compare_with_sisters(
    engines: Records, first: int, e: int, model: Record, conditions: Record, units: Records
) -> None:
    count = conditions.engine_count
    unit, egt_reference = units[e], _find_reference(engines, first, e, count, EGT + 0, units)
    unit.is_drifting = False
    if egt_reference >= 0:
        variance = engines[first + e].regression.scatter_variance[conditions.cell, EGT]
        variance += unit.drift_variance + units[egt_reference].drift_variance
        limit_c = max(model.drift_sd * math.sqrt(variance), model.min_drift_c)
        unit.is_drifting = abs(unit.drift_c - units[egt_reference].drift_c) > limit_c
    unit.reference_variance = units[egt_reference].prediction.variance if egt_reference >= 0 else 0.0
    unit.has_shifted_reference = egt_reference >= 0 and engines[first + egt_reference].divergence.sign != 0
    for k in range(SENSOR_CHANNEL_COUNT):
        if math.isnan(unit.residual[k]):
            unit.innovation[k] = math.nan
            continue
        # The gas-path channels share a reference, so that its bleed shows in all of them.
        reference = egt_reference
        if k >= GAS_PATH_CHANNEL_COUNT or reference < 0 or math.isnan(units[reference].residual[k]):
            reference = _find_reference(engines, first, e, count, k, units)
        unit.innovation[k] = unit.residual[k] - units[reference].residual[k] if reference >= 0 else math.nan


@inline_kernel
def _compute_sds(state: Record, cell: int, unit: Record) -> None:
    model_variance = unit.prediction.variance + unit.reference_variance
    for k in range(SENSOR_CHANNEL_COUNT):
        unit.sd[k] = math.sqrt(state.scatter_variance[cell, k] + model_variance * CHANNEL_SCALES[k] ** 2)


@inline_kernel
def is_suspect(unit: Record, k: int) -> bool:
    """Return whether the innovation of `unit` in channel `k` is too large to be learned as normal."""
    return bool(abs(unit.innovation[k]) > max(SUSPECT_SD * unit.sd[k], SUSPECT_C * CHANNEL_SCALES[k]))


@inline_kernel
def has_moved(difference: float, common_change: float, common_sd: float, is_likelier: bool) -> bool:
    """Return whether one half of the engines caused its `difference` from the other half.

    `common_change`, with `common_sd`, is the change of their mean. `is_likelier` decides an unclear case.

    >>> has_moved(-20.0, -9.0, 3.0, False), has_moved(20.0, -9.0, 3.0, True)
    (True, False)
    >>> has_moved(20.0, -9.0, 30.0, True)
    True
    """
    agreement = common_change * difference * (-1 if is_likelier else 1)
    is_clear = agreement > max(MIN_LOG_ODDS * common_sd**2, MIN_MOVED_FRACTION * difference**2)
    return is_clear != is_likelier


@inline_kernel
def is_responsible(aircraft: Record, e: int, k: int, is_likelier: bool, count: int, units: Records) -> bool:
    """Return whether engine `e`, and not its reference, caused its innovation in channel `k`.

    `is_likelier` decides an unclear case, and `count` is the engine count.
    """
    difference, balance = units[e].innovation[k], 0
    for other in range(count):
        distance = abs(units[other].residual[k] - units[e].residual[k])
        balance += 0 if math.isnan(distance) else 1 if distance > abs(difference) / 2 else -1
    if balance:
        return balance > 0
    change, sd = units[COMMON].innovation[k], units[COMMON].sd[k]
    if k == EGT and aircraft.is_recent_valid:
        change, sd = change - aircraft.recent_innovation_c, RECENT_SD_C
    return has_moved(difference, change, sd, is_likelier)


@inline_kernel
def learn_readings(flight: Record, engines: Records, first: int, conditions: Record, units: Records) -> None:
    """Update the regressions of `engines` and of `flight` with the innovations of `units`."""
    aircraft, has_suspect = flight.sisters, False
    for e in range(conditions.engine_count):
        engine, unit = engines[first + e], units[e]
        is_egt_suspect = unit.is_drifting or is_suspect(unit, EGT + 0)
        has_suspect |= is_egt_suspect
        for k in range(GAS_PATH_CHANNEL_COUNT, SENSOR_CHANNEL_COUNT):
            if engine.mechanical.is_shifted[k]:
                unit.innovation[k] = math.nan
        # An open shift takes up the whole difference from the reference, which leaves nothing to learn.
        if not (engine.divergence.sign or unit.has_shifted_reference):
            _learn_unit(engine.regression, conditions, is_egt_suspect, unit)
    common = units[COMMON]
    if conditions.transient_bin != regression.STEADY or math.isnan(common.innovation[EGT]):
        aircraft.is_recent_valid = False
    elif not has_suspect:
        alpha = compute_ewma_alpha(conditions.step_s, RECENT_LAG_S) if aircraft.is_recent_valid else 1.0
        aircraft.recent_innovation_c += alpha * (common.innovation[EGT] - aircraft.recent_innovation_c)
        aircraft.is_recent_valid = True
    if not flight.divergence.sign:
        _learn_unit(aircraft.regression, conditions, has_suspect or is_suspect(common, EGT + 0), common)


@inline_kernel
def _learn_unit(state: Record, conditions: Record, is_egt_suspect: bool, unit: Record) -> None:
    """Update the regression `state` with `unit`, whose innovations are clipped in place."""
    if math.isnan(unit.innovation[EGT]):
        return
    cell, weight = conditions.cell, SUSPECT_WEIGHT if is_egt_suspect else 1.0
    total_s = min(state.scatter_weight_s[cell] + weight * conditions.step_s, regression.MAX_SCATTER_WEIGHT_S)
    state.scatter_weight_s[cell] = total_s
    for k in range(SENSOR_CHANNEL_COUNT):
        innovation, sd = unit.innovation[k], unit.sd[k]
        if math.isnan(innovation):
            continue
        own_weight = SUSPECT_WEIGHT if k >= GAS_PATH_CHANNEL_COUNT and is_suspect(unit, k) else 1.0
        excess = min((innovation / sd) ** 2, MAX_SCATTER_SD**2) - 1
        factor = 1 + excess * weight * own_weight * conditions.step_s / total_s
        min_variance = (MIN_SCATTER_C * CHANNEL_SCALES[k]) ** 2
        state.scatter_variance[cell, k] = max(state.scatter_variance[cell, k] * factor, min_variance)
        unit.innovation[k] = own_weight * min(max(innovation, -HUBER_SD * sd), HUBER_SD * sd)
    scatter_variance = state.scatter_variance[cell, EGT] * CORRELATION_S / conditions.step_s
    regression.update_coefficients(
        state, unit.prediction, unit.innovation, (unit.reference_variance + scatter_variance) / weight
    )
