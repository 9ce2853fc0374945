"""Detects a collapse of oil pressure in one report, against the engine's level, its sisters or a floor."""

import math

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.processors.checks.limits import is_running
from enginewatch.processors.mechanical.levels import MIN_TESTED_COUNT
from enginewatch.processors.mechanical.records import CORE_SPEED, PRESSURE, convert_to_reading
from enginewatch.processors.schema.channels import OIL_PRESSURE, OIL_TEMP
from enginewatch.processors.schema.outputs import TRENDED_PHASE_COUNT

# Lower bounds on a healthy pressure, as fractions of a reference pressure:
SPEED_EXPONENT = 2.5  # of the ratio of core speeds; real engines have 1 to 2.3
IDLE_FRACTION = 0.3  # at low power, if the core speed is unknown
OTHER_PHASE_FRACTION = 0.7  # if the reference is from another phase, or the engine's predecessor

GENERIC_MIN_PRESSURE_PSI = 26.0  # a low estimate of a healthy pressure at power, on any type
# A first reading in this range is more likely a healthy pressure in bar, unless the oil is hot.
MIN_BAR_READING, MAX_BAR_READING, HOT_OIL_C = 1.5, 7.5, 150.0


@kernel
def has_fill_value(readings: Floats, units: Records, rows: Records) -> bool:
    """Return whether the oil pressure in `readings` is zero or negative, and stands for a missing one.

    It does if the oil temperature has the same value, or the pressure of each of several engines in `units`.
    """
    pressure, equal_count, engine_count = readings[OIL_PRESSURE], 0, 0
    for engine in range(len(units)):
        if units[engine].row >= 0:
            engine_count += 1
            equal_count += rows[units[engine].row].readings[OIL_PRESSURE] == pressure
    return bool(pressure <= 0 and (readings[OIL_TEMP] == pressure or 1 < equal_count == engine_count))


@kernel
def _compute_speed_fraction(unit: Record, reference_speed_pct: float) -> float:
    ratio = unit.conditions[CORE_SPEED] / reference_speed_pct
    if math.isnan(ratio):
        return 1.0 if unit.is_at_power else IDLE_FRACTION
    return float(min(ratio, 1.0) ** SPEED_EXPONENT)


@kernel
def _is_generic_pressure_applicable(readings: Floats) -> bool:
    """Return False if the oil pressure in `readings` may be in bar, or be the zero of an absent sensor."""
    if readings[OIL_PRESSURE] <= 0:
        return bool(readings[OIL_TEMP] > 0)
    is_in_bar_range = MIN_BAR_READING <= readings[OIL_PRESSURE] <= MAX_BAR_READING
    return bool(not is_in_bar_range or readings[OIL_TEMP] > HOT_OIL_C)


@kernel
def select_reference_phase(state: Record, engine: int, phase: int) -> int:
    """Return `phase` if `engine` has a pressure level in it, or else the phase with the lowest one."""
    selected, lowest = phase if phase < TRENDED_PHASE_COUNT else 0, math.inf
    for other in range(TRENDED_PHASE_COUNT):
        own = state.series[other, engine, PRESSURE].own
        level = -math.inf if other == phase else own.level
        if own.count and level < lowest:
            selected, lowest = other, level
    return selected


@kernel
def estimate_min_pressure(state: Record, engine: int, phase: int, units: Records, rows: Records) -> float:
    """Return a low estimate of the healthy oil pressure of `engine` in a report of `phase`, or NaN."""
    unit, reference_phase = units[engine], select_reference_phase(state, engine, phase)
    series, pressure = state.series[reference_phase, engine, PRESSURE], math.inf
    if series.own.count < MIN_TESTED_COUNT:
        for other in range(len(units)):
            if other != engine and units[other].row >= 0:
                readings = rows[units[other].row].readings
                if readings[OIL_PRESSURE] > 0 and is_running(readings, phase):
                    fraction = _compute_speed_fraction(unit, units[other].conditions[CORE_SPEED] + 0.0)
                    pressure = min(pressure, fraction * readings[OIL_PRESSURE])
    if pressure == math.inf and series.own.count:
        pressure = convert_to_reading(PRESSURE + 0, series.own.level + 0.0)
        pressure *= _compute_speed_fraction(unit, series.mean_conditions[CORE_SPEED] + 0.0)
        pressure *= 1.0 if reference_phase == phase else OTHER_PHASE_FRACTION
    elif pressure == math.inf and series.predecessor_level and unit.is_at_power:
        pressure = OTHER_PHASE_FRACTION * convert_to_reading(PRESSURE + 0, series.predecessor_level + 0.0)
    has_history = series.own.count > 0 or series.predecessor_level != 0
    if unit.is_at_power and not has_history and _is_generic_pressure_applicable(rows[unit.row].readings):
        return max(pressure, GENERIC_MIN_PRESSURE_PSI) if pressure < math.inf else GENERIC_MIN_PRESSURE_PSI
    return pressure if pressure < math.inf else math.nan
