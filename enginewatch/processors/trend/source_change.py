"""Keeps a track on one source, and moves it to another when its own has stopped.

Levels from different sources are not comparable, so reports from another source are not trended until then.
A track that has lacked Mach or altitude restarts when that arrives, for the same reason.
"""

import math

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.trend import installations, learned_baseline
from enginewatch.processors.trend.records import COMMON, OWN, EventCode, emit_event
from enginewatch.processors.trend.sensor_faults import LOST_REPORT_COUNT
from enginewatch.processors.trend.sources import (
    NO_SOURCE,
    OEM_SOURCES,
    POWER_SENSOR,
    SENSOR_INDEXES,
    get_reading,
)


@kernel
def update_source(track: Record, model: Record, report: Record, rows: Records, events: Record) -> None:
    """Count `report`, whose `model` may have another source than `track`. Append to `events`."""
    state = track.screening
    if track.engine_count == 0:
        track.source = model.source
    if report.source == NO_SOURCE or report.is_supplement or installations.is_late_report(track, report):
        return
    state.other_source_count = 0 if model.source == track.source else state.other_source_count + 1
    has_levels = False
    for engine in range(track.engine_count):
        has_levels |= track.engines.valid_report_count[engine] > 0
    if state.other_source_count >= (LOST_REPORT_COUNT if has_levels else 1):
        _replace_sensors(track, model.source, report, rows, events)
        _restart_track(track, model)
    elif model.source == track.source and learned_baseline.has_more_air_data(track, rows[report.first_row]):
        _restart_track(track, model)


@kernel
def _replace_sensors(track: Record, source: int, report: Record, rows: Records, events: Record) -> None:
    """Forget the sensors that `source` does not share. Report a lost power setting, and new readings."""
    sensors = track.sensors
    for k in range(track.channel_count + 1):
        old_index, new_index = SENSOR_INDEXES[track.source, k], SENSOR_INDEXES[source, k]
        if old_index == new_index:
            continue
        for r in range(report.first_row, report.end_row):
            row, group = rows[r], rows[r].engine + 1
            was_reported = row.engine < track.engine_count and not math.isnan(
                sensors.last_reading[row.engine, k]
            )
            is_lost = was_reported and math.isnan(get_reading(row, old_index))
            if k == POWER_SENSOR and source not in OEM_SOURCES and is_lost:
                emit_event(events, EventCode.SENSOR_LOST.value, group, old_index, math.nan, math.nan)
            reading = get_reading(row, new_index)
            if not math.isnan(reading):
                emit_event(events, EventCode.SENSOR_RECOVERED.value, group, new_index, reading, math.nan)
        for engine in range(track.engine_count):
            sensors.last_reading[engine, k] = math.nan
            sensors.fault[engine, k] = sensors.stuck_count[engine, k] = sensors.missing_count[engine, k] = 0


@kernel
def _restart_track(track: Record, model: Record) -> None:
    """Discard what `track` has learned, and put it on `model`. Open changes retain their size."""
    track.source, track.model_id, track.screening.other_source_count = model.source, model.id, 0
    track.empirical.report_count = track.empirical.settling_count = 0
    track.filter.condition_report_count = track.noise.report_count[COMMON] = track.noise.report_count[OWN] = 0
    for channel in range(MAX_CHANNELS):
        track.learned.report_count[channel] = 0
        track.noise.excess_variance[COMMON, channel] = track.noise.excess_variance[OWN, channel] = 0.0
    for engine in range(track.engine_count):
        installations.reset_level(track, model, engine)
        track.engines.own_model_id[engine] = track.changes.removed_installation[engine] = 0
        for channel in range(track.channel_count):
            track.engines.previous_level[engine, channel] = math.nan
