"""The paper's preprocessing: UKF denoising, EWMA imputation and correlation analysis.

Rows are sorted by engine and then by time, and `engine_ids` identifies each row's engine.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import median_abs_deviation

from enginewatch.models.compiled import Floats, kernel
from enginewatch.models.filters import ukf
from enginewatch.models.filters.ewma import update_ewma

FILL_WEIGHT = 0.4
LONG_LAG = 5
SPIKE_SD = 3.0
MIN_NOISE_VARIANCE = 1e-10  # a variance of log readings
# A minimum ratio of process to noise variance ensures a positive Kalman gain.
MIN_PROCESS_VARIANCE_RATIO = 0.01


@kernel
def fill_missing(values: Floats, engine_ids: NDArray[np.intp], weight: float) -> Floats:
    """Return `values` with each NaN replaced by the EWMA, at `weight`, of the engine's earlier values."""
    filled = values.copy()
    for column in range(values.shape[1]):
        level = np.nan
        for row in range(len(values)):
            if row and engine_ids[row] != engine_ids[row - 1]:
                level = np.nan
            level = update_ewma(level, values[row, column], weight)
            if np.isnan(values[row, column]):
                filled[row, column] = level
    return filled


def denoise_readings(readings: Floats, reference: Floats, engine_ids: NDArray[np.intp]) -> Floats:
    """Return the positive `readings` of one channel, denoised wherever they and `reference` are finite.

    Flight conditions change readings much more than noise does, so direct smoothing would remove the signal.
    The UKF's state is therefore the engine's offset x from `reference`, a model of the conditions:

        x(k + 1) = x(k) + process noise,    reading(k) = reference(k) exp(x(k)) + measurement noise
    """
    is_finite = np.isfinite(readings) & np.isfinite(reference)
    offsets = np.log(readings[is_finite] / reference[is_finite])
    short_lag_variance, long_lag_variance = (
        _estimate_difference_variance(offsets, engine_ids[is_finite], lag) for lag in (1, LONG_LAG)
    )
    # There are too few reports to separate measurement noise from process noise.
    if np.isnan(long_lag_variance):
        return readings.copy()
    # A change over k reports has variance 2 × noise_variance + k × process_variance.
    process_variance = max((long_lag_variance - short_lag_variance) / (LONG_LAG - 1), 0.0)
    noise_variance = max((short_lag_variance - process_variance) / 2, MIN_NOISE_VARIANCE)
    denoised = readings.copy()
    denoised[is_finite] = filter_readings(
        readings[is_finite],
        reference[is_finite],
        engine_ids[is_finite],
        noise_variance,
        max(process_variance, MIN_PROCESS_VARIANCE_RATIO * noise_variance),
    )
    return denoised


def _estimate_difference_variance(offsets: Floats, engine_ids: NDArray[np.intp], lag: int) -> float:
    changes = (offsets[lag:] - offsets[:-lag])[engine_ids[lag:] == engine_ids[:-lag]]
    return float(median_abs_deviation(changes, scale="normal")) ** 2 if len(changes) >= 10 else np.nan


@kernel
def filter_readings(
    readings: Floats,
    reference: Floats,
    engine_ids: NDArray[np.intp],
    noise_variance: float,
    process_variance: float,
) -> Floats:
    """Filter `readings` about `reference`. `noise_variance` and `process_variance` are of log readings."""
    mean, predicted, innovation, gain = np.zeros(1), np.zeros(1), np.zeros(1), np.zeros(1)
    variance, sigma_offsets, cross_covariance = np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 1))
    innovation_covariance, precision, sigma_measurements = (
        np.zeros((1, 1)),
        np.zeros((1, 1)),
        np.zeros((3, 1)),
    )
    is_present = np.ones(1, np.bool_)
    filtered = np.empty(len(readings))
    for row in range(len(readings)):
        if row == 0 or engine_ids[row] != engine_ids[row - 1]:
            mean[0], variance[0, 0] = np.log(readings[row] / reference[row]), noise_variance
        else:
            variance[0, 0] += process_variance
            ukf.compute_sigma_offsets(variance, 1, sigma_offsets)
            for point, sign in enumerate((0.0, 1.0, -1.0)):
                sigma_measurements[point, 0] = reference[row] * np.exp(mean[0] + sign * sigma_offsets[0, 0])
            ukf.compute_unscented_moments(
                sigma_offsets, sigma_measurements, 1, 1, predicted, innovation_covariance, cross_covariance
            )
            innovation_covariance[0, 0] += noise_variance * reference[row] ** 2
            ukf.invert_covariance(innovation_covariance, is_present, 1, precision)
            # Clip the innovation instead of rejecting it, so that spikes are limited and steps are tracked.
            max_innovation = SPIKE_SD * np.sqrt(innovation_covariance[0, 0])
            innovation[0] = min(max(readings[row] - predicted[0], -max_innovation), max_innovation)
            ukf.update_state(mean, variance, cross_covariance, precision, innovation, 1, 1, gain)
        filtered[row] = reference[row] * np.exp(mean[0])
    return filtered


def compute_correlations(columns: Floats) -> Floats:
    """Return the Pearson correlation matrix of `columns` over complete rows; NaN if absent or constant."""
    present_columns = np.flatnonzero(np.isfinite(columns).any(axis=0))
    complete = columns[np.isfinite(columns[:, present_columns]).all(axis=1)]
    varying_columns = [column for column in present_columns if len(np.unique(complete[:, column])) > 1]
    matrix = np.full((columns.shape[1], columns.shape[1]), np.nan)
    if varying_columns:
        matrix[np.ix_(varying_columns, varying_columns)] = np.corrcoef(
            complete[:, varying_columns], rowvar=False
        )
    return matrix
