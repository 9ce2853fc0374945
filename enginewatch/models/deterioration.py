"""Separates a history's spikes, steps and wear, and learns the directions of wear and of a wash."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import maximum_filter1d

from enginewatch.models.compiled import Floats, kernel
from enginewatch.models.physics.gas_path import (
    ACTIONABLE_PCT,
    EGT,
    FUEL_FLOW,
    MIN_EXCURSION_SIZE,
    SPIKE_CUTOFF_SD,
    TYPICAL_SHIFT_PCT,
)
from enginewatch.models.physics.influence import TYPICAL_WASH_PCT, TYPICAL_WEAR_DIRECTION
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION, compute_medians

SAME_FLIGHT_DAYS = 0.05  # closer reports have correlated errors, which would understate the noise
MEDIAN_WINDOW = 7
PRIOR_OUTLIER_RATE, PRIOR_OUTLIER_REPORTS = 0.002, 300
STEP_WINDOW = 8
STEP_CUTOFF_SD = 6.0  # standard deviations of the chi-squared distribution
MIN_WASH_COUNT, PRIOR_WASHES = 3, 1
MIN_WASH_SD = 2.5
MAX_WASH_SIZE = 2.5  # a multiple of the median wash; a larger recovery is a shop visit
PRIOR_WEAR_PCT_PER_DAY, PRIOR_WEAR_SD_PCT_PER_DAY = 0.003, 0.005
PRIOR_DIRECTION_SD = 0.3  # a fraction of `TYPICAL_SHIFT_PCT`
MIN_WEAR_PCT_PER_DAY = 0.001  # slower wear has no measurable direction
MIN_SEGMENT_REPORTS, MIN_SEGMENT_COUNT = 20, 3


@dataclass
class SisterSeries:
    """Reports of sister engine pairs, sorted by pair and then by time."""

    pair: NDArray[np.intp]
    day: Floats
    conditions: Floats  # The shape is (report count, 4).
    # The shape is (report count, 2, channel count). The second engine's values are NaN if there is no sister.
    deviation_pct: Floats


@dataclass
class HistoryAnalysis:
    deviation_pct: Floats  # `SisterSeries.deviation_pct`, with NaN for each spike
    segment_ids: NDArray[np.intp]  # a segment has one pair of engines and no step
    outlier_rate: Floats  # for each channel, the fraction of readings that are spikes of one sign
    wear_pct_per_day: Floats
    wash_pct: Floats  # the median wash; empty if there are too few
    wash_count: int


def analyze_history(series: SisterSeries) -> HistoryAnalysis:
    """Find the spikes and steps in `series`, and estimate its wear between the steps."""
    deviation_pct, outlier_rate = _remove_spikes(series)
    is_start = np.diff(series.pair, prepend=-1) != 0
    wear_pct_per_day = np.zeros(deviation_pct.shape[2])
    for _ in range(2):  # wear biases the steps, and undetected steps bias the wear
        detrended_pct = deviation_pct - (series.day - series.day.min())[:, None, None] * wear_pct_per_day
        jump_pct = _compute_jumps(series.pair, detrended_pct)
        steps, jump_sd_pct = _detect_steps(jump_pct)
        segment_ids = np.cumsum(is_start | np.isin(np.arange(len(is_start)), steps))
        wear_pct_per_day = _estimate_wear_pct_per_day(series.day, deviation_pct, segment_ids)
    washes_pct = _select_washes(jump_pct[steps].reshape(-1, len(outlier_rate)), jump_sd_pct)
    return HistoryAnalysis(
        deviation_pct,
        segment_ids,
        outlier_rate,
        wear_pct_per_day,
        _average_washes(washes_pct),
        len(washes_pct),
    )


@kernel
def _fill_moving_medians(pair: NDArray[np.intp], values: Floats, window: Floats, out: Floats) -> None:
    """Write to `out` the median of the centred `window` of each of `values`, if most of it is known."""
    reach = len(window) // 2
    for row in range(len(values)):
        for column in range(values.shape[1]):
            count = 0
            for other in range(max(row - reach, 0), min(row + reach + 1, len(values))):
                value = values[other, column]
                if pair[other] == pair[row] and not math.isnan(value):
                    for rank in range(count):  # an insertion sort without branches
                        window[rank], value = min(window[rank], value), max(window[rank], value)
                    window[count] = value
                    count += 1
            median = (window[(count - 1) // 2] + window[count // 2]) / 2
            out[row, column] = median if count > reach else math.nan


def _remove_spikes(series: SisterSeries) -> tuple[Floats, Floats]:
    values = series.deviation_pct
    count, columns = values.shape[2], np.ascontiguousarray(values).reshape(len(values), -1)
    medians = np.empty_like(columns)
    _fill_moving_medians(series.pair, columns, np.empty(MEDIAN_WINDOW), medians)
    distances = np.abs(values - medians.reshape(values.shape))
    changes = np.abs(np.diff(values, axis=0)[np.diff(series.day) > SAME_FLIGHT_DAYS].reshape(-1, count))
    sd_pct = SD_PER_MEDIAN_DEVIATION * compute_medians(changes) / np.sqrt(2)
    is_spike = distances > np.maximum(SPIKE_CUTOFF_SD * sd_pct, ACTIONABLE_PCT[:count])
    excursion_counts = (is_spike & (distances > MIN_EXCURSION_SIZE * ACTIONABLE_PCT[:count])).sum(axis=(0, 1))
    outlier_rate = (excursion_counts / 2 + PRIOR_OUTLIER_RATE * PRIOR_OUTLIER_REPORTS) / (
        np.isfinite(distances).sum(axis=(0, 1)) + PRIOR_OUTLIER_REPORTS
    )
    return np.where(is_spike, np.nan, values), outlier_rate


@kernel
def _average_window(values: Floats, first_row: int, column: int) -> float:
    total, count = 0.0, 0
    for row in range(first_row, first_row + STEP_WINDOW):
        if not math.isnan(values[row, column]):
            total, count = total + values[row, column], count + 1
    return total / count if count >= STEP_WINDOW // 2 else math.nan


@kernel
def _fill_jumps(pair: NDArray[np.intp], values: Floats, out: Floats) -> None:
    for row in range(STEP_WINDOW, len(values) - STEP_WINDOW + 1):
        if pair[row - STEP_WINDOW] == pair[row + STEP_WINDOW - 1]:
            for column in range(values.shape[1]):
                before = _average_window(values, row - STEP_WINDOW, column)
                out[row, column] = _average_window(values, row, column) - before


def _compute_jumps(pair: NDArray[np.intp], values: Floats) -> Floats:
    """Return, for each report, the mean of the `STEP_WINDOW` reports from it minus the mean before it."""
    columns = np.ascontiguousarray(values).reshape(len(values), -1)
    jumps = np.full_like(columns, np.nan)
    _fill_jumps(pair, columns, jumps)
    return jumps.reshape(values.shape)


def _detect_steps(jump_pct: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Return the indexes of the significant local maxima of `jump_pct`, and each channel's jump noise."""
    centred = jump_pct.reshape(len(jump_pct), -1)
    centred = centred - compute_medians(centred)
    sd_pct = SD_PER_MEDIAN_DEVIATION * compute_medians(np.abs(centred))
    is_measured = sd_pct > 0
    has_jump = np.isfinite(centred).any(axis=1)
    if not is_measured.any():
        return np.zeros(0, np.intp), sd_pct[: jump_pct.shape[2]]
    scaled = np.nan_to_num(centred[:, is_measured] / sd_pct[is_measured])
    dimension = scaled.shape[1]
    threshold = dimension + STEP_CUTOFF_SD * np.sqrt(2 * dimension)
    is_inlier = has_jump & (np.abs(scaled) < 3.5).all(axis=1)
    for _ in range(2):  # the covariance of both engines' jumps cancels their common noise
        prior_weight = dimension * STEP_WINDOW
        covariance = (scaled[is_inlier].T @ scaled[is_inlier] + prior_weight * np.eye(dimension)) / (
            is_inlier.sum() + prior_weight
        )
        chi_squared = (scaled @ np.linalg.inv(covariance) * scaled).sum(axis=1)
        is_inlier = has_jump & (chi_squared < threshold)
    is_peak = chi_squared == maximum_filter1d(chi_squared, 2 * STEP_WINDOW - 1)
    return np.flatnonzero(is_peak & (chi_squared > threshold)), sd_pct[: jump_pct.shape[2]]


def _estimate_wear_pct_per_day(day: Floats, deviation_pct: Floats, segment_ids: NDArray[np.intp]) -> Floats:
    """Return each channel's slope within the segments, shrunk to the prior by its standard error."""
    count = deviation_pct.shape[2]
    wear: Floats = PRIOR_WEAR_PCT_PER_DAY * TYPICAL_WEAR_DIRECTION[:count]
    engine_segments = 2 * segment_ids[:, None] + np.arange(2)
    for channel in range(count):
        prior_sd = PRIOR_WEAR_SD_PCT_PER_DAY
        if channel != EGT:  # EGT comes first, and scales the prior of the others
            wear[channel] = wear[EGT] * TYPICAL_WEAR_DIRECTION[channel]
            prior_sd = PRIOR_DIRECTION_SD * max(wear[EGT], MIN_WEAR_PCT_PER_DAY) * TYPICAL_SHIFT_PCT[channel]
        rows, engines = np.nonzero(np.isfinite(deviation_pct[:, :, channel]))
        labels = engine_segments[rows, engines]
        sizes = np.bincount(labels)
        if (sizes >= MIN_SEGMENT_REPORTS).sum() < MIN_SEGMENT_COUNT:
            continue
        centred_days = day[rows] - np.bincount(labels, day[rows])[labels] / sizes[labels]
        products = np.bincount(labels, centred_days * deviation_pct[rows, engines, channel])
        squares = np.bincount(labels, centred_days**2)
        if squares.sum() > 0:
            slope = products.sum() / squares.sum()
            variance = 2 * ((products - slope * squares) ** 2).sum() / squares.sum() ** 2
            wear[channel] += (slope - wear[channel]) / (1 + variance / prior_sd**2)
    return wear


def _select_washes(jump_pct: Floats, sd_pct: Floats) -> Floats:
    """Return the rows of `jump_pct` that lower EGT and fuel flow, and resemble each other and a wash."""
    count = jump_pct.shape[1]
    candidates = jump_pct[(jump_pct[:, EGT] < -MIN_WASH_SD * sd_pct[EGT]) & (jump_pct[:, FUEL_FLOW] < 0)]
    expected_pct, washes = TYPICAL_WASH_PCT[:count], candidates
    scaled = np.nan_to_num(candidates) / TYPICAL_SHIFT_PCT[:count]
    for min_cosine in (0.55, 0.7):
        direction = np.isfinite(candidates) * expected_pct / TYPICAL_SHIFT_PCT[:count]
        lengths = np.linalg.norm(scaled, axis=1) * np.linalg.norm(direction, axis=1)
        washes = candidates[(scaled * direction).sum(axis=1) > min_cosine * lengths]
        if len(washes) < MIN_WASH_COUNT:
            break
        washes = washes[washes[:, EGT] > MAX_WASH_SIZE * np.median(washes[:, EGT])]
        expected_pct = np.nan_to_num(compute_medians(washes))
    return np.asarray(washes)


def _average_washes(washes_pct: Floats) -> Floats:
    if len(washes_pct) < MIN_WASH_COUNT:
        return np.zeros(0)
    prior_pct = (
        TYPICAL_WASH_PCT[: washes_pct.shape[1]] * np.median(washes_pct[:, EGT]) / TYPICAL_WASH_PCT[EGT]
    )
    counts = np.isfinite(washes_pct).sum(axis=0)
    median_pct = np.nan_to_num(compute_medians(washes_pct))
    return np.asarray((counts * median_pct + PRIOR_WASHES * prior_pct) / (counts + PRIOR_WASHES))
