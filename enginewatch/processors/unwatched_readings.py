"""Finds the readings of each report that arrived and were not trended, and the reason for each."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.ingest.columns import READING_COUNT, ReportColumns
from enginewatch.processors.schema.channels import MECHANICAL_CHANNELS, N1, REPORT_CHANNEL_NAMES
from enginewatch.processors.schema.health import BASIS_TEXT, HealthBasis
from enginewatch.processors.schema.outputs import TRENDED_PHASE_COUNT
from enginewatch.processors.schema.unwatched import REASON_TEXT
from enginewatch.processors.trend import sources
from enginewatch.processors.trend.records import (
    FLAG_LATE,
    FLAG_LEARNED_BASELINE,
    FLAG_LOW_POWER,
    FLAG_OEM_BASELINE,
    FLAG_SAME_MOMENT,
    MIN_READING,
    has_all_conditions,
    has_baseline,
)
from enginewatch.processors.trend.sources import NO_READING, NO_SOURCE, POWER_INDEXES, READING_INDEXES

REASONS = ("", *REASON_TEXT)
(
    PHASE, LOW_POWER, NO_POWER_SETTING, NO_REFERENCE, OUTSIDE_MODEL, OTHER_READINGS, STUCK,
    NOT_MONITORED, _,
) = range(1, len(REASONS))  # fmt: skip
# A manufacturer's margin is trended beside any source.
GAS_PATH_INDEXES = np.setdiff1d(
    [*sources.SENSOR_INDEXES.ravel(), sources.NP_PCT, sources.NP_RPM],
    [NO_READING, sources.OEM_MARGIN],
)
PARTLY_TRENDED_TEXT = "no alert, but some readings are not trended; margin not measured"
UNASSESSED_BASES = (HealthBasis.TOO_FEW_REPORTS.value, HealthBasis.NO_BASELINE.value)


@kernel
def _find_row_reason(report: Record, row: Record, trend: Record, has_model: bool) -> int:
    """Return the reason that applies to every gas-path reading of `row`, or 0 if some were trended."""
    if report.phase >= TRENDED_PHASE_COUNT:
        return PHASE
    if report.source != NO_SOURCE and report.source != trend.source:
        return OTHER_READINGS
    if trend.flags & FLAG_LOW_POWER:
        return LOW_POWER
    if trend.compared_channels:
        return 0
    if math.isnan(row.power_pct):
        return NO_POWER_SETTING
    if has_baseline(trend.flags):
        return STUCK
    return OUTSIDE_MODEL if has_model and has_all_conditions(row.conditions) else NO_REFERENCE


@kernel
def _write_reasons(row: Record, trend: Record, row_reason: int, reasons: NDArray[np.uint8]) -> None:
    """Write to `reasons` the reason of each gas-path reading that `row` may have."""
    for index in GAS_PATH_INDEXES:
        reasons[index] = row_reason or OTHER_READINGS
    if row_reason == PHASE:
        for index in MECHANICAL_CHANNELS:
            reasons[index] = PHASE
        reasons[sources.OEM_MARGIN] = PHASE
    if row_reason or trend.source == NO_SOURCE:
        return
    if trend.source in sources.TORQUE_SOURCES:
        reasons[sources.NP_PCT], reasons[sources.NP_RPM], reasons[N1] = 0, 0, NOT_MONITORED
    if POWER_INDEXES[trend.source] != NO_READING:
        reasons[POWER_INDEXES[trend.source]] = 0
    for channel in range(MAX_CHANNELS):
        index = READING_INDEXES[trend.source, channel]
        if index == NO_READING:
            continue
        has_reference = row.readings[index] < MIN_READING or not math.isnan(row.baseline_pct[channel])
        reasons[index] = STUCK if has_reference else NO_REFERENCE
        if trend.compared_channels >> channel & 1:
            reasons[index] = 0


@kernel
def _find_reasons(
    reports: Records, rows: Records, trend_rows: Records, scored_rows: NDArray[np.intp],
    report_of_row: NDArray[np.intp], baseline_sources: NDArray[np.intp],
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:  # fmt: skip
    """Return the reason for each reading of each of `scored_rows`, or 0, and whether each row has any."""
    reasons = np.zeros((len(scored_rows), READING_COUNT), np.uint8)
    has_reasons = np.zeros(len(scored_rows), np.bool_)
    for n in range(len(scored_rows)):
        row, trend = rows[scored_rows[n]], trend_rows[scored_rows[n]]
        if trend.flags & (FLAG_LATE | FLAG_SAME_MOMENT):  # these flags already say that it was not trended
            continue
        report, has_model = reports[report_of_row[scored_rows[n]]], baseline_sources[row.model] != NO_SOURCE
        _write_reasons(row, trend, _find_row_reason(report, row, trend, has_model), reasons[n])
        for index in range(READING_COUNT):
            if math.isnan(row.readings[index]):
                reasons[n, index] = 0
            has_reasons[n] |= reasons[n, index] != 0
    return reasons, has_reasons


@lru_cache(maxsize=1024)
def _name_reasons(reasons: bytes) -> dict[str, str]:
    pairs = zip(REPORT_CHANNEL_NAMES, reasons, strict=True)
    return {name: REASONS[reason] for name, reason in pairs if reason}


def add_unwatched_readings(
    scores: dict[str, NDArray[Any]], rows: NDArray[np.intp], columns: ReportColumns, trend_rows: Records,
    bases: NDArray[np.int8], baseline_sources: NDArray[np.intp],
) -> None:  # fmt: skip
    """Add `unwatched` to the columns `scores`, and make "no adverse trend" speak only of trended readings.

    `rows` and the health `bases` are parallel to those columns. `baseline_sources` is indexed by model.
    """
    reasons, has_reasons = _find_reasons(
        columns.reports, columns.rows, trend_rows, rows, columns.report_of_row, baseline_sources
    )
    # The health stage knows only trained baselines.
    is_quiet = trend_rows["flags"][rows] & (FLAG_LEARNED_BASELINE | FLAG_OEM_BASELINE) != 0
    if is_quiet.any():
        is_quiet &= trend_rows["is_settled"][rows] & np.isin(bases, UNASSESSED_BASES)
        scores["health_basis"][is_quiet] = BASIS_TEXT[HealthBasis.NO_ADVERSE_TREND]
    if has_reasons.any():
        scores["unwatched"] = np.empty(len(rows), object)
        scores["unwatched"][has_reasons] = [_name_reasons(row.tobytes()) for row in reasons[has_reasons]]
        is_quiet |= bases == HealthBasis.NO_ADVERSE_TREND
        scores["health_basis"][has_reasons & is_quiet] = PARTLY_TRENDED_TEXT
