"""Writes each row's baseline, deviations and trends, in °C for temperatures and otherwise in per cent."""

import math

from enginewatch.models.compiled import Record, kernel
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.models.physics.gas_path import EGT, IS_TEMPERATURE, MAX_CHANNELS
from enginewatch.processors.trend.bleed import compute_effect_pct
from enginewatch.processors.trend.learned_baseline import MIN_REPORT_COUNT
from enginewatch.processors.trend.records import (
    FLAG_IMPLAUSIBLE,
    FLAG_LATE,
    FLAG_NO_BASELINE,
    FLAG_OEM_BASELINE,
    FLAG_SAME_MOMENT,
    SETTLING_REPORT_COUNT,
    get_state_index,
)
from enginewatch.processors.trend.sources import NO_SOURCE, OEM_SOURCES, get_absolute_reading


@kernel
def _write_deviation(row: Record, source: int, channel: int, bleed_pct: float, result: Record) -> None:
    reading = get_absolute_reading(row, source, channel)
    if math.isnan(row.baseline_pct[channel]) or (math.isnan(reading) and channel != EGT):
        result.deviation[channel] = math.nan
        return
    baseline = math.exp((row.baseline_pct[channel] + bleed_pct) / 100)
    if channel == EGT and source not in OEM_SOURCES:
        result.baseline_c = round((baseline - ZERO_CELSIUS_K) * 100, 0) / 100
        result.deviation[EGT] = row.readings[EGT] - result.baseline_c
    elif IS_TEMPERATURE[channel]:
        result.deviation[channel] = reading - baseline
    else:
        result.deviation[channel] = 100 * (reading / baseline - 1)


@kernel
def initialize_result(row: Record, source: int, result: Record) -> None:
    """Write the flags of `result`, and the deviations at standard bleed, from `row` and its `source`."""
    result.baseline_c = result.expected_c = result.imputed_c = result.recovered_c = math.nan
    for channel in range(MAX_CHANNELS):
        result.trend[channel] = math.nan
        _write_deviation(row, max(source, 0), channel, 0.0, result)
    result.source = NO_SOURCE
    result.flags = FLAG_IMPLAUSIBLE if row.has_implausible_reading else 0
    result.flags |= FLAG_NO_BASELINE if math.isnan(result.baseline_c) else 0
    result.flags |= FLAG_OEM_BASELINE if source in OEM_SOURCES else 0


@kernel
def clear_deviations(result: Record) -> None:
    """Remove the deviations and trends of `result`, whose source is not that of the aircraft's scores."""
    for channel in range(MAX_CHANNELS):
        result.deviation[channel] = result.trend[channel] = math.nan


@kernel
def write_trends(track: Record, model: Record, report: Record, row: Record, result: Record) -> None:
    """Write to `result` the trends of `row` in `track`, and correct its deviations for bleed."""
    engine, state = row.engine, track.filter
    if report.is_supplement or not 0 < row.installation == track.engines.installation[engine]:
        return
    if report.follows_snapshot:  # the snapshot's expected EGT applies to different conditions
        result.expected_c = math.nan
    elif result.flags & FLAG_SAME_MOMENT:
        result.expected_c = track.screening.last_expected_c[engine]
    result.is_settled = track.engines.valid_report_count[engine] >= SETTLING_REPORT_COUNT
    if not result.flags & FLAG_LATE:
        result.bleed_egt_pct = compute_effect_pct(track.bleed, engine, EGT + 0)
    for channel in range(track.channel_count):
        is_learned = result.learned_channels >> channel & 1 != 0
        if is_learned and track.learned.report_count[channel] < MIN_REPORT_COUNT:
            continue
        if is_learned or result.bleed_egt_pct != 0:
            _write_deviation(
                row, track.source + 0, channel, compute_effect_pct(track.bleed, engine, channel), result
            )
        if not math.isnan(state.deviation_ewma[engine, channel]):
            scale = 100 * model.diagnosis.units_per_pct[channel]
            if state.units_per_pct[channel]:
                scale = 100 * state.units_per_pct[channel]
            if IS_TEMPERATURE[channel] and not math.isnan(row.baseline_pct[channel]):
                scale = math.exp(row.baseline_pct[channel] / 100)
            result.trend[channel] = scale * math.expm1(
                state.mean[get_state_index(track, engine, channel)] / 100
            )
    if math.isnan(row.readings[EGT]):
        baseline_k = result.baseline_c + ZERO_CELSIUS_K
        result.imputed_c = baseline_k * math.exp(state.deviation_ewma[engine, EGT] / 100) - ZERO_CELSIUS_K
