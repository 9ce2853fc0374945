"""The evidence of a track's recent reports for a change of level, by group and by age.

A report's score is the sum of its weighted innovations over a group's engines, and its information is the
covariance of that score. Both add up over reports, so older reports are merged into ever longer slots. Slot 0
is the newest report. A window is the slots from a possible onset until now.
"""

import numpy as np

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.physics.gas_path import MAX_CHANNELS
from enginewatch.processors.checks.diagnosis import TRIANGLE_SIZE, get_triangle_index
from enginewatch.processors.trend.records import get_group_engines, get_state_index

SLOT_COUNT = 8
MAX_WINDOW_REPORT_COUNT = 18
# A report's weight limits its chi-squared to this excess over its mean, so one corrupt report is no change.
MAX_EXCESS_CHI_SQUARED = 14.0
MAX_UNCONFIRMED_CHI_SQUARED = 10.0  # too little to detect a change, even if later reports lack the channel

WINDOW = np.dtype([("last_slot", "i8"), ("is_ramp", "?")], align=True)
TOTALS = np.dtype([("score", "f8", MAX_CHANNELS), ("information", "f8", TRIANGLE_SIZE)])


@kernel
def clear_evidence(track: Record) -> None:
    """Remove all slots of `track`, and end its outlier run."""
    track.evidence.slot_count = track.outliers.run_length = 0


@kernel
def _merge_slot(track: Record, source: int, target: int) -> None:
    state, count = track.evidence, track.channel_count + 0
    state.length[target] += state.length[source]
    for group in range(track.engine_count + 1):
        for i in range(get_triangle_index(count, 0)):
            state.information[target, group, i] += state.information[source, group, i]
        for a in range(count):
            state.score[target, group, a] += state.score[source, group, a]
    for engine in range(track.engine_count):
        for a in range(count):
            state.absorbed[target, engine, a] += state.absorbed[source, engine, a]


@kernel
def _copy_to_next_slot(track: Record, slot: int) -> None:
    # Unsigned indexes let the compiler drop the checks for negative ones.
    state, source, target = track.evidence, np.uintp(slot), np.uintp(slot + 1)
    state.length[target] = state.length[source]
    for group in range(np.uintp(track.engine_count + 1)):
        for i in range(np.uintp(get_triangle_index(track.channel_count + 0, 0))):
            state.information[target, group, i] = state.information[source, group, i]
        for a in range(np.uintp(track.channel_count)):
            state.score[target, group, a] = state.score[source, group, a]
    for engine in range(np.uintp(track.engine_count)):
        for a in range(np.uintp(track.channel_count)):
            state.absorbed[target, engine, a] = state.absorbed[source, engine, a]


@kernel
def add_slot(track: Record) -> None:
    """Free slot 0 of `track`, merging the two slots that are shortest for their age if none is unused."""
    state = track.evidence
    freed, age, best_ratio = min(state.slot_count, SLOT_COUNT - 1), 0, np.inf
    if state.slot_count == SLOT_COUNT:
        merged = 0
        for slot in range(SLOT_COUNT - 1):
            length = state.length[slot] + state.length[slot + 1]
            if length / (age + 1) <= best_ratio:
                merged, best_ratio = slot, length / (age + 1)
            age += state.length[slot]
        if age + state.length[SLOT_COUNT - 1] < MAX_WINDOW_REPORT_COUNT:  # otherwise the oldest is dropped
            _merge_slot(track, merged, merged + 1)
            freed = merged
    for slot in range(freed - 1, -1, -1):
        _copy_to_next_slot(track, slot)
    state.slot_count, state.length[0] = min(state.slot_count + 1, SLOT_COUNT), 1
    for engine in range(track.engine_count):
        for a in range(track.channel_count):
            state.absorbed[0, engine, a] = 0.0


@kernel
def compute_report_weight(measurement: Record, count: int, innovation: Record, is_unconfirmed: bool) -> float:
    """Return the weight of `innovation`, which has `count` measurements, as evidence.

    `is_unconfirmed` is True for an outlier that does not repeat the previous one.
    """
    if is_unconfirmed:
        return float(min(MAX_UNCONFIRMED_CHI_SQUARED / innovation.mahalanobis_squared, 1.0))
    limit = MAX_EXCESS_CHI_SQUARED
    for i in range(count):
        limit += measurement.is_present[i]
    return float(limit / max(innovation.mahalanobis_squared, limit))


@kernel
def store_report(track: Record, innovation: Record, weight: float) -> None:
    """Write `innovation` to slot 0 of `track`, with `weight`."""
    state, count = track.evidence, track.channel_count + 0
    for group in range(track.engine_count + 1):
        first, end = get_group_engines(track, group)
        for a in range(count):
            score = 0.0
            for engine in range(first, end):
                score += innovation.weighted[count * engine + a]
            state.score[0, group, a] = weight * score
            for b in range(a + 1):
                information = 0.0
                for engine in range(first, end):
                    for sister in range(first, end):
                        information += innovation.precision[count * engine + a, count * sister + b]
                state.information[0, group, get_triangle_index(a, b)] = weight * information


@kernel
def record_absorption(track: Record, correction: Floats) -> None:
    """Add to slot 0 of `track` the filter's `correction`, which has absorbed a part of any change."""
    for engine in range(track.engine_count):
        for a in range(track.channel_count):
            if track.filter.reading_count[engine, a] > 1:  # earlier corrections only find the level
                track.evidence.absorbed[0, engine, a] += correction[get_state_index(track, engine, a)]


@kernel
def clear_totals(totals: Record) -> None:
    """Set the `TOTALS` record `totals` to zero."""
    for a in range(MAX_CHANNELS):
        totals.score[a] = 0.0
    for i in range(TRIANGLE_SIZE):
        totals.information[i] = 0.0


@kernel
def add_to_totals(
    track: Record, slot: int, group: int, score_weight: float, information_weight: float, totals: Record
) -> None:
    """Add the score and the information of `group` in `slot` of `track` to `totals`, with their weights."""
    row, column = np.uintp(slot), np.uintp(group)  # unsigned, as in `_copy_to_next_slot`
    for a in range(np.uintp(track.channel_count)):
        totals.score[a] += score_weight * track.evidence.score[row, column, a]
    for i in range(np.uintp(get_triangle_index(track.channel_count + 0, 0))):
        totals.information[i] += information_weight * track.evidence.information[row, column, i]


@kernel
def compute_shape(track: Record, last_slot: int, is_ramp: bool, slot: int) -> float:
    """Return the size in `slot` of a change that started in `last_slot` and now has size 1."""
    if not is_ramp:
        return 1.0
    age, duration = 0.5 * (track.evidence.length[slot] - 1), 0
    for other in range(last_slot + 1):
        duration += track.evidence.length[other]
        age += track.evidence.length[other] * (other < slot)
    return float(1 - age / duration)
