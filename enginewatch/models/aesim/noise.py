"""The slow part of the normalised residuals: Gaussian processes, partly shared by sister engines.

A generator sees one window of one engine, so it cannot learn errors that last a flight or that sisters share.
"""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.signal import fftconvolve

from enginewatch.models.aesim.layers import Rng
from enginewatch.models.aesim.metadata import SlowNoise
from enginewatch.models.aesim.signals import apply_gaussian_filter
from enginewatch.models.physics.atmosphere import Floats

BAND_COVERAGE_PCT = 90
BAND_HALF_WIDTH_SD = NormalDist().inv_cdf(0.5 + BAND_COVERAGE_PCT / 200)
SPLIT_TIME_SCALE_S = 30.0  # The generators produce what a Gaussian filter with this SD removes.
SLOW_TIME_SCALES_S = (SPLIT_TIME_SCALE_S, 120.0, 480.0, None)
KNOTS_PER_TIME_SCALE = 2
MAX_CALIBRATION_RESIDUAL = 4.0
CALIBRATION_STRIDE_S = 10
FAST_VARIANCE_SMOOTHING_S = 30.0
DRIFT_MARGIN = 1.05  # Engines drift, so later flights have larger errors than the calibration flights.
STEADY_SD_PERCENTILE, STEADY_OWN_FRACTION = 25, 0.5
RUNNING_SMOOTHING_S = 3.0


class CalibrationFlight(NamedTuple):
    """Normalised residuals of one flight, with shape (engine, second, channel)."""

    recorded: Floats
    generated_fast: Floats  # one draw of the generators


def sample_slow_noise(
    processes: Sequence[SlowNoise], rng: Rng, shared_rng: Rng, draw_count: int, duration_s: int
) -> Floats:
    """Return `draw_count` draws of the sum of `processes` over `duration_s`.

    Engines whose `shared_rng` have equal states get the same shared part. `rng` gives the rest.
    """
    total = np.zeros((draw_count, duration_s, len(processes[0].own_matrix)))
    for process in processes:
        matrices, time_scale_s = (process.own_matrix, process.shared_matrix), process.time_scale_s
        spacing_s = time_scale_s / KNOTS_PER_TIME_SCALE if time_scale_s else None
        margin = 4 * KNOTS_PER_TIME_SCALE
        knot_count = int(duration_s / spacing_s) + 2 * margin + 2 if spacing_s else 1
        knots = sum(
            source.standard_normal((draw_count, knot_count, total.shape[-1])) @ np.array(matrix)
            for source, matrix in zip((rng, shared_rng), matrices, strict=True)
        )
        if spacing_s is None:
            total += knots
            continue
        # The filter divides the variance of white noise by 2√π times its SD.
        knots = (
            apply_gaussian_filter(knots, KNOTS_PER_TIME_SCALE) * (4 * np.pi * KNOTS_PER_TIME_SCALE**2) ** 0.25
        )
        spline = make_interp_spline((np.arange(knot_count) - margin) * spacing_s, knots, k=2, axis=1)
        total += spline(np.arange(duration_s))
    return total


def share_large_errors(errors: Floats, common_residuals: Floats, sds: Floats, running: Floats) -> Floats:
    """Replace most of the sister engines' `errors` with `common_residuals`, keeping their `sds`.

    The arrays have shape (engine, second, channel). A large SD means that an unrecorded state, such as a
    bleed valve's, is uncertain. The engines that are `running` share that state, so their differences stay
    as small as in steady flight.
    """
    weights = apply_gaussian_filter(running, RUNNING_SMOOTHING_S) + 1e-6
    mean_sd = (weights * sds).sum(axis=0) / weights.sum(axis=0)
    steady_sd = np.percentile(
        mean_sd, STEADY_SD_PERCENTILE, axis=0, weights=weights.max(axis=0)[:, 0], method="inverted_cdf"
    )
    own_fractions = STEADY_OWN_FRACTION * np.minimum(steady_sd / sds, 1)
    common_sds = sds + weights * (mean_sd - sds)
    return np.asarray(own_fractions * errors + np.sqrt(1 - own_fractions**2) * common_sds * common_residuals)


def fit_slow_noise(flights: Iterable[CalibrationFlight]) -> tuple[list[SlowNoise], float]:
    """Fit the processes to the recorded residuals of `flights`.

    Also return the correlation of the fast part between sisters. The processes are scaled so that, with the
    generated fast part, their central interval covers BAND_COVERAGE_PCT of the residuals.
    """
    moments, counts, required_variances = np.zeros(()), np.zeros(()), []
    for recorded, generated_fast in flights:
        residuals = recorded.clip(-MAX_CALIBRATION_RESIDUAL, MAX_CALIBRATION_RESIDUAL)
        levels = [_smooth_residuals(residuals, time_scale_s) for time_scale_s in SLOW_TIME_SCALES_S]
        series = np.stack([residuals - levels[0], *levels])[:, :, ::CALIBRATION_STRIDE_S]
        moments = moments + _sum_products(np.nan_to_num(series))
        counts = counts + _sum_products(np.isfinite(series).astype(float))
        # The variance of the slow part at which the band would just reach each recorded residual.
        variances = (residuals / BAND_HALF_WIDTH_SD) ** 2 - apply_gaussian_filter(
            generated_fast**2, FAST_VARIANCE_SMOOTHING_S
        )
        required_variances.append(np.concatenate(variances[:, ::CALIBRATION_STRIDE_S]))
    total, shared = moments / np.maximum(counts, 1)
    sister_correlation = float(np.clip(np.trace(shared[0]) / max(np.trace(total[0]), 1e-9), 0, 1))
    # Each process has the covariance that the next smoother level lacks.
    total, shared = (-np.diff(levels[1:], axis=0, append=0) for levels in (total, shared))
    matrices = _factor_covariances(np.stack([shared, total - shared], axis=1))

    band_variances = np.array([_compute_band_quantile(row) for row in np.concatenate(required_variances).T])
    fitted_variances = np.maximum((matrices**2).sum(axis=(0, 1, 2)), 1e-9)
    # A generator that is too noisy can fill the band, but cannot replace the slow part.
    matrices *= DRIFT_MARGIN * np.sqrt(np.maximum(band_variances / fitted_variances, 0.5))
    processes = [
        SlowNoise(time_scale_s, *pair)
        for time_scale_s, pair in zip(SLOW_TIME_SCALES_S, matrices.tolist(), strict=True)
    ]
    return processes, sister_correlation


def _smooth_residuals(residuals: Floats, time_scale_s: float | None) -> Floats:
    """Return the Gaussian-weighted mean of the finite `residuals`; the flight's if `time_scale_s` is None."""
    is_finite = np.isfinite(residuals)
    arrays = np.stack([np.nan_to_num(residuals), is_finite])
    if time_scale_s is None:
        sums, weights = arrays.sum(axis=2, keepdims=True)
    else:
        kernel = np.exp(-0.5 * np.linspace(-3, 3, 6 * round(time_scale_s) + 1) ** 2)
        sums, weights = fftconvolve(arrays, kernel[None, None, :, None], "same", axes=2)
    return np.where(is_finite, sums / np.maximum(weights, 1), np.nan)


def _sum_products(series: Floats) -> Floats:
    """Return the summed channel products of `series`: within each engine, and between different engines."""
    own_products = np.einsum("lesa,lesb->lab", series, series, optimize=True)
    sums = series.sum(axis=1)
    return np.stack([own_products, sums.mT @ sums - own_products])


def _factor_covariances(covariances: Floats) -> Floats:
    """Return matrices M such that MᵀM is the nearest positive semidefinite matrix to `covariances`."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    return np.asarray(np.sqrt(eigenvalues.clip(0))[..., None] * eigenvectors.mT)


def _compute_band_quantile(values: Floats) -> float:
    values = values[np.isfinite(values)]
    return float(np.percentile(values, BAND_COVERAGE_PCT)) if len(values) else 0.0
