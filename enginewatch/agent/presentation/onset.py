"""Estimates when a change began, from the reports before and shortly after its alert."""

from collections.abc import Mapping, Sequence

import numpy as np

from enginewatch.agent.presentation.readings import Floats, Readings
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION

REPORTS_BEFORE_ALERT, REPORTS_AFTER_ALERT = 100, 10
MIN_REFERENCE_COUNT = 3  # the reports that must precede an onset
RISE_REPORT_COUNTS = np.array([1, 3, 6, 12, 24, 48, 96])  # a rise over one report is a step
MIN_SISTER_COVERAGE = 0.8
MIN_NOISE_SD = 1e-3


def estimate_onset_s(
    readings: Readings, sisters: Sequence[Readings], changes: Mapping[str, float | None], alert_s: float
) -> float | None:
    """Return the time of the first changed row of `readings`, or None if too few precede `alert_s`.

    `changes` has the change of each field, or None to take it from the data. The fields are projected on
    that direction, and a step or ramp is fitted by least squares, beside a linear drift and the `sisters`.
    """
    readings = readings.select(np.any([~np.isnan(readings.get(name)) for name in changes], axis=0))
    end = int(np.searchsorted(readings.times_s, alert_s, "right"))
    start = max(end - REPORTS_BEFORE_ALERT, 0)
    if (alert_index := end - start - 1) < MIN_REFERENCE_COUNT:
        return None
    window = readings.select(np.arange(start, min(end + REPORTS_AFTER_ALERT, len(readings))))
    weights = {
        name: _compute_weight(window.get(name), change, alert_index) for name, change in changes.items()
    }
    signal = _compute_weighted_sum(window, weights, window.times_s)

    indexes = np.arange(len(window))
    regressors = [np.ones(len(window)), indexes]
    for sister in sisters:  # removes the noise that all engines share
        if np.isin(window.times_s, sister.times_s).mean() >= MIN_SISTER_COVERAGE:
            regressors.append(_compute_weighted_sum(sister, weights, window.times_s))
    basis, _ = np.linalg.qr(np.transpose(regressors))
    onsets = np.arange(MIN_REFERENCE_COUNT, alert_index + 1)
    shapes = np.clip((indexes - onsets[:, None, None] + 1) / RISE_REPORT_COUNTS[:, None], 0, 1)
    squared_lengths = (shapes**2).sum(axis=-1) - ((shapes @ basis) ** 2).sum(axis=-1)
    fits = shapes @ (signal - basis @ (signal @ basis)) / np.sqrt(np.maximum(squared_lengths, 1e-9))
    return float(window.times_s[onsets[fits.max(axis=1).argmax()]]) if fits.max() > 0 else None


def find_first_excursion_s(readings: Readings, field_name: str, alert_s: float) -> float | None:
    """Return the time of the first recent row whose `field_name` moved over half as far as at `alert_s`."""
    rows = np.flatnonzero((readings.times_s <= alert_s) & ~np.isnan(readings.get(field_name)))
    if not len(window := readings.select(rows[-REPORTS_BEFORE_ALERT:])):
        return None
    changes = window.get(field_name) - np.median(window.get(field_name))
    return next(iter(window.times_s[changes * changes[-1] > changes[-1] ** 2 / 2].tolist()), None)


def _compute_weight(values: Floats, change: float | None, alert_index: int) -> float:
    earlier = values[: alert_index + 1]
    earlier = earlier[~np.isnan(earlier)]
    if len(earlier) <= MIN_REFERENCE_COUNT:
        return 0.0
    if change is None:
        change = earlier[-1] - np.median(earlier[: len(earlier) // 2])
    noise_sd = SD_PER_MEDIAN_DEVIATION * np.median(np.abs(np.diff(earlier))) / np.sqrt(2)
    return float(change / max(noise_sd, abs(change) / 100, MIN_NOISE_SD) ** 2)


def _compute_weighted_sum(readings: Readings, weights: Mapping[str, float], times_s: Floats) -> Floats:
    """Return the weighted sum of the fields at `times_s`, with gaps interpolated and spikes removed."""
    total = np.zeros(len(times_s))
    for name, weight in weights.items():
        if (is_known := ~np.isnan(values := readings.get(name))).any():
            total += weight * np.interp(times_s, readings.times_s[is_known], values[is_known])
    return apply_median_filter(total)


def apply_median_filter(values: Floats) -> Floats:
    """Return the median of each of `values` and its two neighbours, which removes a spike and keeps a step.

    >>> apply_median_filter(np.array([1.0, 9.0, 1.0, 1.0, 5.0, 5.0])).tolist()
    [1.0, 1.0, 1.0, 1.0, 5.0, 5.0]
    """
    padded = np.pad(values, 1, "edge")
    return np.asarray(np.median([padded[:-2], values, padded[2:]], axis=0))
