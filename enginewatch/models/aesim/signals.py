"""Filters that training and inference share. Each accepts NumPy or JAX arrays of (..., second, channel)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

ACTIVITY_SMOOTHING_S = 3.0

GaussianFilter = Callable[[Any, float], Any]


def apply_gaussian_filter(values: Any, sd_s: float) -> Any:
    """Return the NumPy array `values`, smoothed over time with `sd_s`, or unchanged if that is 0."""
    return gaussian_filter1d(values, sd_s, axis=-2, mode="nearest") if sd_s else values


def smooth_response(
    mean: Any,
    residual_sd: Any,
    smoothing_s: Sequence[float],
    apply_filter: GaussianFilter = apply_gaussian_filter,
) -> tuple[Any, Any]:
    """Return `mean` and `residual_sd`, smoothed by `apply_filter` with the two values of `smoothing_s`.

    The SD has a geometric mean, which suppresses its spike in a throttle transient. Multiplied by the slow
    noise, that spike would be an overshoot or a surge that no engine has.
    """
    mean_smoothing_s, sd_smoothing_s = smoothing_s
    xp = residual_sd.__array_namespace__()
    return apply_filter(mean, mean_smoothing_s), xp.exp(apply_filter(xp.log(residual_sd), sd_smoothing_s))


def compute_activity(mean: Any, apply_filter: GaussianFilter = apply_gaussian_filter) -> Any:
    """Return the absolute slope of `mean`, smoothed by `apply_filter`."""
    return apply_filter(abs(_compute_slopes(mean)), ACTIVITY_SMOOTHING_S)


def quantize_readings(readings: Any, resolutions: Any, rounding_steps: Any, samples_per_second: int) -> Any:
    """Return `readings` as recorded: the mean of `samples_per_second` samples.

    Each sample is rounded to the converter's `resolutions`, and then to the recording's `rounding_steps`.
    A step of 0 means no rounding.

    >>> readings = np.array([[0.1], [0.4], [0.7], [1.6]])
    >>> quantize_readings(readings, np.array([0.8]), np.array([0.5]), 2).ravel().tolist()
    [0.0, 0.5, 1.0, 1.5]
    """
    slopes, total = _compute_slopes(readings), 0
    for offset_s in ((np.arange(samples_per_second) + 0.5) / samples_per_second - 0.5).tolist():
        total += _round_to_steps(_round_to_steps(readings + offset_s * slopes, resolutions), rounding_steps)
    return total / samples_per_second


def _round_to_steps(values: Any, steps: Any) -> Any:
    return (values / (steps + (steps == 0))).round() * steps + values * (steps == 0)


def _compute_slopes(values: Any) -> Any:
    rows = np.arange(values.shape[-2])
    return (values[..., np.minimum(rows + 1, rows[-1]), :] - values[..., np.maximum(rows - 1, 0), :]) / 2
