"""Estimation of the noise model from a history that also contains spikes, washes and faults.

Two reports of one aircraft differ by white noise, by a random walk and deterioration that grow with the time
gap, and by each engine's sensitivity to the change in conditions. A regression of squared differences
separates these variance components. The difference between sister engines gives the per-engine components,
and their mean adds the common ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import nnls

from enginewatch.models import deterioration
from enginewatch.models.bundle import Noise
from enginewatch.models.compiled import Floats
from enginewatch.models.deterioration import SisterSeries
from enginewatch.models.physics.gas_path import EGT, FUEL_FLOW, MAX_CHANNELS, N2, PS3, T3, T25
from enginewatch.models.physics.influence import TYPICAL_WEAR_DIRECTION
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION


class NoiseArrays(NamedTuple):
    """The per-channel fields of `Noise`, for all trended channels."""

    own: Floats
    common: Floats
    own_wander_per_day: Floats
    common_wander_per_day: Floats
    slope: Floats
    wear_direction: Floats
    outlier_rate: Floats
    level_sd: Floats


# The variances of the prior exceed those of the reference fleets.
PRIOR = NoiseArrays(
    own=np.diag([0.11, 0.16, 0.01, 0.03, 0.02, 0.08, 0.01, 0.04]),
    common=np.diag([0.16, 0.5, 0.01, 0.05, 0.04, 0.15, 0.01, 0.1]),
    own_wander_per_day=np.array([30, 30, 1, 5, 4, 10, 1, 5]) * 1e-4,
    common_wander_per_day=np.array([20, 30, 1, 5, 4, 10, 1, 5]) * 1e-4,
    slope=np.outer([0.2, 0.4, 0.02, 0.05, 0.04, 0.2, 0.02, 0.1], [1, 0.25, 1, 0.25]),
    wear_direction=TYPICAL_WEAR_DIRECTION,
    outlier_rate=np.full(MAX_CHANNELS, deterioration.PRIOR_OUTLIER_RATE),
    level_sd=np.array([0.96, 1.8, 0.35, 0.8, 0.7, 1.5, 0.35, 0.6]),
)
PRIOR.own[[0, 1], [1, 0]], PRIOR.common[[0, 1], [1, 0]] = 0.03, 0.14
# Correlations like those of real CFM56 cruise reports, keyed by pair of channels.
OWN_CORRELATIONS = {
    (EGT, FUEL_FLOW): 0.23, (FUEL_FLOW, N2): 0.15, (FUEL_FLOW, T3): 0.25, (FUEL_FLOW, PS3): 0.2,
    (N2, T3): 0.2, (N2, PS3): 0.2, (T25, T3): 0.2, (T3, PS3): 0.2,
}  # fmt: skip
COMMON_CORRELATIONS = {
    (EGT, FUEL_FLOW): 0.4, (EGT, N2): 0.15, (EGT, T3): 0.4, (FUEL_FLOW, N2): 0.35, (FUEL_FLOW, T25): -0.25,
    (FUEL_FLOW, T3): 0.35, (FUEL_FLOW, PS3): 0.5, (N2, T3): 0.4, (N2, PS3): 0.35, (T25, PS3): -0.25,
    (T3, PS3): 0.3,
}  # fmt: skip


def _apply_correlations(covariance: Floats, correlations: dict[tuple[int, int], float]) -> Floats:
    result, sd = covariance.copy(), np.sqrt(np.diag(covariance))
    for (a, b), correlation in correlations.items():
        result[a, b] = result[b, a] = correlation * sd[a] * sd[b]
    return result


# The noise of a type with no bundle, which each track then scales to its own.
GENERIC = PRIOR._replace(
    own=_apply_correlations(PRIOR.own, OWN_CORRELATIONS),
    common=_apply_correlations(PRIOR.common, COMMON_CORRELATIONS),
    own_wander_per_day=0.2 * PRIOR.own_wander_per_day,
    common_wander_per_day=0.3 * PRIOR.common_wander_per_day,
)
PRIOR_WEAR_RATE_VARIANCE = 0.004**2
# The prior's weight: in reports for white noise and for the random walk, and in sister pairs.
PRIOR_REPORTS, PRIOR_RANDOM_WALK_REPORTS, PRIOR_PAIRS = 10, 100, 1
PRIOR_ENGINES = 6
MIN_REPORTS_PER_PAIR = 10
LAGS = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89)
MAX_GAP_DAYS = 45.0
MAX_REPORT_PAIR_COUNT = 200_000
SPIKE_CUTOFF = 3.7**2
TRUNCATED_VARIANCE_FRACTION = 0.9969
BLOCK_PAIR_COUNT = 2048  # the intermediate arrays of this many report pairs stay in the CPU cache
COLLINEARITY_RIDGE = 1e-10  # evenly spaced reports or constant conditions make regressors collinear
# The minimum is the instruments' precision. A zero variance would raise an alert on every change.
MIN_VARIANCE = np.array([0.06, 0.06, 0.025, 0.025, 0.025, 0.05, 0.025, 0.04]) ** 2
MIN_RANDOM_WALK_PER_DAY = np.array([100, 100, 2, 10, 10, 50, 2, 20]) * 1e-6
# The unit is % per day. A wider spread indicates faults, not wear.
WEAR_RATE_SD_BOUNDS = np.array([0.002, 0.01])
# Without sisters, the noise of an engine cannot be separated from that of the aircraft.
LONE_ENGINE_OWN_FRACTION = 0.8


def complete_noise(noise: Noise | None) -> NoiseArrays:
    """Return the arrays of `noise`, with the prior for the channels and fields that it lacks."""
    arrays = NoiseArrays(*(prior.copy() for prior in PRIOR))
    for name, array in zip(NoiseArrays._fields, arrays, strict=True):
        if len(values := np.array(getattr(noise, name, ()), float)):
            array[tuple(map(slice, values.shape))] = values
    return arrays


def estimate_noise(series: SisterSeries) -> Noise:
    """Estimate the noise and deterioration model from the baseline deviations in `series`."""
    history = deterioration.analyze_history(series)
    count = series.deviation_pct.shape[2]
    first, second = np.moveaxis(
        history.deviation_pct - (series.day - series.day.min())[:, None, None] * history.wear_pct_per_day,
        1,
        0,
    )
    difference, pair_mean = (first - second) / np.sqrt(2), (first + second) / 2
    earlier, later = _select_report_pairs(series.day, history.segment_ids)
    gap_days = series.day[later] - series.day[earlier]
    condition_change = series.conditions[later] - series.conditions[earlier]
    regressors = np.column_stack(
        [np.full(len(condition_change), 2.0), gap_days, gap_days**2, condition_change**2]
    )
    # The sample size is the report count for white noise, and the pair count for between-engine variances.
    report_count, pair_count = len(np.unique(later)), (np.bincount(series.pair) >= MIN_REPORTS_PER_PAIR).sum()
    data_weight = np.full(regressors.shape[1], pair_count / (pair_count + PRIOR_PAIRS))
    data_weight[0] = report_count / (report_count + PRIOR_REPORTS)
    data_weight[1] = max(data_weight[1], report_count / (report_count + PRIOR_RANDOM_WALK_REPORTS))

    wear_variance = PRIOR_WEAR_RATE_VARIANCE * PRIOR.wear_direction**2
    own_prior = np.column_stack([np.diag(PRIOR.own), PRIOR.own_wander_per_day, wear_variance, PRIOR.slope])
    own, own_covariance = _estimate_variance_components(
        difference[later] - difference[earlier], regressors, own_prior[:count], data_weight
    )
    has_sisters = np.isfinite(pair_mean).mean() > 0.5 * np.isfinite(first).mean()
    shared = pair_mean if has_sisters else first
    shared_prior = np.column_stack([np.diag(PRIOR.common), PRIOR.common_wander_per_day])
    mean, mean_covariance = _estimate_variance_components(
        shared[later] - shared[earlier], regressors[:, :2], shared_prior[:count], data_weight[:2]
    )
    own_share = 0.5  # an engine's own variance contributes this fraction to `mean`
    if not has_sisters:
        own[:, 1], own_covariance, own_share = mean[:, 1], LONE_ENGINE_OWN_FRACTION * mean_covariance, 1.0
    eigenvalues, eigenvectors = np.linalg.eigh(mean_covariance - own_share * own_covariance)
    common = (eigenvectors * np.maximum(eigenvalues, 1e-4)) @ eigenvectors.T

    min_wander, wear = MIN_RANDOM_WALK_PER_DAY[:count], history.wear_pct_per_day
    has_wear = wear[EGT] >= deterioration.MIN_WEAR_PCT_PER_DAY
    return Noise(
        own=_round_to_tuples(own_covariance),
        common=_round_to_tuples(common),
        own_wander_per_day=_round_to_tuples(np.maximum(own[:, 1], min_wander)),
        common_wander_per_day=_round_to_tuples(
            np.maximum(mean[:, 1] - own_share * own[:, 1], min_wander / 2)
        ),
        slope=_round_to_tuples(own[:, 3:]),
        wear_pct_per_day=_round_to_tuples(np.maximum(wear[EGT], 0.0)),
        wear_rate=_round_to_tuples(np.clip(own[EGT, 2], *WEAR_RATE_SD_BOUNDS**2)),
        wear_direction=_round_to_tuples(wear / wear[EGT]) if has_wear else (),
        wash_pct=_round_to_tuples(history.wash_pct),
        wash_count=history.wash_count,
        outlier_rate=_round_to_tuples(history.outlier_rate),
        level_sd=_round_to_tuples(_estimate_level_sd(series.pair, history.deviation_pct)),
    )


def _estimate_level_sd(pair: NDArray[np.intp], deviation_pct: Floats) -> Floats:
    """Return the spread of the engines' mean `deviation_pct`, in which each pair has the same weight."""
    starts, is_known = np.flatnonzero(np.diff(pair, prepend=-1)), np.isfinite(deviation_pct)
    counts = np.add.reduceat(is_known, starts, dtype=int)
    levels = np.ma.masked_where(counts == 0, np.add.reduceat(np.nan_to_num(deviation_pct), starts))
    levels = (levels / np.maximum(counts, 1)).reshape(-1, deviation_pct.shape[2])
    distances = np.ma.abs(levels - np.ma.median(levels, axis=0))
    sd = SD_PER_MEDIAN_DEVIATION * np.ma.median(distances, axis=0).filled(0.0)
    engine_counts, prior_sd = np.maximum(levels.count(axis=0) - 1, 0), PRIOR.level_sd[: len(sd)]
    return np.asarray(
        np.sqrt((engine_counts * sd**2 + PRIOR_ENGINES * prior_sd**2) / (engine_counts + PRIOR_ENGINES))
    )


def _round_to_tuples(array: Any) -> Any:
    return tuple(map(_round_to_tuples, array)) if array.ndim else float(f"{array:.4g}")


def _select_report_pairs(
    day: Floats, segment_ids: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indexes of report pairs `LAGS` apart with no step (a wash or a fault) between them."""
    later = np.concatenate([np.arange(lag, len(segment_ids)) for lag in LAGS])
    earlier = np.concatenate([np.arange(len(segment_ids) - lag) for lag in LAGS])
    gap_days = day[later] - day[earlier]
    selected = np.flatnonzero(
        (segment_ids[earlier] == segment_ids[later])
        & (gap_days > deterioration.SAME_FLIGHT_DAYS)
        & (gap_days < MAX_GAP_DAYS)
    )
    selected = selected[:: len(selected) // MAX_REPORT_PAIR_COUNT + 1]
    return earlier[selected], later[selected]


def _solve_nonnegative(gram: Floats, moments: Floats) -> Floats:
    """Return the non-negative least-squares solution of the normal equations `gram` and `moments`."""
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = 1.0
    root = np.linalg.cholesky(gram / np.outer(norms, norms) + COLLINEARITY_RIDGE * np.eye(len(gram)))
    return np.asarray(nnls(root.T, np.linalg.solve(root, moments / norms))[0] / norms)


def _regress_squared_changes(
    squared: Floats, columns: Floats, min_variances: Floats
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Fit each channel's row of `squared` to `columns`, by iteratively reweighted least squares.

    Returns the coefficients, the fitted variances, and whether each value is neither a spike nor missing.
    """
    initial_variances = [max(np.quantile(row[np.isfinite(row)], 0.8) / 1.28**2, 1e-3) for row in squared]
    variances = np.repeat(np.reshape(initial_variances, (-1, 1)), squared.shape[1], axis=1)
    is_inlier, known_squared = np.empty(squared.shape, bool), np.fmax(squared, 0.0)
    estimates, (first, second) = np.zeros((len(squared), len(columns))), np.triu_indices(len(columns))
    for _ in range(6):
        grams, moments = np.zeros((*estimates.shape, len(columns))), np.zeros_like(estimates)
        for start in range(0, squared.shape[1], BLOCK_PAIR_COUNT):
            pairs = slice(start, start + BLOCK_PAIR_COUNT)
            block = columns[:, pairs]
            is_inlier[:, pairs] = squared[:, pairs] < SPIKE_CUTOFF * variances[:, pairs]
            weights = is_inlier[:, pairs] / variances[:, pairs] ** 2
            grams[:, first, second] += weights @ (block[first] * block[second]).T
            moments += (weights * known_squared[:, pairs]) @ block.T
        grams[:, second, first] = grams[:, first, second]
        for channel in range(len(squared)):
            estimates[channel] = _solve_nonnegative(grams[channel], moments[channel])
        np.matmul(estimates / TRUNCATED_VARIANCE_FRACTION, columns, out=variances)
        np.maximum(variances, min_variances[:, None], out=variances)
    return estimates, variances, is_inlier


def _estimate_variance_components(
    change: Floats, regressors: Floats, prior: Floats, data_weight: Floats
) -> tuple[Floats, Floats]:
    """Return each channel's variance component for each of `regressors`, and the white noise covariance."""
    components, identity, by_channel = prior.copy(), np.eye(len(prior)), np.ascontiguousarray(change.T)
    fitted = np.flatnonzero(np.isfinite(by_channel).sum(axis=1) >= 3 * regressors.shape[1])
    by_channel = by_channel[fitted]
    estimates, variances, is_inlier = _regress_squared_changes(
        by_channel**2, np.ascontiguousarray(regressors.T), MIN_VARIANCE[fitted]
    )
    components[fitted] = data_weight * estimates + (1 - data_weight) * prior[fitted]
    standardized = np.where(is_inlier, by_channel / np.sqrt(variances), 0.0)
    products = 3 * PRIOR_REPORTS * identity
    products[np.ix_(fitted, fitted)] += standardized @ standardized.T
    correlation = 0.97 * products / np.sqrt(np.outer(np.diag(products), np.diag(products))) + 0.03 * identity
    sd = np.sqrt(np.maximum(components[:, 0], MIN_VARIANCE[: len(prior)]))
    return components, correlation * np.outer(sd, sd)
