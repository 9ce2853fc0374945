"""The aircraft's operating conditions at a comparison: power, transient, air data and bleed state.

`engines[first + e]` is the state of engine `e`, and `units[e]` is its `UNIT` workspace.
"""

import math
from enum import IntEnum

import numpy as np

from enginewatch.models.compiled import Record, Records, inline_kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.models.physics.influence import MAX_PACK_FLOW
from enginewatch.processors.flight import regression
from enginewatch.processors.flight.records import (
    ANTI_ICE,
    LOG_DELTA,
    LOG_THETA,
    MACH,
    PACKS,
    compute_ewma_alpha,
)
from enginewatch.processors.schema.channels import (
    EGT,
    FUEL_FLOW,
    GAS_PATH_CHANNEL_COUNT,
    N1,
    N2,
    SENSOR_CHANNEL_COUNT,
)
from enginewatch.processors.schema.messages import AIRFRAME_ANTI_ICE_LEVEL, MAX_ENGINES

INTERVAL_S = 2.0
COMMON = MAX_ENGINES  # the index in `units` of the mean of all engines
MIN_RUNNING_S = 60.0
MAX_N1_SPLIT_PCT = 8.0
# The sensitivities that correct each engine's readings to the aircraft's N1.
EGT_C_PER_N1_SQUARED, FUEL_PCT_PER_N1_PCT, N2_PER_N1 = 0.04, 2.8, 0.45
N1_LAGS_S = (6.0, 30.0, 150.0)
# The transient size is in per cent of N1. Other disturbances are converted to that unit.
TRANSIENT_DECAY_PER_S, TRANSIENT_PER_N1_SPLIT, TRANSIENT_PER_N2_STEP, DISTURBANCE_PCT = 0.89, 3.0, 8.0, 10.0
MAX_INTERVAL_S = 3 * INTERVAL_S
SWITCH_SETTLING_S, WARM_UP_LAG_S = 120.0, 200.0


class BleedState(IntEnum):
    NORMAL = 0  # every valve is recorded as open, every pack is on, and no switch has just moved
    UNRECORDED = 1
    UNUSUAL = 2


STATE = np.dtype(
    [
        ("last_ground_s", "f8"),
        ("compared_s", "f8"),
        ("switched_s", "f8"),
        ("switch_checksum", "f8"),
        ("transient_pct", "f8"),
        ("lagged_n1_pct", "f8", len(N1_LAGS_S)),
        ("air_terms", "f8", 3),  # the last valid pressure, temperature and airspeed terms
        ("relative_n2_pct", "f8", MAX_ENGINES),
    ]
)
CONDITIONS = np.dtype(
    [
        ("engine_count", "i8"),
        ("time_s", "f8"),
        ("elapsed_s", "f8"),  # time since the previous comparison
        ("step_s", "f8"),  # `elapsed_s` without gaps
        ("n1_pct", "f8"),
        ("cell", "i8"),
        ("transient_bin", "i8"),
        ("bleed_state", "i8"),
        ("has_air_data", "?"),
    ],
    align=True,
)
# The workspace of one engine, or of the mean of all. Fuel flow is 100 × its logarithm.
UNIT = np.dtype(
    [
        ("prediction", regression.PREDICTION),
        ("reading", "f8", SENSOR_CHANNEL_COUNT),
        ("residual", "f8", SENSOR_CHANNEL_COUNT),  # the reading minus its prediction and any open shift
        ("innovation", "f8", SENSOR_CHANNEL_COUNT),  # the residual minus that of the reference sister
        ("sd", "f8", SENSOR_CHANNEL_COUNT),  # of the innovation
        ("reference_variance", "f8"),
        ("drift_c", "f8"),
        ("drift_variance", "f8"),
        ("sister_count", "i8"),
        ("has_shifted_reference", "?"),
        ("is_drifting", "?"),
    ],
    align=True,
)


@inline_kernel
def estimate_relative_egt_c(n1_pct: float) -> float:
    """Return the EGT contribution of `n1_pct`, up to an additive constant."""
    return EGT_C_PER_N1_SQUARED * n1_pct * n1_pct


@inline_kernel
def update_conditions(
    state: Record, engines: Records, first: int, sample: Record, conditions: Record, units: Records
) -> bool:
    """Update `state`, and fill `conditions` and the readings and terms of `units` from `sample`.

    Returns False if no engine has a usable N1.
    """
    conditions.time_s, conditions.elapsed_s = sample.time_s, sample.time_s - state.compared_s
    conditions.step_s = min(conditions.elapsed_s, max(2 * INTERVAL_S, sample.step_s))
    state.compared_s = sample.time_s
    total_pct, count, min_pct, max_pct = 0.0, 0, math.inf, -math.inf
    for e in range(conditions.engine_count):
        _load_readings(engines[first + e], sample.time_s, units[e])
        n1_pct = units[e].reading[N1]
        if not math.isnan(n1_pct):
            total_pct, count = total_pct + n1_pct, count + 1
            min_pct, max_pct = min(min_pct, n1_pct), max(max_pct, n1_pct)
    if count == 0:
        state.transient_pct = DISTURBANCE_PCT
        return False
    n1_pct = (total_pct - min_pct - max_pct) / (count - 2) if count > 2 else total_pct / count
    conditions.n1_pct = max_pct if count == 2 and max_pct - min_pct > MAX_N1_SPLIT_PCT else n1_pct

    state.transient_pct *= TRANSIENT_DECAY_PER_S**conditions.step_s
    if conditions.elapsed_s > max(MAX_INTERVAL_S, 1.5 * sample.step_s):
        state.transient_pct = max(state.transient_pct, DISTURBANCE_PCT)
    for lag in range(len(N1_LAGS_S)):
        alpha = compute_ewma_alpha(conditions.elapsed_s, N1_LAGS_S[lag])
        state.lagged_n1_pct[lag] += alpha * (conditions.n1_pct - state.lagged_n1_pct[lag])
    state.transient_pct = max(state.transient_pct, abs(conditions.n1_pct - state.lagged_n1_pct[0]))
    _correct_readings(state, conditions, units)
    _fill_bleed_terms(state, engines, first, sample, conditions, units)
    _fill_shared_terms(state, sample, conditions, units)
    conditions.cell = regression.find_cell(conditions.n1_pct, state.transient_pct)
    conditions.transient_bin = conditions.cell % regression.TRANSIENT_BIN_COUNT
    return True


@inline_kernel
def _load_readings(engine: Record, time_s: float, unit: Record) -> None:
    run, sensors = engine.run, engine.sensors
    is_settled = run.mode_duration_s > MIN_RUNNING_S and time_s > run.last_surge_s + MIN_RUNNING_S
    is_usable = run.is_running and is_settled and not sensors.is_suspect[N1] and run.fast_ewma[N1] > 0
    for k in range(SENSOR_CHANNEL_COUNT):
        value = run.fast_ewma[k] if k < GAS_PATH_CHANNEL_COUNT else sensors.level[k]
        unit.reading[k] = value if is_usable and not sensors.is_suspect[k] else math.nan
    fuel_kg_h = unit.reading[FUEL_FLOW]
    unit.reading[FUEL_FLOW] = 100 * math.log(fuel_kg_h) if fuel_kg_h > 0 else math.nan


@inline_kernel
def _correct_readings(state: Record, conditions: Record, units: Records) -> None:
    """Correct the readings of `units` to the aircraft's N1, and add the disturbances that they show."""
    total_n2_pct, n2_count = 0.0, 0
    for e in range(conditions.engine_count):
        reading = units[e].reading
        split_pct = reading[N1] - conditions.n1_pct
        if not abs(split_pct) <= MAX_N1_SPLIT_PCT:
            for k in range(SENSOR_CHANNEL_COUNT):
                reading[k] = math.nan
            continue
        state.transient_pct = max(state.transient_pct, TRANSIENT_PER_N1_SPLIT * abs(split_pct))
        reading[EGT] -= estimate_relative_egt_c(reading[N1]) - estimate_relative_egt_c(conditions.n1_pct)
        reading[FUEL_FLOW] -= FUEL_PCT_PER_N1_PCT * split_pct
        reading[N2] -= N2_PER_N1 * split_pct
        reading[N1] = math.nan
        if not math.isnan(reading[N2]):
            total_n2_pct, n2_count = total_n2_pct + reading[N2], n2_count + 1
    # A handling bleed valve is not recorded, but its movement shows as a step in one engine's N2.
    for e in range(conditions.engine_count):
        relative_pct = units[e].reading[N2] - total_n2_pct / n2_count
        step_pct = TRANSIENT_PER_N2_STEP * abs(relative_pct - state.relative_n2_pct[e])
        if step_pct > state.transient_pct and step_pct > regression.TRANSIENT_EDGES_PCT[0]:
            state.transient_pct = step_pct
        state.relative_n2_pct[e] = relative_pct


@inline_kernel
def _fill_bleed_terms(
    state: Record, engines: Records, first: int, sample: Record, conditions: Record, units: Records
) -> None:
    count, anti_ice, common = conditions.engine_count, sample.air[ANTI_ICE], units[COMMON].prediction.terms
    is_recorded, is_unusual, checksum = True, anti_ice >= AIRFRAME_ANTI_ICE_LEVEL, 0.0
    for term in range(regression.ANTI_ICE_ON, regression.FLIGHT_LEVEL):
        common[term] = 0.0
    for e in range(count):
        switches, terms = engines[first + e].sensors.switches, units[e].prediction.terms
        valve = switches[0]
        pack = sample.air[PACKS] if math.isnan(switches[1]) else switches[1]
        terms[regression.VALVE_CLOSED] = 1.0 if valve == 0 else 0.0
        # An engine supplies its pack only through an open valve.
        pack_flow = 0.0 if valve == 0 else 1.0 if math.isnan(pack) else min(pack, MAX_PACK_FLOW)
        terms[regression.PACK_OFF] = 1 - pack_flow
        terms[regression.ANTI_ICE_ON] = (
            1.0 if (anti_ice if math.isnan(switches[2]) else switches[2]) > 0 else 0.0
        )
        terms[regression.AIRFRAME_ANTI_ICE_ON] = 1.0 if anti_ice >= AIRFRAME_ANTI_ICE_LEVEL else 0.0
        is_recorded &= not math.isnan(valve)
        is_unusual |= valve == 0 or pack == 0
        is_unusual |= terms[regression.ANTI_ICE_ON] != units[0].prediction.terms[regression.ANTI_ICE_ON]
        for term in range(regression.ANTI_ICE_ON, regression.FLIGHT_LEVEL):
            common[term] += terms[term] / count
            checksum = 2 * checksum + np.rint(4 * terms[term])
    if checksum != state.switch_checksum:
        state.switch_checksum, state.switched_s = checksum, sample.time_s
        state.transient_pct = max(state.transient_pct, DISTURBANCE_PCT)
    if is_unusual or sample.time_s < state.switched_s + SWITCH_SETTLING_S:
        conditions.bleed_state = BleedState.UNUSUAL.value
    else:
        conditions.bleed_state = BleedState.NORMAL.value if is_recorded else BleedState.UNRECORDED.value


@inline_kernel
def _fill_shared_terms(state: Record, sample: Record, conditions: Record, units: Records) -> None:
    """Fill the terms that all `units` share. Each is about 0 in cruise, and spans about 1."""
    air, held = sample.air, state.air_terms
    conditions.has_air_data = not math.isnan(air[LOG_DELTA] + air[LOG_THETA])
    held[0] = update_ewma(held[0], air[LOG_DELTA] + 0.7, 1.0)
    held[1] = update_ewma(held[1], 10 * air[LOG_THETA] + 0.5, 1.0)
    held[2] = update_ewma(held[2], 3 * (air[MACH] - 0.6), 1.0)
    n1_pct, warm_up = conditions.n1_pct, math.exp((state.last_ground_s - sample.time_s) / WARM_UP_LAG_S)
    power = (n1_pct - 85) / 25
    for index in range(conditions.engine_count + 1):
        terms = units[index if index < conditions.engine_count else COMMON].prediction.terms
        terms[regression.LEVEL] = terms[regression.FLIGHT_LEVEL] = 1.0
        terms[regression.POWER] = terms[regression.FLIGHT_SLOPE] = power
        terms[regression.POWER_SQUARED], terms[regression.LOW_POWER] = power**2, max(50 - n1_pct, 0.0) / 15
        terms[regression.PRESSURE], terms[regression.POWER_BY_PRESSURE] = held[0], power * held[0]
        terms[regression.TEMPERATURE], terms[regression.POWER_BY_TEMPERATURE] = held[1], power * held[1]
        terms[regression.AIRSPEED], terms[regression.WARM_UP] = held[2], warm_up
        for lag in range(len(N1_LAGS_S)):
            terms[regression.SPOOL_LAG + lag] = (n1_pct - state.lagged_n1_pct[lag]) / 10
