"""The change detector: the odds that a change has started, over all groups, windows and hypotheses.

This is the Shiryaev-Roberts statistic on a limited window, for steps and ramps. The size of a change is
integrated out under its prior, and one more hypothesis covers a change in any direction.
"""

import math

import numpy as np

from enginewatch.models.compiled import Record, kernel
from enginewatch.models.components import SHOP_VISIT, WASH
from enginewatch.models.physics.gas_path import EGT, MAX_CHANNELS, TYPICAL_SHIFT_PCT
from enginewatch.processors.checks.diagnosis import (
    NEGATIVE,
    POSITIVE,
    TRIANGLE_SIZE,
    UNKNOWN_PRIORS,
    compute_dot_product,
    compute_log_size_prior,
    factorize_triangle,
    get_triangle_index,
    whiten_vector,
)
from enginewatch.processors.trend import evidence
from enginewatch.processors.trend.records import AIRCRAFT, get_group_engines, get_scope
from enginewatch.processors.trend.state import ChangeStatus

RECORDED_WASH_HAZARD_FACTOR = 300.0
# For `UNSETTLED_REPORT_COUNT` reports after a jump, the group's hazard rate is raised, so that a continuing
# ramp is not attributed to a sister engine.
UNSETTLED_REPORT_COUNT, UNSETTLED_HAZARD_FACTOR = 25, 4.0
MIN_STEP_REPORT_COUNT, MIN_RAMP_REPORT_COUNT = 2, 5
RAMP_PRIOR = 0.35
UNKNOWN_SHIFT_VARIANCE = (0.5 * TYPICAL_SHIFT_PCT) ** 2
# Below these chi-squared values, a window's or a hypothesis's odds are negligible and are not computed.
MIN_WINDOW_CHI_SQUARED, MIN_HYPOTHESIS_CHI_SQUARED = 8.5, 6.0
MIN_DIAGONAL_CHI_SQUARED = 6.0  # a cheaper test, which ignores the correlation between channels
MAX_LOG_ODDS = 200.0

WORKSPACE = np.dtype(
    [
        ("step", evidence.TOTALS),
        ("ramp", evidence.TOTALS),
        ("factor", "f8", TRIANGLE_SIZE),
        ("whitened", "f8", MAX_CHANNELS),
    ]
)


@kernel
def has_recorded_wash(track: Record, group: int) -> bool:
    """Return whether each engine of `group` in `track` has a recent wash record and no detected wash."""
    first, end = get_group_engines(track, group)
    is_recorded = True
    for engine in range(first, end):
        is_recorded &= track.changes.recorded_wash_count[engine] > 0
    return is_recorded


@kernel
def compute_hazard_rate(
    track: Record, model: Record, measurement: Record, group: int, h: int, sign: int
) -> float:
    """Return the relative probability that hypothesis `h` starts in `group` of `track`, with `sign`."""
    causes = model.diagnosis
    prior: float = causes.prior[get_scope(track, group), h, sign]
    if causes.component[h] == WASH and has_recorded_wash(track, group):
        return prior * RECORDED_WASH_HAZARD_FACTOR
    # With two engines and no baseline, an EGT fall in one is indistinguishable from a rise in the other.
    # Assume the rise, which is costlier to miss.
    status, is_fall = track.changes.status[group], causes.signature[h, EGT] * (1 - 2 * sign) < 0
    if (
        measurement.is_sister_relative
        and is_fall
        and track.engine_count < 3
        and status < ChangeStatus.WARNING.value
    ):
        return 0.0
    has_fault = status != ChangeStatus.NONE.value and status != ChangeStatus.WASH.value
    is_fault = causes.component[h] not in (WASH, SHOP_VISIT)
    if has_fault and is_fault and track.changes.reports_since_jump[group] < UNSETTLED_REPORT_COUNT:
        return prior * UNSETTLED_HAZARD_FACTOR
    return prior


@kernel
def is_observable(track: Record, measurement: Record, group: int) -> bool:
    """Return whether `measurement` can show a change of `group` that no other group would explain."""
    return group != AIRCRAFT or not (measurement.is_sister_relative or track.engine_count == 1)


@kernel
def _compute_window_odds(
    track: Record, model: Record, measurement: Record, group: int, totals: Record, workspace: Record
) -> float:
    """Return the sum over the hypotheses of hazard rate × likelihood ratio, for the window in `totals`."""
    count, causes, factor = track.channel_count + 0, model.diagnosis, workspace.factor
    triangle_size, prior_variance = get_triangle_index(count, 0), 1.0
    diagonal_chi_squared = 0.0
    for a in range(count):
        diagonal_chi_squared += totals.score[a] ** 2 / (totals.information[get_triangle_index(a, a)] + 1e-9)
    if diagonal_chi_squared < MIN_DIAGONAL_CHI_SQUARED:
        return 0.0
    for i in range(triangle_size):
        factor[i] = totals.information[i]
    for a in range(count):
        factor[get_triangle_index(a, a)] += 1 / UNKNOWN_SHIFT_VARIANCE[a]
        prior_variance *= UNKNOWN_SHIFT_VARIANCE[a]
    determinant = factorize_triangle(factor, count)
    chi_squared = whiten_vector(factor, count, totals.score, workspace.whitened)
    if chi_squared < MIN_WINDOW_CHI_SQUARED:
        return 0.0
    odds = UNKNOWN_PRIORS[get_scope(track, group)] * math.exp(min(0.5 * chi_squared, MAX_LOG_ODDS))
    odds /= determinant * math.sqrt(prior_variance)
    for h in range(causes.searched_count):
        score = compute_dot_product(causes.signature[h], totals.score, count)
        information = compute_dot_product(causes.products[h], totals.information, triangle_size)
        if score * score > MIN_HYPOTHESIS_CHI_SQUARED * information > 0:
            hazard_rate = compute_hazard_rate(
                track, model, measurement, group, h, POSITIVE if score > 0 else NEGATIVE
            )
            log_size_prior = compute_log_size_prior(
                abs(score) / information, 1 / information, causes.log_median_size[h], causes.size_log_sd[h]
            )
            log_ratio = min(0.5 * score * score / information, MAX_LOG_ODDS) + log_size_prior
            odds += hazard_rate * math.exp(log_ratio) / math.sqrt(information)
    return odds


@kernel
def compute_odds(track: Record, model: Record, measurement: Record, workspace: Record, best: Record) -> float:
    """Return the odds of a change in `track`, and write the likeliest `WINDOW` to `best`."""
    total_odds = best_odds = 0.0
    best.last_slot, best.is_ramp = 0, False
    for group in range(track.engine_count + 1):
        if not is_observable(track, measurement, group):
            continue
        evidence.clear_totals(workspace.step)
        report_count, last_step_odds = 0, 0.0
        for last_slot in range(track.evidence.slot_count):
            evidence.add_to_totals(track, last_slot, group, 1.0, 1.0, workspace.step)
            onset_count = track.evidence.length[last_slot]
            report_count += onset_count
            if report_count < MIN_STEP_REPORT_COUNT:
                continue
            step_odds = _compute_window_odds(track, model, measurement, group, workspace.step, workspace)
            step_odds, ramp_odds = onset_count * (1 - RAMP_PRIOR) * step_odds, 0.0
            if report_count >= MIN_RAMP_REPORT_COUNT and step_odds + last_step_odds > 0:
                evidence.clear_totals(workspace.ramp)
                for slot in range(last_slot + 1):
                    shape = evidence.compute_shape(track, last_slot, True, slot)
                    evidence.add_to_totals(track, slot, group, shape, shape * shape, workspace.ramp)
                ramp_odds = _compute_window_odds(track, model, measurement, group, workspace.ramp, workspace)
                ramp_odds *= onset_count * RAMP_PRIOR
            total_odds, last_step_odds = total_odds + step_odds + ramp_odds, step_odds
            if max(step_odds, ramp_odds) > best_odds:
                best_odds, best.last_slot, best.is_ramp = (
                    max(step_odds, ramp_odds),
                    last_slot,
                    ramp_odds > step_odds,
                )
    return total_odds
