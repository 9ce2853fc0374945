"""Maintains the per-report statistics that `baseline_change` needs to rebase a track on another baseline.

The empirical baseline is the exponentially weighted mean and covariance of the conditions and of the readings
minus the engines' offsets. These statistics are independent of any bundle.
"""

import math

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.compiled import Floats, Record, Records, kernel
from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    COMMON,
    FLAG_BLEED,
    FLAG_OUTLIER,
    OWN,
    get_state_index,
    has_all_conditions,
    has_baseline,
)

MEMORY_REPORT_COUNT = 50


@kernel
def _fill_sample(track: Record, measurement: Record, rows: Records, results: Records, sample: Floats) -> bool:
    """Write the engines' mean conditions and readings to `sample`. Return whether the report is usable."""
    engine_count, model_index = 0, -1
    for k in range(CONDITION_COUNT + track.channel_count):
        sample[k] = 0.0
    for engine in range(track.engine_count):
        if measurement.row[engine] < 0:
            continue
        row, flags = rows[measurement.row[engine]], results[measurement.row[engine]].flags
        if flags & (FLAG_OUTLIER | FLAG_BLEED):
            return False
        if not (has_baseline(flags) or measurement.is_sister_relative) or 0 <= model_index != row.trend_model:
            continue
        engine_count, model_index = engine_count + 1, row.trend_model
        for k in range(CONDITION_COUNT):
            sample[k] += row.conditions[k]
        for channel in range(track.channel_count):
            i = track.channel_count * engine + channel
            value_pct = (
                measurement.reading_pct[i] - track.filter.mean[get_state_index(track, engine, channel)]
            )
            if not measurement.is_present[i]:
                value_pct = math.nan if measurement.is_sister_relative else row.baseline_pct[channel]
            sample[CONDITION_COUNT + channel] += value_pct
    weight = 1 / engine_count
    for k in range(CONDITION_COUNT + track.channel_count):
        sample[k] *= weight
    return has_all_conditions(sample) and not track.air_data.stuck_count


@kernel
def update_empirical_baseline(
    track: Record, model: Record, measurement: Record, rows: Records, results: Records, sample: Floats
) -> None:
    """Add `measurement` to `track`, after the filter's update under `model`. `sample` is scratch space."""
    for channel in range(track.channel_count):
        track.noise.model_variance[COMMON, channel] = model.noise.common[channel, channel]
        track.noise.model_variance[OWN, channel] = model.noise.own[channel, channel]
    if measurement.is_sister_relative:
        if track.noise.report_count[COMMON]:
            # Without a baseline the offsets do not track an all-engine change, so the empirical baseline
            # would absorb that change.
            return
    elif track.noise.report_count[COMMON] == 1 and not track.empirical.settling_count:
        track.empirical.report_count = 0  # the first comparison with a baseline has shifted all offsets
    if not _fill_sample(track, measurement, rows, results, sample):
        return
    mean = track.empirical.mean
    count = min(track.empirical.report_count + 1, MEMORY_REPORT_COUNT)
    for k in range(
        CONDITION_COUNT, CONDITION_COUNT + track.channel_count
    ):  # all channels must be averaged over the same reports
        if count > 1 and math.isnan(sample[k]) != math.isnan(mean[k]):
            if math.isnan(sample[k]):
                return
            count = 1
    track.empirical.report_count, weight = count, 1 / count
    for k in range(CONDITION_COUNT + track.channel_count):
        if count == 1:
            mean[k] = sample[k]
            for j in range(CONDITION_COUNT):
                track.empirical.covariance[j, k] = 0.0
        sample[k] -= mean[k]
        mean[k] += weight * sample[k]
    for j in range(CONDITION_COUNT):
        for k in range(CONDITION_COUNT + track.channel_count):
            product = weight * sample[j] * sample[k]
            track.empirical.covariance[j, k] = (1 - weight) * (track.empirical.covariance[j, k] + product)


@kernel
def correct_baseline_shift(track: Record, model: Record, correction: Floats, shift: Record) -> None:
    """After an inexact baseline change, treat the engines' common `correction` as the shift's error.

    The common correction is the one with the smallest magnitude, which excludes a change in one engine. It is
    added to the references of `track` and to `shift`.
    """
    track.empirical.settling_count -= 1
    for channel in range(track.channel_count):
        move_pct = math.inf
        for engine in range(track.engine_count):
            state = get_state_index(track, engine, channel)
            if abs(correction[state]) < abs(move_pct):
                move_pct = correction[state]
        if not track.changes.rebasing_count[AIRCRAFT]:
            track.changes.reference[AIRCRAFT, channel] += move_pct
        for engine in range(track.engine_count):
            if not track.changes.rebasing_count[engine + 1]:
                track.changes.reference[engine + 1, channel] += move_pct
            track.drift.anchor[engine, channel] += move_pct
            track.changes.removed_reference[engine, channel] += move_pct
            track.engines.previous_level[engine, channel] += move_pct
            if channel < MIN_CHANNELS:
                shift.values[engine, channel] += move_pct * model.diagnosis.units_per_pct[channel]
    shift.is_set = True
