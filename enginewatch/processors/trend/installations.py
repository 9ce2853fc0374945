"""Updates a track when engines are installed, removed and reinstalled."""

import math

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.physics.gas_path import EGT, MIN_CHANNELS, UNMEASURED_VARIANCE
from enginewatch.processors.checks.diagnosis import AIR_DATA
from enginewatch.processors.ingest.columns import SAME_MOMENT_S
from enginewatch.processors.trend import (
    bleed,
    change_events,
    evidence,
    installation_check,
    intermittent,
    sensor_faults,
    shift_estimation,
    state_estimator,
)
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    COMMON,
    FLAG_LATE,
    SETTLING_REPORT_COUNT,
    get_state_index,
)
from enginewatch.processors.trend.sources import get_absolute_reading
from enginewatch.processors.trend.state import ChangeStatus


@kernel
def select_model_index(models: Records, report: Record, rows: Records) -> int:
    """Return the index into `models` for `report`: the model of the first engine with a baseline, if any."""
    best = rows[report.first_row]
    for r in range(report.first_row + 1, report.end_row):
        advantage = int(models[rows[r].trend_model].has_baseline) - int(models[best.trend_model].has_baseline)
        if advantage > 0 or (advantage == 0 and rows[r].engine < best.engine):
            best = rows[r]
    return int(best.trend_model)


@kernel
def is_late_report(track: Record, report: Record) -> bool:
    return bool(report.trend_time_s < track.time_s - SAME_MOMENT_S)


@kernel
def _get_own_model_id(model: Record, models: Records, row: Record) -> int:
    return 0 if models[row.trend_model].id == model.id else int(models[row.trend_model].id)


@kernel
def has_baseline_changed(
    track: Record, model: Record, models: Records, report: Record, rows: Records
) -> bool:
    """Return whether `model`, or the model of an engine in `report`, differs from the one in `track`."""
    if track.engine_count == 0 or is_late_report(track, report):
        return False
    is_changed = track.model_id != model.id
    for r in range(report.first_row, report.end_row):
        row = rows[r]
        if 0 < row.installation == track.engines.installation[row.engine]:
            is_changed |= track.engines.own_model_id[row.engine] != _get_own_model_id(model, models, row)
    return bool(is_changed)


@kernel
def update_installations(
    track: Record,
    model: Record,
    models: Records,
    report: Record,
    rows: Records,
    results: Records,
    scratch: Floats,
) -> None:
    """Install the engines of `report` in `track`. Write `FLAG_LATE` and `recovered_c` to `results`."""
    if track.engine_count == 0:
        track.time_s, track.model_id, track.screening.mean_packs = report.trend_time_s, model.id, report.packs
        track.channel_count = MIN_CHANNELS
        track.air_data.last_tat = track.air_data.last_pressure = math.nan
    is_late, installed = is_late_report(track, report), track.engines.installation
    for r in range(report.first_row, report.end_row):
        row = rows[r]
        while track.engine_count <= row.engine:
            track.engine_count += 1
            _install_engine(track, model, track.engine_count - 1, 0)
        if is_late or row.installation == 0:
            results[r].flags |= FLAG_LATE
        elif 0 != installed[row.engine] != row.installation:
            if not math.isnan(track.filter.deviation_ewma[row.engine, EGT]):
                previous_pct = (
                    row.baseline_pct[EGT] + track.filter.mean[get_state_index(track, row.engine + 0, EGT + 0)]
                )
                results[r].recovered_c = math.exp(previous_pct / 100) - get_absolute_reading(
                    row, track.source + 0, EGT + 0
                )
            _remove_engine(track, row.engine, scratch)
    # Installations follow all removals, since two engines may swap positions.
    for r in range(report.first_row, report.end_row):
        row = rows[r]
        if not results[r].flags & FLAG_LATE and row.installation != installed[row.engine]:
            _install_engine(track, model, row.engine, row.installation)
            track.engines.own_model_id[row.engine] = _get_own_model_id(model, models, row)


@kernel
def extend_channels(track: Record, model: Record, channel_count: int) -> None:
    """Give `track` `channel_count` channels, if it has fewer. Open changes have no reference in new ones."""
    old_count, changes = track.channel_count + 0, track.changes
    if channel_count <= old_count:
        return
    state_estimator.add_channels(track, model, channel_count)
    # The other records need no change, because their unused channels are zero.
    track.outliers.run_length = 0
    for engine in range(track.engine_count):
        sensor_faults.reset_sensors(track.sensors, engine, old_count + 1)
    for a in range(old_count, channel_count):
        track.empirical.mean[CONDITION_COUNT + a] = math.nan
        for group in range(track.engine_count + 1):
            changes.reference_variance[group, a] = UNMEASURED_VARIANCE
        for engine in range(track.engine_count):
            changes.removed_reference[engine, a] = track.engines.previous_level[engine, a] = math.nan


@kernel
def _remove_engine(track: Record, engine: int, scratch: Floats) -> None:
    """Save the reference of `engine` if it has a fault, and remove its share of an all-engine change.

    The reference is needed if the engine is reinstalled, or if its serial was mistyped.
    """
    changes = track.changes
    status = changes.status[engine + 1]
    if not track.engines.is_unchecked[engine]:
        for a in range(track.channel_count):
            track.engines.previous_level[engine, a] = installation_check.get_healthy_level(track, engine, a)
    track.engines.is_unchecked[engine] = True
    if status >= ChangeStatus.WARNING.value or status == ChangeStatus.RESUMED.value:
        changes.removed_installation[engine] = track.engines.installation[engine]
        for a in range(track.channel_count):
            is_known = changes.reference_variance[engine + 1, a] < UNMEASURED_VARIANCE
            changes.removed_reference[engine, a] = changes.reference[engine + 1, a] if is_known else math.nan
    if changes.status[AIRCRAFT] >= ChangeStatus.WARNING.value and changes.leading_cause[AIRCRAFT] != AIR_DATA:
        shift_estimation.discount_removed_engine(track, scratch)


@kernel
def reset_level(track: Record, model: Record, engine: int) -> None:
    """Make `track` learn the level of `engine` again, from the priors of `model`."""
    changes = track.changes
    # The offsets are reset to zero. The references shift equally, so that open changes retain their size.
    for a in range(track.channel_count):
        offset = track.filter.mean[get_state_index(track, engine, a)]
        changes.reference[engine + 1, a] -= offset
        changes.reference[AIRCRAFT, a] -= offset / track.engine_count
    changes.rebasing_count[engine + 1] = changes.rebasing_count[AIRCRAFT] = SETTLING_REPORT_COUNT
    state_estimator.reset_engine(track, model, engine)
    bleed.reset_engine(track.bleed, engine)
    evidence.clear_evidence(track)  # the sisters' evidence is mostly their difference from this engine
    if not track.noise.report_count[COMMON]:  # without a baseline, the sisters' offsets also change
        track.empirical.report_count = 0
    track.engines.valid_report_count[engine] = 0


@kernel
def _install_engine(track: Record, model: Record, engine: int, installation: int) -> None:
    changes = track.changes
    reset_level(track, model, engine)
    intermittent.forget_excursions(track, engine + 1)
    sensor_faults.reset_sensors(track.sensors, engine, EGT + 0)
    track.engines.installation[engine] = installation
    track.screening.last_report_s[engine], changes.status[engine + 1] = -math.inf, ChangeStatus.NONE.value
    for position in range(track.engine_count):
        if 0 < installation == changes.removed_installation[position]:
            changes.removed_installation[position] = 0
            change_events.resume_change(track, model, engine + 1, changes.removed_reference[position])
