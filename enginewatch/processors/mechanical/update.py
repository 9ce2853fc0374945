"""The main loop of the oil and vibration kernel: applies each report to its aircraft's state, in order."""

import math

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.processors.checks.limits import COLLAPSE_FRACTION, get_core_speed_pct, is_running
from enginewatch.processors.ingest.aircraft import REMOVED
from enginewatch.processors.ingest.columns import SAME_MOMENT_S
from enginewatch.processors.mechanical import collapse, detection, levels, sisters
from enginewatch.processors.mechanical.records import (
    CHANNEL_COUNT,
    CORE_SPEED,
    PRESSURE,
    READING_INDEXES,
    TAT,
    TEMPERATURE,
    KernelEvent,
    Status,
    convert_deviation,
    convert_to_reading,
    convert_to_value,
)
from enginewatch.processors.schema.channels import N1, OIL_PRESSURE
from enginewatch.processors.schema.outputs import PHASE_COUNT, TRENDED_PHASE_COUNT

MIN_CORE_SPEED_PCT, MIN_N1_PCT = 72.0, 50.0  # below these, an engine is near idle and is not trended
SAME_MOMENT_SPEED_PCT = 0.3  # in a table with only dates, a day's flights differ in speed but not in time
MAX_MISSING_COUNT = 60_000  # fits 16 bits


@kernel
def update_states(
    reports: Records, rows: Records, tats_c: Floats, state_indexes: NDArray[np.intp], states: Records,
    settings: Records, units: Records, results: Records,
) -> list[KernelEvent]:  # fmt: skip
    """Apply `reports` to `states`, write `results`, and return the events.

    `state_indexes` has each report's index into `states`, or -1 to skip it. `tats_c` is indexed by row, and
    `settings` by profile and channel.
    """
    events = [(0, 0, 0, 0, 0.0, 0.0, 0) for _ in range(0)]
    for index in range(len(reports)):
        if state_indexes[index] < 0:
            continue
        report, state = reports[index], states[state_indexes[index]]
        for engine in range(len(units)):
            units[engine].row = -1
        for r in range(report.first_row, report.end_row):
            if rows[r].installation != REMOVED:
                _update_installation(state, rows[r], r, events)
                _fill_unit(units[rows[r].engine], report, rows[r], r, tats_c[r])
        for engine in range(len(units)):
            if units[engine].row >= 0:
                _check_collapse(state, engine, report, units, rows, events)
        for k in range(CHANNEL_COUNT if report.phase < TRENDED_PHASE_COUNT else 0):
            _update_channel(state.series[report.phase], k, report, rows, settings, units, results, events)
    return events


@kernel
def _update_installation(state: Record, row: Record, r: int, events: list[KernelEvent]) -> None:
    """Reset the series of the engine of `row` if it has been replaced."""
    engine = row.engine
    if state.installation[engine] == row.installation and not row.replacement_s > state.installed_s[engine]:
        return
    state.installation[engine] = row.installation
    state.installed_s[engine] = max(state.installed_s[engine], row.replacement_s)
    for phase in range(TRENDED_PHASE_COUNT):
        for k in range(CHANNEL_COUNT):
            series = state.series[phase, engine, k]
            # An engine change that is known only from a maintenance record has resolved no alert.
            if series.status:
                events.append(
                    (r, phase, k, Status.NORMAL.value, row.readings[READING_INDEXES[k]], math.nan, 0)
                )
            if series.is_stopped:
                events.append(
                    (r, phase, k, Status.RESUMED.value, row.readings[READING_INDEXES[k]], math.nan, 0)
                )
            level = series.own.level if series.own.count else series.predecessor_level
            max_missing_count = series.max_missing_count
            state.series[phase, engine, k : k + 1].view(np.uint8)[:] = 0
            series.predecessor_level, series.max_missing_count = level, max_missing_count


@kernel
def _fill_unit(unit: Record, report: Record, row: Record, r: int, tat_c: float) -> None:
    speed_pct = get_core_speed_pct(row.readings)
    unit.row, unit.conditions[CORE_SPEED], unit.conditions[TAT], unit.is_collapsed = (
        r,
        speed_pct,
        tat_c,
        False,
    )
    is_idle = speed_pct < MIN_CORE_SPEED_PCT or row.readings[N1] < MIN_N1_PCT
    unit.is_at_power = (
        report.phase < TRENDED_PHASE_COUNT and is_running(row.readings, report.phase) and not is_idle
    )


@kernel
def _check_collapse(
    state: Record, engine: int, report: Record, units: Records, rows: Records, events: list[KernelEvent]
) -> None:
    unit, readings = units[engine], rows[units[engine].row].readings
    if math.isnan(readings[OIL_PRESSURE]) or not is_running(readings, report.phase):
        return
    expected = collapse.estimate_min_pressure(state, engine, report.phase, units, rows)
    if not readings[OIL_PRESSURE] < COLLAPSE_FRACTION * expected or collapse.has_fill_value(
        readings, units, rows
    ):
        return
    phase = report.phase if unit.is_at_power else collapse.select_reference_phase(state, engine, report.phase)
    series, unit.is_collapsed = state.series[phase, engine, PRESSURE], True
    if series.status != Status.COLLAPSED.value or not series.excursions & 1:
        events.append(
            (unit.row, phase, PRESSURE, Status.COLLAPSED.value, readings[OIL_PRESSURE], expected, 1)
        )
    series.status, series.normal_count, series.last_abnormal_s = Status.COLLAPSED.value, 0, report.time_s
    # The trend records the excursion of a new reading at power.
    series.excursions |= 0 if unit.is_at_power and report.trend_time_s > series.last_reading_s else 1


@kernel
def _update_channel(
    series: Records, k: int, report: Record, rows: Records, settings: Records, units: Records,
    results: Records, events: list[KernelEvent],
) -> None:  # fmt: skip
    """Apply channel `k` of `report` to `series`, which is indexed by engine and channel."""
    for engine in range(len(units)):
        unit = units[engine]
        unit.value = unit.own_residual = math.nan
        if unit.row >= 0 and unit.is_at_power:
            readings = rows[unit.row].readings
            reading = readings[READING_INDEXES[k]]
            is_missing = reading <= 0 and (
                reading == readings[OIL_PRESSURE] and collapse.has_fill_value(readings, units, rows)
                if k <= TEMPERATURE
                else levels.is_zero_implausible(series[engine, k])
            )
            if not is_missing:
                unit.value = convert_to_value(k, reading)
                unit.own_residual = unit.value - levels.predict_value(series[engine, k], unit)
    for engine in range(len(units)):  # every reference is taken before any engine learns from this report
        if not math.isnan(units[engine].value):
            sisters.find_reference(series, units, engine, k)

    for engine in range(len(units)):
        unit, state = units[engine], series[engine, k]
        if unit.row < 0 or report.trend_time_s < state.last_report_s - SAME_MOMENT_S:
            continue
        row = rows[unit.row]
        if unit.is_at_power and (state.last_reading_s or not math.isnan(unit.value)):
            is_new = _register_report(state, unit, report)
            reading = row.readings[READING_INDEXES[k]]
            if _update_missing_count(state, is_new, not math.isnan(unit.value)):
                status = Status.STOPPED.value if state.is_stopped else Status.RESUMED.value
                events.append((unit.row, report.phase, k, status, reading, math.nan, state.missing_count + 0))
            if not math.isnan(unit.value) and (is_new or state.last_reading_s < state.last_report_s):
                state.last_reading_s = state.last_report_s
                status, expected = detection.update_series(
                    series, units, engine, k, settings[row.model // PHASE_COUNT, k], row.repair_s
                )
                if status != detection.NO_EVENT:
                    count = detection.count_excursions(state)
                    events.append(
                        (unit.row, report.phase, k, status, reading, convert_to_reading(k, expected), count)
                    )
        if state.last_reading_s and not state.is_stopped:
            results[unit.row].deviation[k] = convert_deviation(k, unit.own_residual + 0.0)
            results[unit.row].trend[k] = convert_deviation(k, state.smoothed_deviation + 0.0)


@kernel
def _register_report(state: Record, unit: Record, report: Record) -> bool:
    """Record `report` in `state`. Return False if it describes the same moment as the previous one."""
    speed_pct = unit.conditions[CORE_SPEED]
    if report.trend_time_s <= state.last_report_s + SAME_MOMENT_S and (
        report.is_supplement
        or report.follows_snapshot
        or not abs(speed_pct - state.last_speed_pct) > SAME_MOMENT_SPEED_PCT
    ):
        return False
    state.last_report_s, state.last_speed_pct = max(report.trend_time_s, state.last_report_s), speed_pct
    return True


@kernel
def _update_missing_count(state: Record, is_new: bool, has_reading: bool) -> bool:
    """Count a report in `state`. Return whether the reading has thereby stopped or resumed."""
    was_stopped = state.is_stopped
    if has_reading:
        # A later block completes a report that was counted as missing the reading.
        gap_count = state.missing_count - (0 if is_new else 1)
        if not was_stopped:
            state.max_missing_count = max(state.max_missing_count, gap_count)
        state.missing_count, state.is_stopped = 0, False
    elif is_new:
        state.missing_count = min(state.missing_count + 1, MAX_MISSING_COUNT)
        state.is_stopped = levels.has_stopped(
            state.own.count + 0, state.missing_count + 0, state.max_missing_count + 0
        )
    return bool(state.is_stopped != was_stopped)
