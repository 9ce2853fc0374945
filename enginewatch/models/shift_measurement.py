"""Measures the step or ramp of a known fault in one engine's deviations, after the fact."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import median_filter
lazy from scipy.special import chdtri

from enginewatch.models.compiled import Floats
from enginewatch.models.noise import MIN_VARIANCE
from enginewatch.models.physics.gas_path import MAX_CHANNELS, UNMEASURED_VARIANCE
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION

# These lengths are in reports.
REFERENCE_LENGTH, MIN_REFERENCE_LENGTH = 25, 5
RAMP_LENGTHS = (0, 4, 10, 20, 40, 80)
PLATEAU_LENGTHS = (2, 4, 8, 14, 25)  # the engine may be repaired at any time
MIN_REPORT_COUNT = 15
MIN_PRESENT_FRACTION = 0.7
MIN_CHANNEL_COUNT = 2  # a single channel fits every signature
SPIKE_WINDOW, SPIKE_CUTOFF_SD = 5, 4.5
SLOPE_RIDGE = 0.5  # keeps the slope of a condition that hardly varies near zero
MAX_CHANCE = 1e-5  # of one candidate's chi-squared; the search tries many
REPAIR_COSINE, MIN_REPAIRED_CHI_SQUARED_RATIO = -0.8, 0.4
MIN_OWN_FRACTION = 0.6  # of a shift; with less of it in the engine's own readings, it may be a sister's


class DeviationSeries(NamedTuple):
    """One engine's reports in one phase. The deviations have the shape (report count, `MAX_CHANNELS`)."""

    day: Floats
    conditions: Floats
    deviation_pct: Floats  # relative to the sisters, if there are any
    absolute_pct: Floats  # relative to the baseline alone
    wander_per_day: Floats  # the variance of each channel's random walk


class OnsetBounds(NamedTuple):
    """The first and last possible day of a shift's onset, and the first day by which it may be complete."""

    first_day: float
    last_day: float
    first_end_day: float


class MeasuredShift(NamedTuple):
    shift_pct: Floats  # zero in a channel that was not measured
    covariance: Floats  # has `UNMEASURED_VARIANCE` for such a channel
    onset_day: float
    chi_squared: float


def measure_shift(series: DeviationSeries, bounds: OnsetBounds) -> MeasuredShift | None:
    """Return the most significant shift of `series` within `bounds`, or None if none is significant."""
    is_present = np.isfinite(series.deviation_pct)
    channels = np.flatnonzero(is_present.sum(axis=0) >= MIN_PRESENT_FRACTION * is_present.any(axis=1).sum())
    rows = is_present[:, channels].all(axis=1) & np.isfinite(series.conditions).all(axis=1)
    if len(channels) < MIN_CHANNEL_COUNT or rows.sum() < MIN_REPORT_COUNT:
        return None
    min_variance = MIN_VARIANCE[channels]
    values, noise = _correct_slopes(
        series.deviation_pct[rows][:, channels], series.conditions[rows], min_variance
    )
    distances = np.abs(values - median_filter(values, (SPIKE_WINDOW, 1), mode="mirror"))
    is_inlier = (distances < SPIKE_CUTOFF_SD * np.sqrt(np.diag(noise))).all(axis=1)
    values, day = values[is_inlier], series.day[rows][is_inlier]
    onsets, weights = _list_estimators(day, bounds)
    if not len(onsets):
        return None

    # A random walk's increment after report i adds the sum of the later weights to the estimate.
    walk_days = np.cumsum(weights, axis=1)[:, :-1] ** 2 @ np.diff(day)
    covariances = np.multiply.outer((weights**2).sum(axis=1), noise)
    covariances += np.multiply.outer(walk_days, np.diag(series.wander_per_day[channels]))
    shifts = weights @ values
    whitened = np.linalg.solve(np.linalg.cholesky(covariances), shifts[..., None])[..., 0]
    # A wash of the sister has the same relative shift as a fault, but does not move this engine's readings.
    absolute, absolute_noise = _correct_slopes(
        series.absolute_pct[rows][:, channels], series.conditions[rows], min_variance
    )
    own_excess = weights @ absolute[is_inlier] - MIN_OWN_FRACTION * shifts
    whitened[(shifts @ np.linalg.inv(absolute_noise) * own_excess).sum(axis=1) < 0] = 0
    best = _select_candidate(onsets, whitened)
    if (chi_squared := float(whitened[best] @ whitened[best])) < chdtri(len(channels), MAX_CHANCE):
        return None
    shift_pct, covariance = np.zeros(MAX_CHANNELS), UNMEASURED_VARIANCE * np.eye(MAX_CHANNELS)
    shift_pct[channels], covariance[np.ix_(channels, channels)] = shifts[best], covariances[best]
    return MeasuredShift(shift_pct, covariance, float(day[onsets[best]]), chi_squared)


def _correct_slopes(values: Floats, conditions: Floats, min_variance: Floats) -> tuple[Floats, Floats]:
    """Return `values` without the engine's own sensitivity to `conditions`, and their noise covariance.

    Both come from the differences between consecutive reports, which a step affects only once.
    """
    changes, condition_changes = np.diff(values, axis=0), np.diff(conditions, axis=0)
    sd = np.maximum(SD_PER_MEDIAN_DEVIATION * np.median(np.abs(changes), axis=0), np.sqrt(2 * min_variance))
    changes = changes.clip(-3 * sd, 3 * sd)
    gram = condition_changes.T @ condition_changes + SLOPE_RIDGE * np.eye(conditions.shape[1])
    slopes = np.linalg.solve(gram, condition_changes.T @ changes)
    residuals = changes - condition_changes @ slopes
    noise = residuals.T @ residuals / (2 * (len(residuals) - conditions.shape[1]))
    # Shrinking the correlations keeps the covariance of a short series invertible.
    noise *= len(residuals) / (len(residuals) + 2 * values.shape[1])
    np.fill_diagonal(noise, np.maximum((residuals**2).mean(axis=0) / 2, min_variance))
    return values - conditions @ slopes, noise


def _list_estimators(day: Floats, bounds: OnsetBounds) -> tuple[NDArray[np.intp], Floats]:
    """Return each candidate's first shifted report, and its least-squares weight of each report."""
    first, last = np.searchsorted(day, bounds.first_day), np.searchsorted(day, bounds.last_day, "right")
    candidates = [
        (onset, ramp, plateau)
        for onset, ramp, plateau in product(
            range(max(int(first), MIN_REFERENCE_LENGTH), last), RAMP_LENGTHS, PLATEAU_LENGTHS
        )
        if onset + min(PLATEAU_LENGTHS) <= len(day)
        and day[min(onset + ramp, len(day) - 1)] >= bounds.first_end_day
    ]
    onsets, ramps, plateaus = np.array(candidates, np.intp).reshape(-1, 3).T[..., None]
    ages = np.arange(len(day)) - onsets
    is_used = (ages >= -REFERENCE_LENGTH) & (ages < ramps + plateaus)
    shapes = is_used * np.clip((ages + 1) / (ramps + 1), 0, 1)
    shapes /= shapes.max(axis=1, keepdims=True, initial=0)  # the series may end during a ramp
    centred = is_used * (shapes - shapes.sum(axis=1, keepdims=True) / is_used.sum(axis=1, keepdims=True))
    return onsets[:, 0], centred / (centred**2).sum(axis=1, keepdims=True)


def _select_candidate(onsets: NDArray[np.intp], whitened: Floats) -> int:
    """Return the most significant candidate or, if that one undoes an earlier shift, the earlier one."""
    lengths = np.linalg.norm(whitened, axis=1)
    best = int(lengths.argmax())
    is_undone = (
        (onsets < onsets[best])
        & (whitened @ whitened[best] < REPAIR_COSINE * lengths * lengths[best])
        & (lengths**2 > MIN_REPAIRED_CHI_SQUARED_RATIO * lengths[best] ** 2)
    )
    return int((is_undone * lengths).argmax()) if is_undone.any() else best
