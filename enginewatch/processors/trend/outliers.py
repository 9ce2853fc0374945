"""Classifies each report as an outlier or not, and detects runs of outliers that indicate a real change."""

import math

from enginewatch.models.compiled import Record, kernel
from enginewatch.models.physics.gas_path import SPIKE_SD_PCT

SPIKE_PROBABILITY = 0.005  # the prior probability per reading
UNSTEADY_PROBABILITY = 0.004  # the prior probability that all readings of a report have inflated noise
UNSTEADY_VARIANCE_FACTOR = 9.0
WHOLE_REPORT = -1


@kernel
def log_add_exp(a: float, b: float) -> float:
    """Return log(exp(`a`) + exp(`b`)), without overflow."""
    difference = abs(a - b)
    return max(a, b) + (math.log1p(math.exp(-difference)) if difference < 20 else 0.0)


@kernel
def compute_outlier_odds(track: Record, measurement: Record, innovation: Record) -> tuple[float, int]:
    """Return the log odds that `innovation` is an outlier, and the spike's index or `WHOLE_REPORT`."""
    present_count, max_exponent, spike_base_odds, spike_index = 0, 0.0, 0.0, WHOLE_REPORT
    for i in range(track.channel_count * track.engine_count):
        if measurement.is_present[i]:
            present_count += 1
            variance = SPIKE_SD_PCT[i % track.channel_count] ** 2
            variance_ratio = 1 + variance * innovation.precision[i, i]
            exponent = 0.5 * variance * innovation.weighted[i] ** 2 / variance_ratio
            if exponent > max_exponent:
                max_exponent, spike_base_odds, spike_index = (
                    exponent,
                    SPIKE_PROBABILITY / math.sqrt(variance_ratio),
                    i,
                )
    # Only the largest spike is scored. Two simultaneous spikes are classified as an unsteady report.
    spike_log_odds = max_exponent + math.log(max(spike_base_odds, 1e-300))
    unsteady_log_odds = (
        math.log(UNSTEADY_PROBABILITY)
        - 0.5 * present_count * math.log(UNSTEADY_VARIANCE_FACTOR)
        + 0.5 * innovation.mahalanobis_squared * (1 - 1 / UNSTEADY_VARIANCE_FACTOR)
    )
    if unsteady_log_odds > spike_log_odds:
        spike_index = WHOLE_REPORT
    return log_add_exp(spike_log_odds, unsteady_log_odds), spike_index


@kernel
def update_outlier_run(state: Record, count: int, innovation: Record, is_outlier: bool) -> bool:
    """Add `innovation` to the run in `state`. Return whether the outliers persist in one direction."""
    inner_product = last_squared = 0.0
    if state.run_length:
        for i in range(count):
            inner_product += state.last_innovation[i] * innovation.weighted[i]
            for j in range(count):
                last_squared += (
                    state.last_innovation[i] * innovation.precision[i, j] * state.last_innovation[j]
                )
    if not is_outlier:
        # If `last_squared` <= 4, this report lacks the outlying channel, so the run continues.
        if last_squared > 4.0:
            state.run_length = 0
        return False
    squared = innovation.mahalanobis_squared
    cosine = inner_product / math.sqrt(max(last_squared * squared, 1e-12))
    state.run_length = state.run_length + 1 if cosine > 0.5 else 1
    for i in range(count):
        state.last_innovation[i] = innovation.values[i]
    is_close_repeat = cosine > 0.9 and 0.6 < last_squared / squared < 1 / 0.6 and squared > 60
    return bool(state.run_length >= 3 or is_close_repeat)
