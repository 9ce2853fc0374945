"""Selects the source of each report's gas path: a power setting with raw readings, or manufacturer's values.

A manufacturer's deviations are added to nominal readings, which are also their baseline.
"""

import math

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.physics import power
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.models.physics.gas_path import (
    EGT,
    EPR,
    IS_TEMPERATURE,
    MAX_CHANNELS,
    MIN_CHANNELS,
    TRENDED_NAMES,
    TYPICAL_K,
)
from enginewatch.models.physics.power import POWER_SETTINGS
from enginewatch.processors.schema.channels import REPORT_CHANNEL_NAMES
from enginewatch.processors.schema.outputs import TAKEOFF

# Saved state contains these numbers, which are indexes into `POWER_SETTINGS`.
(
    N1_SOURCE, EPR_SOURCE, TORQUE_PCT_SOURCE, TORQUE_FT_LB_SOURCE, DEVIATION_SOURCE, MARGIN_SOURCE,
    TORQUE_PSI_SOURCE,
) = range(len(POWER_SETTINGS))  # fmt: skip
TORQUE_SOURCES = (TORQUE_PCT_SOURCE, TORQUE_FT_LB_SOURCE, TORQUE_PSI_SOURCE)
OEM_SOURCES = (DEVIATION_SOURCE, MARGIN_SOURCE)
NO_SOURCE = NO_READING = -1
# N1 comes before EPR, which is then trended. On a turboprop, N1 is a speed of the gas generator.
SOURCE_PRIORITY = (*TORQUE_SOURCES, N1_SOURCE, EPR_SOURCE)
OEM_NAMES = ("oem_fuel_flow_deviation_pct", "oem_n2_deviation_pct", *[""] * (MAX_CHANNELS - MIN_CHANNELS))
NP_PCT, NP_RPM = map(REPORT_CHANNEL_NAMES.index, ("np_pct", "np_rpm"))
NOMINAL_READINGS = np.array([TYPICAL_K[EGT], 100.0, 100.0])


def _find_indexes(*names: str) -> list[int]:
    return [REPORT_CHANNEL_NAMES.index(name) if name else NO_READING for name in names]


# These tables are indexed by source. The two-dimensional ones are then indexed by trended channel.
POWER_INDEXES = np.array(_find_indexes(*POWER_SETTINGS))
POWER_INDEXES[list(OEM_SOURCES)] = NO_READING
MIN_POWER_READINGS = np.array([50.0, 0.85, 15.0, 200.0, 0.0, 0.0, 7.0])  # a lower reading is near idle
# Each change alters EGT by about 8 °C, and N2 by three quantization steps.
MIN_POWER_CHANGES = np.array([0.8, 0.02, 3.5, 50.0, 1.0, 1.0, 1.75])
READING_INDEXES = np.tile(_find_indexes(*TRENDED_NAMES[:EPR], ""), (len(POWER_SETTINGS), 1))
READING_INDEXES[N1_SOURCE] = _find_indexes(*TRENDED_NAMES)
READING_INDEXES[DEVIATION_SOURCE] = _find_indexes("oem_egt_deviation_c", *OEM_NAMES)
READING_INDEXES[MARGIN_SOURCE] = _find_indexes("oem_egt_margin_c", *OEM_NAMES)
OEM_MARGIN = int(READING_INDEXES[MARGIN_SOURCE, EGT])
ABSOLUTE_OFFSETS = np.tile(ZERO_CELSIUS_K * IS_TEMPERATURE, (len(POWER_INDEXES), 1))
ABSOLUTE_OFFSETS[OEM_SOURCES, :MIN_CHANNELS] = NOMINAL_READINGS
# The readings checked for sensor faults: the power setting follows the channels that every track has.
POWER_SENSOR = MIN_CHANNELS
SENSOR_INDEXES = np.insert(READING_INDEXES, POWER_SENSOR, POWER_INDEXES, axis=1)
SENSOR_OF_CHANNEL = np.delete(np.arange(MAX_CHANNELS + 1), POWER_SENSOR)


@kernel
def get_reading(row: Record, index: int) -> float:
    """Return the reading at `index` of `row`, or NaN for `NO_READING`."""
    return math.nan if index == NO_READING else float(row.readings[index])


@kernel
def get_absolute_reading(row: Record, source: int, channel: int) -> float:
    """Return the trended `channel` of `row` under `source`, with temperatures in kelvin."""
    reading = get_reading(row, READING_INDEXES[source, channel])
    is_margin = source == MARGIN_SOURCE and channel == EGT
    return float(ABSOLUTE_OFFSETS[source, channel] + (-reading if is_margin else reading))


@kernel
def _has_reading(report: Record, rows: Records, index: int) -> bool:
    has_reading = False
    for r in range(report.first_row, report.end_row):
        has_reading |= not math.isnan(rows[r].readings[index])
    return has_reading


@kernel
def _select_power_source(report: Record, rows: Records, preferred_sources: NDArray[np.intp]) -> int:
    for r in range(report.first_row, report.end_row):
        source = preferred_sources[rows[r].model]
        if source != NO_SOURCE and _has_reading(report, rows, POWER_INDEXES[source]):
            return int(source)
    for source in SOURCE_PRIORITY:
        if _has_reading(report, rows, POWER_INDEXES[source]):
            return int(source)
    return NO_SOURCE


@kernel
def _select_oem_source(report: Record, rows: Records) -> int:
    has_margin = _has_reading(report, rows, OEM_MARGIN + 0)
    if has_margin and report.phase == TAKEOFF:
        return MARGIN_SOURCE
    for channel in range(MIN_CHANNELS):
        if _has_reading(report, rows, READING_INDEXES[DEVIATION_SOURCE, channel]):
            return DEVIATION_SOURCE
    return MARGIN_SOURCE if has_margin else NO_SOURCE


@kernel
def select_sources(
    reports: Records, rows: Records, inputs: Floats, preferred_sources: NDArray[np.intp]
) -> None:
    """Write the `source` of each of `reports`. `preferred_sources` has each model's own, or `NO_SOURCE`.

    A manufacturer's values are used unless EGT, a power setting and the air data in `inputs` are all known.
    """
    for report in reports:
        report.source = _select_power_source(report, rows, preferred_sources)
        air_data = inputs[report.first_row]
        is_complete = _has_reading(report, rows, READING_INDEXES[N1_SOURCE, EGT]) and not math.isnan(
            air_data[1] + air_data[2] + air_data[3]
        )
        if report.source == NO_SOURCE or not is_complete:
            oem_source = _select_oem_source(report, rows)
            report.source = report.source if oem_source == NO_SOURCE else oem_source


def compute_power_inputs(source: int, readings: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """Return, for rows of `readings` and `inputs`, the N1 that compares sisters and a baseline's N1."""
    if source in OEM_SOURCES:
        return np.full(len(readings), power.REFERENCE_N1_PCT), np.full(len(readings), np.nan)
    setting, values = POWER_SETTINGS[source], readings[:, POWER_INDEXES[source]]
    np_fractions = np.fmax(readings[:, NP_PCT] / 100, readings[:, NP_RPM] / power.REFERENCE_NP_RPM)
    n1_pct = power.compute_equivalent_n1_pct(setting, values, np_fractions)
    # Sisters have the same propeller speed, so their comparison does not need it.
    return (
        power.compute_equivalent_n1_pct(setting, values, np.ones(len(readings))),
        power.compute_baseline_n1_pct(setting, n1_pct, inputs[:, 1:]),
    )
