"""Checks the level of a projected EGT margin against the engine's own take-offs.

The monitor projects each take-off with the thrust curve of its bundle, which may not fit this engine. Many
take-offs at different derates and temperatures give the engine's own curve, and so a second projection.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginewatch.models.forecast.history import Floats
from enginewatch.models.physics import atmosphere
from enginewatch.models.physics.atmosphere import ISA_SEA_LEVEL_K, ZERO_CELSIUS_K
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION

MIN_TAKEOFF_COUNT = 60
SEGMENT_DAYS = 30.0  # each segment has its own level, so that neither wear nor the season biases the curve
# The prior of the change in log EGT for: powers 1 to 3 of corrected N1 in units of 10%, log θ, altitude in
# units of 10,000 ft, and Mach.
PRIOR_MEAN = np.array([0.13, 0.0, 0.0, 0.95, 0.0, 0.0])
PRIOR_SD = np.array([0.1, 0.03, 0.015, 0.1, 0.05, 0.2])
THETA_TERM = 3
INITIAL_NOISE_SD, MIN_NOISE_SD, OUTLIER_CUTOFF_SD = 0.005, 0.001, 4.0  # the first two are in log EGT
# The error of both projections, which no take-off shows: the curve's form beyond the conditions flown.
FORM_SD_C = 2.0


class Takeoffs(NamedTuple):
    """One engine's take-offs. Each array has a value for each take-off."""

    day: Floats
    n1_pct: Floats
    n1_limit_pct: Floats
    tat_c: Floats
    altitude_ft: Floats
    mach: Floats
    egt_c: Floats
    margin_c: Floats  # the monitor's filtered margin


class RatingLimits(NamedTuple):
    corner_c: float
    redline_c: float


class MarginError(NamedTuple):
    """The systematic error of the monitor's margin."""

    correction_c: float  # to add to the margin; never positive
    sd_c: float  # of the corrected margin


def estimate_margin_error(
    takeoffs: Takeoffs, ratings: Collection[RatingLimits], stated_sd_c: float
) -> MarginError:
    """Return the error of the margin of `takeoffs`, for which the monitor states `stated_sd_c`.

    The engine has the one of `ratings` that best matches its margin. A margin is never raised, because the
    monitor may have lowered it for bleed air or a suspect probe, which `takeoffs` do not show.
    """
    if len(takeoffs.day) < MIN_TAKEOFF_COUNT or not ratings or stated_sd_c <= FORM_SD_C:
        return MarginError(0.0, stated_sd_c)
    theta = atmosphere.compute_temperature_ratio(takeoffs.tat_c)
    speed, full_speed = (n1_pct / np.sqrt(theta) / 10 for n1_pct in (takeoffs.n1_pct, takeoffs.n1_limit_pct))
    air_terms = np.log(theta), takeoffs.altitude_ft / 1e4, takeoffs.mach
    flown, full = (
        np.column_stack([each, each * each, each * each * each, *air_terms])
        for each in np.stack([speed, full_speed]) - np.median(full_speed)
    )
    egt_k = takeoffs.egt_c + ZERO_CELSIUS_K
    mean, covariance, is_inlier = _fit_curve(takeoffs.day, flown, np.log(egt_k))
    oat_k = (takeoffs.tat_c + ZERO_CELSIUS_K) / atmosphere.compute_ram_rise(takeoffs.mach)
    isa_offset_k = atmosphere.compute_isa_temperature_k(takeoffs.altitude_ft) - ISA_SEA_LEVEL_K
    candidates = []
    for corner_c, redline_c in ratings:
        changes = full - flown
        changes[:, THETA_TERM] = np.log((corner_c + ZERO_CELSIUS_K + isa_offset_k) / oat_k).clip(0)
        projected_k = (egt_k * np.exp(changes @ mean))[is_inlier]
        difference_c = np.mean(redline_c + ZERO_CELSIUS_K - projected_k - takeoffs.margin_c[is_inlier])
        gradient_k = projected_k @ changes[is_inlier] / len(projected_k)
        candidates.append((float(difference_c), float(gradient_k @ covariance @ gradient_k)))
    difference_c, variance = min(candidates, key=lambda candidate: abs(candidate[0]))
    gain = 1 / (1 + variance / (stated_sd_c**2 - FORM_SD_C**2))
    correction_c = gain * difference_c
    sd_c = math.sqrt(FORM_SD_C**2 + gain * variance + max(correction_c, 0.0) ** 2)
    return MarginError(min(correction_c, 0.0), min(sd_c, stated_sd_c))


def _fit_curve(day: Floats, terms: Floats, log_egt_k: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Return the posterior mean and covariance of the coefficients of `terms`, and the mask of inliers."""
    segments = np.unique(day // SEGMENT_DAYS, return_inverse=True)[1]
    columns = np.column_stack([terms, log_egt_k])
    is_inlier, noise_sd = np.ones(len(day), bool), INITIAL_NOISE_SD
    for _ in range(3):
        counts = np.bincount(segments, is_inlier)
        means = np.column_stack([np.bincount(segments, each * is_inlier) for each in columns.T])
        centered = columns - (means / counts.clip(1)[:, None])[segments]
        design, values = centered[is_inlier, :-1] / noise_sd, centered[is_inlier, -1] / noise_sd
        covariance = np.linalg.inv(design.T @ design + np.diag(PRIOR_SD**-2))
        mean = covariance @ (design.T @ values + PRIOR_MEAN / PRIOR_SD**2)
        residuals = np.abs(centered[:, -1] - centered[:, :-1] @ mean)
        noise_sd = max(SD_PER_MEDIAN_DEVIATION * float(np.median(residuals)), MIN_NOISE_SD)
        is_inlier = residuals <= OUTLIER_CUTOFF_SD * noise_sd
    return mean, covariance, is_inlier
