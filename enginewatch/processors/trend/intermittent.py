"""Detects an intermittent fault: large outliers that recur in one direction on one group.

The filter discards each outlier, so they are counted here. Spikes in the data also recur by chance, so three
occurrences must fall within a number of reports that `parameters` derives from the type's outlier rate.
"""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.physics.gas_path import ACTIONABLE_PCT, MIN_EXCURSION_SIZE, SPIKE_CUTOFF_SD
from enginewatch.processors.checks.diagnosis import get_triangle_index, is_measured
from enginewatch.processors.trend.attribution import NO_GROUP, attribute_change, diagnose_jump, find_group
from enginewatch.processors.trend.change_alerts import emit_shift, is_critical
from enginewatch.processors.trend.records import EventCode, emit_event
from enginewatch.processors.trend.state import EXCURSION_COUNT, ChangeStatus

ALERT_OCCURRENCE_COUNT = 3
MIN_COSINE, MAX_SIZE_RATIO = 0.8, 2.5
QUIET_REPORT_COUNT = 60  # the alert resolves after this many reports with no occurrence


@kernel
def forget_excursions(track: Record, group: int) -> None:
    """Remove the excursions and the intermittent fault of `group` from `track`."""
    state = track.intermittent
    state.status[group] = ChangeStatus.NONE.value
    for n in range(EXCURSION_COUNT):
        if state.group[n] == group:
            state.report_number[n] = 0


@kernel
def count_report(track: Record, events: Record) -> None:
    """Advance the report counter of `track`, and append to `events` each intermittent fault that ended."""
    state = track.intermittent
    state.report_count += 1
    for group in range(track.engine_count + 1):
        if state.status[group] and state.report_count - state.last_number[group] > QUIET_REPORT_COUNT:
            state.status[group] = ChangeStatus.NONE.value
            emit_event(
                events, EventCode.INTERMITTENT_ENDED.value, group, QUIET_REPORT_COUNT + 0, math.nan, math.nan
            )


@kernel
def _is_similar(track: Record, n: int, jump: Floats) -> bool:
    product = old_squared = new_squared = 0.0
    for a in range(track.channel_count):
        old, new = track.intermittent.jump[n, a] / ACTIONABLE_PCT[a], jump[a] / ACTIONABLE_PCT[a]
        if not math.isnan(old + new):
            product, old_squared, new_squared = (
                product + old * new,
                old_squared + old * old,
                new_squared + new * new,
            )
    is_aligned = product > MIN_COSINE * math.sqrt(old_squared * new_squared)
    return is_aligned and max(old_squared, new_squared) < MAX_SIZE_RATIO**2 * min(old_squared, new_squared)


@kernel
def add_excursion(
    track: Record, model: Record, measurement: Record, estimate: Record, events: Record
) -> None:
    """Count the outlier in evidence slot 0 of `track`, which must have full weight. Append to `events`."""
    state, diagnosis = track.intermittent, estimate.diagnosis
    estimate.window.last_slot, estimate.window.is_ramp = 0, False
    members = attribute_change(track, model, measurement, False, estimate)
    group = find_group(track, members)
    if group == NO_GROUP:
        return
    diagnose_jump(track, model, measurement, members, estimate)
    largest_size, max_age, stored = 0.0, 0.0, estimate.shift
    for a in range(track.channel_count):
        sd_pct, size = (
            math.sqrt(diagnosis.covariance[get_triangle_index(a, a)]),
            abs(estimate.jump[a]) / ACTIONABLE_PCT[a],
        )
        stored[a] = estimate.jump[a] if is_measured(diagnosis, a) else math.nan
        if abs(estimate.jump[a]) > SPIKE_CUTOFF_SD * sd_pct and size > max(largest_size, MIN_EXCURSION_SIZE):
            largest_size, max_age = size, model.max_excursion_ages[a]
    if not largest_size:
        return

    track.changes.recovery_count[group] = 0  # an open alert does not resolve between excursions
    occurrence_count, oldest = 1, 0
    for n in range(EXCURSION_COUNT):
        age = state.report_count - state.report_number[n]
        is_recent = state.report_number[n] > 0 and age <= (
            QUIET_REPORT_COUNT if state.status[group] else max_age
        )
        occurrence_count += is_recent and state.group[n] == group and _is_similar(track, n, stored)
        if state.report_number[n] < state.report_number[oldest]:
            oldest = n
    state.report_number[oldest], state.group[oldest] = state.report_count, group
    for a in range(track.channel_count):
        state.jump[oldest, a] = stored[a]
    if occurrence_count < ALERT_OCCURRENCE_COUNT - (state.status[group] != 0):
        return
    state.last_number[group] = state.report_count
    status = (
        ChangeStatus.CRITICAL.value
        if is_critical(track, model, estimate.jump, 0.0, diagnosis)
        else ChangeStatus.WARNING.value
    )
    if status > state.status[group]:
        state.status[group] = status
        code = (
            EventCode.INTERMITTENT_CRITICAL
            if status == ChangeStatus.CRITICAL.value
            else EventCode.INTERMITTENT_WARNING
        )
        emit_shift(track, code.value, group, estimate.jump, diagnosis, events)
        events.keys[events.count - 1, 2] = occurrence_count
