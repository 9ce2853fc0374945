"""Attributes a detected change to one engine, to all of them, or, if it is a wash, to any subset.

In the difference between sisters, a wash of one engine is indistinguishable from a fault in the other. Only
the noisier common component separates the two cases. The candidates are therefore compared by marginal
likelihood, and attribution is deferred if the best two are close.

`members` is a bit mask over the engine indexes.
"""

import math

import numpy as np

from enginewatch.models.compiled import Record, kernel
from enginewatch.models.components import WASH
from enginewatch.models.physics.gas_path import MAX_CHANNELS, TYPICAL_SHIFT_PCT
from enginewatch.processors.checks.diagnosis import (
    DIAGNOSIS,
    NEGATIVE,
    POSITIVE,
    UNKNOWN_PRIORS,
    compute_dot_product,
    diagnose_shift,
    factorize_triangle,
    get_triangle_index,
    whiten_vector,
)
from enginewatch.processors.trend import evidence
from enginewatch.processors.trend.change_detection import compute_hazard_rate, is_observable
from enginewatch.processors.trend.outliers import log_add_exp
from enginewatch.processors.trend.records import AIRCRAFT, compute_group_level, get_scope
from enginewatch.processors.trend.state import ChangeStatus

NO_GROUP = -1
REPAIR_TOLERANCE = 0.2
MIN_LOG_LIKELIHOOD_LEAD = math.log(4.5)
# A wash is not urgent, and a wrong one would hide a fault in the sister.
MIN_WASH_LOG_LIKELIHOOD_LEAD = math.log(100)
SUBSET_WASH_FRACTION = 0.3  # the prior of a wash of a given subset, relative to that of one engine
JUMP_PRIOR_VARIANCE = (
    20 * TYPICAL_SHIFT_PCT
) ** 2  # keeps the information invertible if a channel is missing

# One change. A jump is the latest step; a shift is the total since the level before the change.
ESTIMATE = np.dtype(
    [
        ("window", evidence.WINDOW),
        ("jump", "f8", MAX_CHANNELS),
        ("absorbed", "f8", MAX_CHANNELS),  # the part of `jump` that the filter's level already includes
        ("shift", "f8", MAX_CHANNELS),
        ("diagnosis", DIAGNOSIS),
        ("totals", evidence.TOTALS),
        ("inverse_factor", "f8", (MAX_CHANNELS, MAX_CHANNELS)),
    ],
    align=True,
)


@kernel
def get_members(track: Record, group: int) -> int:
    """Return the engines of `group` in `track` as a bit mask."""
    return int((1 << track.engine_count) - 1 if group == AIRCRAFT else 1 << (group - 1))


@kernel
def find_group(track: Record, members: int) -> int:
    """Return the group of `track` that consists of `members`, or `NO_GROUP` if they are another subset."""
    for group in range(track.engine_count, -1, -1):
        if members == get_members(track, group):
            return group
    return NO_GROUP


@kernel
def _sum_window(track: Record, members: int, member_count: int, window: Record, totals: Record) -> None:
    # The information between two engines is not stored. It is taken to be the same for every pair.
    pair_fraction = member_count * (member_count - 1) / max(track.engine_count * (track.engine_count - 1), 1)
    evidence.clear_totals(totals)
    for slot in range(window.last_slot + 1):
        shape = evidence.compute_shape(track, window.last_slot, window.is_ramp, slot)
        evidence.add_to_totals(track, slot, AIRCRAFT + 0, 0.0, shape * shape * pair_fraction, totals)
        for engine in range(track.engine_count):
            is_member = members >> engine & 1
            weight = shape * shape * (is_member - pair_fraction)
            evidence.add_to_totals(track, slot, engine + 1, shape * is_member, weight, totals)


@kernel
def estimate_jump(track: Record, members: int, estimate: Record) -> float:
    """Write to `estimate` the jump of `members` in its window, with covariance. Return the log evidence."""
    count, totals, window, member_count = track.channel_count + 0, estimate.totals, estimate.window, 0
    for engine in range(track.engine_count):
        member_count += members >> engine & 1
    _sum_window(track, members, member_count, window, totals)
    for a in range(count):
        totals.information[get_triangle_index(a, a)] += 1 / JUMP_PRIOR_VARIANCE[a]
    determinant, columns = factorize_triangle(totals.information, count), estimate.inverse_factor
    chi_squared = whiten_vector(totals.information, count, totals.score, estimate.shift)
    estimate.diagnosis.channel_count = count
    for a in range(count):
        for b in range(count):
            columns[a, b] = a == b
        whiten_vector(totals.information, count, columns[a], columns[a])
        estimate.jump[a] = compute_dot_product(columns[a], estimate.shift, count)
        for b in range(a + 1):
            estimate.diagnosis.covariance[get_triangle_index(a, b)] = compute_dot_product(
                columns[a], columns[b], count
            )

    # Each report's innovation lacks what the filter had absorbed before it.
    for a in range(count):
        absorbed = missing = total_weight = 0.0
        for slot in range(window.last_slot, -1, -1):
            shape, length = (
                evidence.compute_shape(track, window.last_slot, window.is_ramp, slot),
                track.evidence.length[slot],
            )
            in_slot = 0.0
            for engine in range(track.engine_count):
                in_slot += (members >> engine & 1) * track.evidence.absorbed[slot, engine, a] / member_count
            missing += shape * (length * absorbed + 0.5 * (length - 1) * in_slot)
            absorbed, total_weight = absorbed + in_slot, total_weight + shape * shape * length
        estimate.jump[a] += missing / total_weight
        estimate.absorbed[a] = absorbed
    return float(0.5 * chi_squared - math.log(determinant))


@kernel
def compute_repair_log_density(track: Record, group: int, estimate: Record) -> float:
    """Return the log density of the jump in `estimate` under the hypothesis that `group` was repaired.

    A repair matches no signature, so without this hypothesis it would be attributed to a sister.
    """
    count, factor, residual = track.channel_count + 0, estimate.diagnosis.factor, estimate.totals.score
    for i in range(get_triangle_index(count, 0)):
        factor[i] = estimate.diagnosis.covariance[i]
    for a in range(count):
        shift = (
            compute_group_level(track, group, a) - estimate.absorbed[a] - track.changes.reference[group, a]
        )
        residual[a] = estimate.jump[a] + shift
        factor[get_triangle_index(a, a)] += (
            REPAIR_TOLERANCE * shift
        ) ** 2 + track.changes.reference_variance[group, a]
    determinant = factorize_triangle(factor, count)
    return float(-0.5 * whiten_vector(factor, count, residual, residual) - math.log(determinant))


@kernel
def diagnose_jump(track: Record, model: Record, measurement: Record, members: int, estimate: Record) -> float:
    """Estimate and diagnose the jump of `members`, into `estimate`. Return its log marginal likelihood."""
    group, diagnosis, log_evidence = (
        find_group(track, members),
        estimate.diagnosis,
        estimate_jump(track, members, estimate),
    )
    first_member = 1
    while not members >> (first_member - 1) & 1:
        first_member += 1
    diagnosis.unknown_prior = 0.0 if group == NO_GROUP else UNKNOWN_PRIORS[get_scope(track, group)]
    for h in range(model.diagnosis.hypothesis_count):
        for sign in (POSITIVE, NEGATIVE):
            rate = compute_hazard_rate(
                track, model, measurement, first_member if group == NO_GROUP else group, h, sign
            )
            fraction = (
                1.0 if group != NO_GROUP else SUBSET_WASH_FRACTION * (model.diagnosis.component[h] == WASH)
            )
            diagnosis.prior[h, sign] = fraction * rate
    return log_evidence + diagnose_shift(model.diagnosis, estimate.jump, diagnosis)


@kernel
def attribute_change(
    track: Record, model: Record, measurement: Record, may_defer: bool, estimate: Record
) -> int:
    """Return the members of `track` that most likely changed in the window of `estimate`.

    Return 0 if `may_defer` and their lead in log-likelihood is too small.
    """
    leader, best, second, min_lead = 0, -math.inf, -math.inf, 0.0
    for members in range(1, 1 << track.engine_count):
        group = find_group(track, members)
        if not is_observable(track, measurement, max(group, AIRCRAFT)):
            continue
        log_likelihood = diagnose_jump(track, model, measurement, members, estimate)
        if group != NO_GROUP and track.changes.status[group] >= ChangeStatus.WARNING.value:
            log_repair = estimate_jump(track, members, estimate) + compute_repair_log_density(
                track, group, estimate
            )
            log_likelihood = log_add_exp(log_likelihood, log_repair)
        second = max(second, min(log_likelihood, best))
        if log_likelihood > best:
            leader, best, is_wash = members, log_likelihood, estimate.diagnosis.restoration_probability > 0.5
            min_lead = MIN_WASH_LOG_LIKELIHOOD_LEAD if is_wash else MIN_LOG_LIKELIHOOD_LEAD
    return 0 if may_defer and best - second < min_lead else leader
