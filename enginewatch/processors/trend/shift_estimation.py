"""The shift of a group from the reference of its change: its size, its covariance and the filter's response.

Sizes are multiples of `ACTIONABLE_PCT`.
"""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.physics.gas_path import ACTIONABLE_PCT, EGT, UNMEASURED_VARIANCE
from enginewatch.processors.checks.diagnosis import (
    LONE_ENGINE,
    ONE_ENGINE,
    get_triangle_index,
    is_measured,
)
from enginewatch.processors.trend.learned_baseline import NEEDS_AIR_DATA, lacks_air_data
from enginewatch.processors.trend.records import (
    AIRCRAFT,
    COMMON,
    compute_group_level,
    get_group_engines,
    get_scope,
    get_state_index,
)

JUMP_RELATIVE_SD = 0.2  # a ramp may continue, and washes vary in size
RAMP_RELATIVE_SD, RAMP_DECAY_REPORTS = 0.08, 10.0
NEGLIGIBLE_SIZE, NEGLIGIBLE_SD = 0.65, 1.2  # the latter in standard deviations of the shift's estimate
# Air data and weather cause small shifts that only a sister would cancel.
COMMON_ACTIONABLE_FACTOR = 1.5
LONE_ACTIONABLE_FACTOR = 1.8  # a lone engine's own noise is not averaged with a sister's either
# Without Mach or altitude, a change of route looks like a shift of 10 °C on all engines, or 3 °C on one.
PARTIAL_AIR_DATA_FACTOR, PARTIAL_AIR_DATA_SISTER_FACTOR = 5.0, 2.0
SEPARATE_CHANGE_REPORT_COUNT = 12
MIN_CONTINUATION_COSINE, MIN_SUPERSEDING_RATIO = 0.6, 1.5
CERTAIN_SIZE = 2.5  # a larger shift is never explained as a random walk
MAX_REFERENCE_SIZE = 1.5  # limits the standard deviation that the random walk adds to a reference
RECOVERED_PEAK_FRACTION = 0.35
# After a recovery, a shift in another direction below this fraction of the peak and this size is noise.
MAX_REMNANT_FRACTION, MAX_REMNANT_SIZE = 0.6, 3.0
MIN_WEAR_PEAK_FRACTION = 0.8


@kernel
def compute_level_covariance(track: Record, group: int, is_sister_relative: bool, a: int, b: int) -> float:
    """Return the covariance of channels `a` and `b` of the level of `group`, or of its sister difference."""
    first, end = get_group_engines(track, group)
    is_sister_relative |= lacks_air_data(track)
    sister_weight = (
        -1 / (track.engine_count - 1) if is_sister_relative and end - first < track.engine_count else 0.0
    )
    total = 0.0
    for engine in range(track.engine_count):
        weight = 1 / (end - first) if first <= engine < end else sister_weight
        for other in range(track.engine_count):
            other_weight = 1 / (end - first) if first <= other < end else sister_weight
            i, j = get_state_index(track, engine, a), get_state_index(track, other, b)
            total += weight * other_weight * track.filter.covariance[i, j]
    return total


@kernel
def is_unobservable(track: Record, group: int, channel: int) -> bool:
    """Return whether only sisters can show a shift of `channel`, and `group` in `track` has none."""
    return NEEDS_AIR_DATA[channel] and get_scope(track, group) != ONE_ENGINE and lacks_air_data(track)


@kernel
def measure_shift(track: Record, group: int, shift: Floats) -> None:
    """Write to `shift` the level of `group` in `track` minus its reference, or 0 where that is unknown."""
    for a in range(track.channel_count):
        is_known = track.changes.reference_variance[group, a] < UNMEASURED_VARIANCE
        shift[a] = (
            compute_group_level(track, group, a) - track.changes.reference[group, a] if is_known else 0.0
        )


@kernel
def _compute_inner_product(track: Record, left: Floats, right: Floats) -> float:
    total = 0.0
    for a in range(track.channel_count):
        total += left[a] * right[a] / ACTIONABLE_PCT[a] ** 2
    return total


@kernel
def compute_cosine(track: Record, left: Floats, right: Floats) -> float:
    """Return the cosine between the shifts `left` and `right`, over the channels of `track`."""
    squared_lengths = _compute_inner_product(track, left, left) * _compute_inner_product(track, right, right)
    return _compute_inner_product(track, left, right) / math.sqrt(squared_lengths + 1e-12)


@kernel
def _get_actionable_factor(track: Record, model: Record, group: int) -> float:
    scope = get_scope(track, group)
    if scope == ONE_ENGINE:
        return PARTIAL_AIR_DATA_SISTER_FACTOR if lacks_air_data(track) else float(model.actionable_factor)
    factor = LONE_ACTIONABLE_FACTOR if scope == LONE_ENGINE else COMMON_ACTIONABLE_FACTOR
    if lacks_air_data(track):
        return factor * PARTIAL_AIR_DATA_FACTOR
    if model.has_baseline:
        return factor
    # Without a bundle, more common noise also means more that the baseline cannot explain.
    return factor * math.sqrt(1 + max(track.noise.excess_variance[COMMON, EGT], 0.0))


@kernel
def _get_max_remnant(changes: Record, group: int) -> float:
    return float(min(MAX_REMNANT_FRACTION * changes.peak_size[group], MAX_REMNANT_SIZE))


@kernel
def update_size(track: Record, model: Record, group: int, shift: Floats, diagnosis: Record) -> bool:
    """Store the size of `shift` in the change of `group`. Return whether it is negligible or recovered."""
    changes, size = track.changes, diagnosis.actionable_size / _get_actionable_factor(track, model, group)
    changes.size[group], peak = size, changes.peak_shift[group]
    if size > changes.peak_size[group]:
        changes.peak_size[group] = size
        for a in range(track.channel_count):
            peak[a] = shift[a]
    is_past_peak = _compute_inner_product(
        track, shift, peak
    ) < RECOVERED_PEAK_FRACTION * _compute_inner_product(track, peak, peak)
    max_size = max(
        RECOVERED_PEAK_FRACTION * changes.peak_size[group], is_past_peak * _get_max_remnant(changes, group)
    )
    is_insignificant = size < CERTAIN_SIZE and diagnosis.significance < NEGLIGIBLE_SD
    return bool(size < max(max_size, NEGLIGIBLE_SIZE) or is_insignificant)


@kernel
def is_new_fault(track: Record, model: Record, group: int, estimate: Record) -> bool:
    """Return whether the jump in `estimate` outweighs the open change of `group`, and is separate from it."""
    changes, factor, jump_size, total_size = (
        track.changes,
        _get_actionable_factor(track, model, group),
        0.0,
        0.0,
    )
    for a in range(track.channel_count):
        if is_measured(estimate.diagnosis, a):
            jump_size = max(jump_size, abs(estimate.jump[a]) / (factor * ACTIONABLE_PCT[a]))
            total_size = max(
                total_size, abs(estimate.jump[a] + estimate.shift[a]) / (factor * ACTIONABLE_PCT[a])
            )
    if compute_cosine(track, estimate.jump, changes.peak_shift[group]) < MIN_CONTINUATION_COSINE:
        return bool(min(jump_size, total_size) > max(changes.size[group], _get_max_remnant(changes, group)))
    is_separate, peak_size = (
        changes.reports_since_jump[group] >= SEPARATE_CHANGE_REPORT_COUNT,
        changes.peak_size[group],
    )
    return bool(is_separate and jump_size > peak_size and total_size > MIN_SUPERSEDING_RATIO * peak_size)


@kernel
def advance_reference(
    track: Record, model: Record, group: int, days: float, is_sister_relative: bool, estimate: Record
) -> None:
    """Add normal wear to the reference, then write the shift and its covariance to `estimate`."""
    changes, shift, covariance = track.changes, estimate.shift, estimate.diagnosis.covariance
    wear_rate = compute_group_level(track, group, track.channel_count + 0)
    wear_pct = min(max(wear_rate, 0.0), model.wear.max_pct_per_day) * days
    measure_shift(track, group, shift)
    if shift[EGT] > 0 and changes.size[group] < MIN_WEAR_PEAK_FRACTION * changes.peak_size[group]:
        wear_pct = 0.0  # otherwise the assumed wear would eventually cancel the fault
    for a in range(track.channel_count):
        changes.reference[group, a] += model.wear.direction[a] * wear_pct
        if changes.reference_variance[group, a] < MAX_REFERENCE_SIZE**2 * ACTIONABLE_PCT[a] ** 2:
            changes.reference_variance[group, a] += (
                model.noise.own_per_day[a] + model.noise.common_per_day[a]
            ) * days
        for b in range(a + 1):
            covariance[get_triangle_index(a, b)] = compute_level_covariance(
                track, group, is_sister_relative, a, b
            )
        covariance[get_triangle_index(a, a)] += changes.reference_variance[group, a]
    measure_shift(track, group, shift)


@kernel
def discount_removed_engine(track: Record, shift: Floats) -> None:
    """Remove one engine's share from the all-engine change of `track`. `shift` is scratch space."""
    measure_shift(track, AIRCRAFT + 0, shift)
    size = 1e-9
    for a in range(track.channel_count):
        size = max(size, abs(shift[a]) / ACTIONABLE_PCT[a])
    share = min(track.changes.peak_size[AIRCRAFT] * COMMON_ACTIONABLE_FACTOR / track.engine_count / size, 1.0)
    for a in range(track.channel_count):
        track.changes.reference[AIRCRAFT, a] += share * shift[a]


@kernel
def rebase_references(track: Record, measurement: Record, correction: Floats) -> None:
    """Add the filter's `correction` to each reference in `track` whose `rebasing_count` is nonzero.

    The count is nonzero while the filter converges after an engine installation or a wash.
    """
    changes = track.changes
    for engine in range(track.engine_count):
        for a in range(track.channel_count):
            move_pct = correction[get_state_index(track, engine, a)]
            if changes.rebasing_count[engine + 1]:
                changes.reference[engine + 1, a] += move_pct
            if changes.rebasing_count[AIRCRAFT]:
                changes.reference[AIRCRAFT, a] += move_pct / track.engine_count
    for group in range(track.engine_count + 1):
        is_reported = not measurement.is_supplement and (group == AIRCRAFT or measurement.row[group - 1] >= 0)
        if changes.rebasing_count[group] and is_reported:
            changes.rebasing_count[group] -= 1


@kernel
def step_filter(track: Record, group: int, estimate: Record) -> None:
    """Add the jump in `estimate` to the level of `group` in `track`, and to the other groups' references."""
    first, end = get_group_engines(track, group)
    jump, covariance = estimate.jump, track.filter.covariance
    for engine in range(first, end):
        for a in range(track.channel_count):
            if is_unobservable(track, group, a):
                continue
            state, step = get_state_index(track, engine, a), jump[a] - estimate.absorbed[a]
            track.filter.mean[state] += step
            if group != AIRCRAFT:
                track.changes.reference[AIRCRAFT, a] += step / track.engine_count
            else:
                track.changes.reference[engine + 1, a] += step
            for b in range(track.channel_count):
                jump_covariance = estimate.diagnosis.covariance[get_triangle_index(max(a, b), min(a, b))]
                for sister in range(first, first if is_unobservable(track, group, b) else end):
                    covariance[state, get_state_index(track, sister, b)] += jump_covariance


@kernel
def widen_after_jump(track: Record, members: int, jump: Floats) -> None:
    """Let the level of each of `members` move along `jump`. This follows the diagnosis of that jump."""
    for engine in range(track.engine_count):
        for a in range(track.channel_count * (members >> engine & 1)):
            for b in range(track.channel_count):
                i, j = get_state_index(track, engine, a), get_state_index(track, engine, b)
                track.filter.covariance[i, j] += JUMP_RELATIVE_SD**2 * jump[a] * jump[b]


@kernel
def add_ramp_noise(track: Record, group: int, shift: Floats) -> None:
    """Add process noise along `shift`, so that the filter tracks a fault that is still growing."""
    relative_variance = RAMP_RELATIVE_SD**2 * math.exp(
        -track.changes.reports_since_jump[group] / RAMP_DECAY_REPORTS
    )
    first, end = get_group_engines(track, group)
    for engine in range(first, end):
        for sister in range(first, end):
            for a in range(track.channel_count):
                for b in range(track.channel_count):
                    noise = relative_variance * shift[a] * shift[b] * (1.05 if a == b else 1.0)
                    track.filter.covariance[
                        get_state_index(track, engine, a), get_state_index(track, sister, b)
                    ] += noise
