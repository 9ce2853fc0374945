"""Scales the model's noise to an aircraft's own: upward, and without a bundle also downward.

The estimate uses differences between successive reports, so a constant shift does not affect it. Noise is
scaled only if the difference is statistically significant. `state` is the `noise` record of a track.
"""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.processors.checks.diagnosis import get_triangle_index
from enginewatch.processors.trend.records import AIRCRAFT, COMMON, OWN

MAX_REPORT_COUNT = 70
MAX_SQUARED_DIFFERENCE = 6.0  # a multiple of the expected squared difference; limits a spike's effect
INITIAL_THRESHOLD_MULTIPLIER, MULTIPLIER_DECAY_REPORTS = 100.0, 5.0


@kernel
def compute_noise_factors(track: Record, model: Record, factors: Floats) -> None:
    """Write the `factors` by which `track` multiplies each channel's standard deviations of `model`."""
    state, learning = track.noise, model.learning
    for part in (COMMON, OWN):
        standard_error = math.sqrt(2 / (state.report_count[part] + learning.noise_prior_report_count))
        for channel in range(track.channel_count):
            excess = state.excess_variance[part, channel]
            reduced = min((1 + excess) * (1 + learning.noise_margin_sd * standard_error), 1.0)
            inflation = max(min(excess, 2.5 * (excess - standard_error)), 0.0)
            factors[part, channel] = math.sqrt(max(reduced, learning.min_noise_ratio[channel]) + inflation)


@kernel
def compute_threshold_multiplier(state: Record) -> float:
    """Return the factor on the alert threshold while `state` has too few reports to confirm the noise."""
    return 1 + INITIAL_THRESHOLD_MULTIPLIER * math.exp(-state.report_count[OWN] / MULTIPLIER_DECAY_REPORTS)


@kernel
def update_noise_estimate(track: Record, model: Record, measurement: Record) -> None:
    """Add to `track` the normalized residual of each group in its newest evidence slot."""
    state = track.noise
    for part in (COMMON, OWN):
        if part == COMMON and measurement.is_sister_relative:
            continue
        state.report_count[part] = min(state.report_count[part] + 1, MAX_REPORT_COUNT)
        alpha = 1 / (state.report_count[part] + model.learning.noise_prior_report_count)
        first, end = (AIRCRAFT, 1) if part == COMMON else (1, track.engine_count + 1)
        for channel in range(track.channel_count):
            total, count = 0.0, 0
            for group in range(first, end):
                information = track.evidence.information[0, group, get_triangle_index(channel, channel)]
                if information > 0:
                    residual = track.evidence.score[0, group, channel] / math.sqrt(information)
                    total += min(
                        (residual - state.last_residual[group, channel]) ** 2 / 2, MAX_SQUARED_DIFFERENCE
                    )
                    count += 1
                    state.last_residual[group, channel] = residual
            if count:
                ratio = total / count * measurement.noise_factors[part, channel] ** 2
                excess = min(ratio, model.learning.max_noise_ratio) - 1
                state.excess_variance[part, channel] = update_ewma(
                    state.excess_variance[part, channel] + 0.0, excess, alpha
                )
