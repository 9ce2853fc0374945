"""Selects the readings of a report that may update the trend, and builds the filter's measurement."""

import math

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.models.physics.gas_path import EGT, IS_TEMPERATURE, MAX_CHANNELS
from enginewatch.processors.ingest.columns import SAME_MOMENT_S
from enginewatch.processors.schema.channels import ENGINE_ANTI_ICE
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.units import DAY_S
from enginewatch.processors.trend.bleed import compute_effect_pct
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    FLAG_BLEED,
    FLAG_LATE,
    FLAG_LOW_POWER,
    FLAG_SAME_MOMENT,
    MIN_READING,
    get_state_index,
    has_baseline,
)
from enginewatch.processors.trend.sources import (
    MIN_POWER_CHANGES,
    MIN_POWER_READINGS,
    OEM_SOURCES,
    POWER_INDEXES,
    POWER_SENSOR,
    READING_INDEXES,
    SENSOR_OF_CHANNEL,
    get_absolute_reading,
    get_reading,
)
from enginewatch.processors.trend.state import ChangeStatus

# In a table with only dates, all flights of a day have the same timestamp, so a duplicate must also match in
# power, within this fraction of `MIN_POWER_CHANGES`.
SAME_MOMENT_POWER_FRACTION = 0.625
SAME_MOMENT_OEM_C = 0.01
MAX_N1_SPLIT_PCT = 5.0  # the limit for comparing sisters without a baseline
RECORDED_WASH_TOLERANCE_S = 2 * DAY_S  # a wash record may have a date but no time
RECORDED_WASH_REPORT_COUNT = 12
PACKS_ALPHA = 0.1
UNUSUAL_PACKS_FRACTION = 0.25


@kernel
def _find_channels(track: Record, row: Record) -> int:
    """Return a bit mask of the channels for which `row` has a reading."""
    channels = 0
    for channel in range(MAX_CHANNELS):
        channels |= (not math.isnan(get_reading(row, READING_INDEXES[track.source, channel]))) << channel
    return channels


@kernel
def _has_other_readings(track: Record, row: Record) -> bool:
    """Return whether `row` differs too much from its engine's last report to be of the same moment."""
    source, last_readings = track.source, track.sensors.last_reading[row.engine]
    if source in OEM_SOURCES:
        return bool(
            abs(get_reading(row, READING_INDEXES[source, EGT]) - last_readings[EGT]) > SAME_MOMENT_OEM_C
        )
    change = abs(get_reading(row, POWER_INDEXES[source]) - last_readings[POWER_SENSOR])
    return bool(change > SAME_MOMENT_POWER_FRACTION * MIN_POWER_CHANGES[source])


@kernel
def select_rows(track: Record, report: Record, rows: Records, results: Records, measurement: Record) -> bool:
    """Select in `measurement` the `rows` of `report` that are new to `track`. Return whether there are any.

    If none is new, select those that add channels to the last report, as later ACARS blocks do.
    """
    state, time_s, has_new_rows = track.screening, report.trend_time_s, False
    for engine in range(MAX_ENGINES):
        measurement.row[engine], measurement.used_channels[engine] = -1, 0
    for r in range(report.first_row, report.end_row):
        row, result = rows[r], results[r]
        engine = row.engine
        if result.flags & FLAG_LATE:
            continue
        is_same_moment = time_s <= state.last_report_s[engine] + SAME_MOMENT_S and not _has_other_readings(
            track, row
        )
        if get_reading(row, POWER_INDEXES[track.source]) < MIN_POWER_READINGS[track.source]:
            result.flags |= FLAG_LOW_POWER
        if is_same_moment or report.is_supplement:
            # `track.time_s` does not advance for reports that cannot be trended, so check the time here too.
            is_late = time_s < state.last_report_s[engine] - SAME_MOMENT_S and not report.is_supplement
            result.flags |= FLAG_LATE if is_late else FLAG_SAME_MOMENT
            continue
        _update_wash_record(track, row)
        state.last_report_s[engine], state.last_expected_c[engine] = time_s, math.nan
        state.last_channels[engine], state.accepts_supplement = _find_channels(track, row), False
        measurement.row[engine], has_new_rows = r, True
        has_unusual_packs = abs(report.packs - state.mean_packs) > UNUSUAL_PACKS_FRACTION * state.mean_packs
        has_anti_ice = report.has_anti_ice or row.readings[ENGINE_ANTI_ICE] > 0
        result.flags |= FLAG_BLEED if has_anti_ice or has_unusual_packs else 0
    if has_new_rows:
        state.mean_packs = update_ewma(state.mean_packs + 0.0, report.packs, PACKS_ALPHA)
    measurement.is_supplement = not has_new_rows
    return has_new_rows or _select_supplements(track, report, rows, results, measurement)


@kernel
def _update_wash_record(track: Record, row: Record) -> None:
    changes, engine = track.changes, row.engine
    is_detected = ChangeStatus.WASH.value in (changes.status[engine + 1], changes.status[AIRCRAFT])
    is_recent = row.wash_s > track.screening.last_report_s[engine] - RECORDED_WASH_TOLERANCE_S
    if is_recent and not (is_detected or changes.rebasing_count[engine + 1]):
        changes.recorded_wash_count[engine] = RECORDED_WASH_REPORT_COUNT
        changes.recorded_wash_s[engine] = row.wash_s
    elif row.wash_s < changes.recorded_wash_s[engine]:  # the record has been voided
        changes.recorded_wash_count[engine] = 0
    elif changes.recorded_wash_count[engine]:
        changes.recorded_wash_count[engine] -= 1


@kernel
def _select_supplements(
    track: Record, report: Record, rows: Records, results: Records, measurement: Record
) -> bool:
    state, has_new_channels = track.screening, False
    if not (state.accepts_supplement and track.evidence.slot_count):
        return False
    for r in range(report.first_row, report.end_row):
        engine, channels = rows[r].engine, _find_channels(track, rows[r])
        if (
            not results[r].flags & FLAG_LATE
            and abs(report.trend_time_s - state.last_report_s[engine]) <= SAME_MOMENT_S
        ):
            measurement.row[engine], measurement.used_channels[engine] = r, state.last_channels[engine]
            has_new_channels |= channels & ~state.last_channels[engine] != 0
            state.last_channels[engine] |= channels
    return has_new_channels


@kernel
def select_references(track: Record, rows: Records, results: Records, measurement: Record) -> bool:
    """Select each engine's baseline in `measurement`. Return whether enough engines remain to update `track`.

    An engine without a baseline uses a sister's baseline, even one of another engine type. The engine's
    offsets absorb the difference.
    """
    baseline_row, max_n1_pct = -1, 0.0
    for engine in range(track.engine_count):
        r = measurement.row[engine]
        if r >= 0:
            n1_pct = rows[r].power_pct
            if (
                results[r].flags & FLAG_LOW_POWER
                or math.isnan(n1_pct)
                or track.sensors.stuck_count[engine, POWER_SENSOR]
            ):
                measurement.row[engine] = -1
                continue
            max_n1_pct = max(max_n1_pct, n1_pct)
            if has_baseline(results[r].flags) and not track.air_data.stuck_count:
                baseline_row = r
    measurement.is_sister_relative = is_sister_relative = baseline_row < 0
    reference_n1_pct = max_n1_pct if is_sister_relative else rows[baseline_row].power_pct
    measurement.learned_channels = 0 if is_sister_relative else results[baseline_row].learned_channels

    engine_count = 0
    for engine in range(track.engine_count):
        r = measurement.row[engine]
        n1_pct, uses_sister = (
            rows[r].power_pct,
            is_sister_relative or not has_baseline(results[r].flags),
        )
        if uses_sister and abs(n1_pct - reference_n1_pct) > MAX_N1_SPLIT_PCT:
            measurement.row[engine] = -1
        engine_count += measurement.row[engine] >= 0
        measurement.reference_row[engine] = baseline_row if uses_sister else r
        measurement.n1_split_pct[engine] = 100 * (n1_pct / reference_n1_pct - 1) if uses_sister else 0.0
    return engine_count > (1 if is_sister_relative else 0)


@kernel
def _get_reference_pct(rows: Records, measurement: Record, engine: int, channel: int) -> float:
    return (
        0.0
        if measurement.is_sister_relative
        else float(rows[measurement.reference_row[engine]].baseline_pct[channel])
    )


@kernel
def count_channels(track: Record, rows: Records, measurement: Record) -> int:
    """Return the channel count that `track` needs for the readings of `measurement` that have a reference."""
    count = track.channel_count + 0
    for engine in range(track.engine_count):
        if measurement.row[engine] >= 0:
            for channel in range(count, MAX_CHANNELS):
                reading = get_absolute_reading(rows[measurement.row[engine]], track.source + 0, channel)
                if not math.isnan(reading + _get_reference_pct(rows, measurement, engine, channel)):
                    count = channel + 1
    return int(count)


@kernel
def build_measurement(track: Record, rows: Records, results: Records, measurement: Record) -> None:
    """Write the readings and references of `measurement`, for the channels of `track`."""
    for engine in range(track.engine_count):
        for channel in range(track.channel_count):
            i = track.channel_count * engine + channel
            measurement.is_present[i], measurement.reference_pct[i] = False, 0.0
            if measurement.row[engine] < 0:
                continue
            measurement.reference_pct[i] = _get_reference_pct(rows, measurement, engine, channel)
            if not track.sensors.stuck_count[engine, SENSOR_OF_CHANNEL[channel]]:
                absolute = get_absolute_reading(rows[measurement.row[engine]], track.source + 0, channel)
                measurement.reading_pct[i] = 100 * math.log(absolute) - compute_effect_pct(
                    track.bleed, engine, channel
                )
                measurement.is_present[i] = absolute >= MIN_READING and math.isfinite(
                    measurement.reading_pct[i] - measurement.reference_pct[i]
                )
                results[measurement.row[engine]].compared_channels |= measurement.is_present[i] << channel


@kernel
def update_units(track: Record, model: Record, measurement: Record) -> None:
    """Store in `track` the scale of each channel: that of `model`, or else of its own temperatures."""
    units_per_pct = track.filter.units_per_pct
    for channel in range(track.channel_count):
        if model.has_baseline or track.source in OEM_SOURCES or not units_per_pct[channel]:
            units_per_pct[channel] = model.diagnosis.units_per_pct[channel]
        if model.has_baseline or track.source in OEM_SOURCES or not IS_TEMPERATURE[channel]:
            continue
        if track.learned.report_count[channel]:
            units_per_pct[channel] = math.exp(track.learned.level[channel] / 100) / 100
            continue
        for engine in range(track.engine_count):
            i = track.channel_count * engine + channel
            if measurement.is_present[i]:
                offset_pct = track.filter.mean[get_state_index(track, engine, channel)]
                units_per_pct[channel] = math.exp((measurement.reading_pct[i] - offset_pct) / 100) / 100
