"""Detects drift: a change so slow that the filter tracks it without a significant innovation.

Each offset has a rate-limited copy, `anchor`, which changes no faster than a healthy engine's offset. A
healthy engine's EGT does not fall, so the EGT anchor's downward rate is near zero: a falling EGT indicates a
failing thermocouple harness.
"""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.processors.trend.change_events import open_change
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    COMMON,
    SETTLING_REPORT_COUNT,
    get_group_engines,
    get_state_index,
)

MIN_DRIFT_PCT = (0.45, 0.7, 0.18, 0.3, 0.3, 0.6, 0.18, 0.6)
TOLERANCE_PCT_PER_DAY = (0.001, 0.003, 0.0008, 0.0015, 0.0015, 0.003, 0.0008, 0.003)
PROCESS_NOISE_DAYS = 30.0
THRESHOLD_SD = 2.0
# An anchor follows its offset until their standard error is this fraction of `MIN_DRIFT_PCT`.
MAX_ANCHOR_ERROR_FRACTION, MAX_SETTLING_READING_COUNT = 0.3, 60
DRIFT_WASH_WEIGHT = 0.1  # a wash is never gradual, but one that the detector missed appears as drift


@kernel
def _compute_threshold_pct(track: Record, model: Record, engine: int, channel: int) -> float:
    state = get_state_index(track, engine, channel)
    noise_per_day = model.noise.own_per_day[channel] + model.noise.common_per_day[channel]
    variance = track.filter.covariance[state, state] + PROCESS_NOISE_DAYS * noise_per_day
    return MIN_DRIFT_PCT[channel] + THRESHOLD_SD * math.sqrt(variance)


@kernel
def _is_settling(track: Record, model: Record, engine: int, channel: int) -> bool:
    variance = model.noise.own[channel, channel] + model.noise.common[channel, channel]
    needed_count = variance / (MAX_ANCHOR_ERROR_FRACTION * MIN_DRIFT_PCT[channel]) ** 2
    return bool(
        track.filter.reading_count[engine, channel]
        < min(max(needed_count, SETTLING_REPORT_COUNT), MAX_SETTLING_READING_COUNT)
    )


@kernel
def update_drift(track: Record, model: Record, engine: int, days: float, reference: Floats) -> None:
    """Advance the anchors of `engine` by `days`, and open a change on drift. `reference` is scratch space."""
    anchor, status = track.drift.anchor, track.changes.status
    has_change = status[engine + 1] != 0 or status[AIRCRAFT] != 0
    for channel in range(track.channel_count):
        is_suspended = has_change or _is_settling(track, model, engine, channel)
        offset = track.filter.mean[get_state_index(track, engine, channel)]
        wear = model.wear.direction[channel] * model.wear.max_pct_per_day
        minimum = anchor[engine, channel] + (min(wear, 0.0) - TOLERANCE_PCT_PER_DAY[channel]) * days
        maximum = anchor[engine, channel] + (max(wear, 0.0) + TOLERANCE_PCT_PER_DAY[channel]) * days
        anchor[engine, channel] = offset if is_suspended else min(max(offset, minimum), maximum)
        drift = offset - anchor[engine, channel]
        if abs(drift) > MIN_DRIFT_PCT[channel] and abs(drift) > _compute_threshold_pct(
            track, model, engine, channel
        ):
            _open_drift(track, engine, channel, drift, reference)
            return


@kernel
def _open_drift(track: Record, engine: int, channel: int, drift: float, reference: Floats) -> None:
    anchor, is_common = track.drift.anchor, track.engine_count > 1
    for sister in range(track.engine_count):
        is_common &= (
            track.filter.mean[get_state_index(track, sister, channel)] - anchor[sister, channel]
        ) / drift > 0.5
    group = AIRCRAFT if is_common else engine + 1
    first, end = get_group_engines(track, group)
    for a in range(track.channel_count):
        reference[a] = 0.0
        for member in range(first, end):
            reference[a] += anchor[member, a] / (end - first)
    open_change(track, group, reference, DRIFT_WASH_WEIGHT, not track.noise.report_count[COMMON])
