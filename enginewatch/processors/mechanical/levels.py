"""Learns the normal level and scatter of a series, and tests its residuals against them."""

import math

from enginewatch.models.compiled import Record, kernel
from enginewatch.processors.mechanical.records import CONDITION_COUNT, CORE_SPEED

MIN_TESTED_COUNT = 3
LEARNING_COUNT = 30  # a level is fixed after this many readings, so that it cannot absorb a slow fault
PRIOR_COUNT, MIN_VARIANCE_ALPHA, MAX_COUNT = 3, 0.01, 1000
TREND_ALPHA = 1 / 3
HUBER_SD = 2.5
EXCURSION_FACTOR = 1.5  # the smallest excursion of one reading, as a multiple of the smallest shift
BENIGN_FACTOR = 2.5  # a rise in oil pressure or a fall in oil temperature must be this many times as large
SUSPECT_RATIO = 0.5  # learning is suspended while the trend is over this fraction of its threshold
IMPROVEMENT_ALPHA = 0.05
MIN_MISSING_COUNT, GAP_FACTOR = 8, 4
MIN_ZERO_DISTANCE = 3.5  # in SDs, and in steps of the reading's resolution


@kernel
def has_stopped(reading_count: int, missing_count: int, max_missing_count: int) -> bool:
    """Return whether a reading has stopped, if the last `missing_count` reports lack it.

    The threshold grows with `max_missing_count`, the longest gap between its `reading_count` readings, so
    that an aircraft whose later ACARS blocks are often lost raises no alert.
    """
    return (
        reading_count >= MIN_MISSING_COUNT
        and missing_count >= MIN_MISSING_COUNT + GAP_FACTOR * max_missing_count
    )


@kernel
def is_zero_implausible(series: Record) -> bool:
    """Return whether the level of the vibration `series` is so high that a zero indicates a failed sensor."""
    scatter = max(math.sqrt(series.own.variance), series.resolution + 0.0)
    return bool(series.own.count >= MIN_MISSING_COUNT and series.own.level > MIN_ZERO_DISTANCE * scatter)


@kernel
def compute_thresholds(tracker: Record, settings: Record, min_shift: float) -> tuple[float, float]:
    """Return the thresholds of `tracker` for its trend and for one residual, given `min_shift`."""
    sd = math.sqrt(tracker.variance * (1 + PRIOR_COUNT / tracker.count))
    return (
        max(min_shift, settings.trend_sd * sd),
        max(EXCURSION_FACTOR * min_shift, settings.excursion_sd * sd),
    )


@kernel
def compute_magnitude(residual: float, direction: float, is_two_sided: bool) -> float:
    """Return the size of `residual` as evidence of a fault whose likelier sign is `direction`."""
    adverse = direction * residual
    return adverse if adverse > 0 else -adverse / BENIGN_FACTOR if is_two_sided else 0.0


@kernel
def update_trend(tracker: Record, residual: float, direction: float, excursion_threshold: float) -> None:
    """Add `residual` to the trend of `tracker`, clipped so that one spike cannot raise an alert."""
    clipped = min(max(direction * residual, -BENIGN_FACTOR * excursion_threshold), excursion_threshold)
    tracker.trend += TREND_ALPHA * (direction * clipped - tracker.trend)


@kernel
def start_tracker(tracker: Record, value: float, prior_sd: float) -> None:
    """Restart `tracker` with `value` as its only reading."""
    tracker.level, tracker.variance, tracker.trend, tracker.count = value, prior_sd**2, 0.0, 1


@kernel
def get_level_alpha(tracker: Record) -> float:
    """Return the gain with which `tracker` learns its level from the next reading."""
    return 1 / (tracker.count + 1) if tracker.count < LEARNING_COUNT else 0.0


@kernel
def learn_residual(tracker: Record, residual: float, level_alpha: float) -> float:
    """Update the level and the variance of `tracker` with `residual`. Return the clipped residual."""
    limit = HUBER_SD * math.sqrt(tracker.variance)
    # A variance that has decayed on constant readings must be able to grow again.
    clipped = min(max(residual, -limit), limit) if limit > 0 else residual
    alpha = max(1 / (tracker.count + PRIOR_COUNT), MIN_VARIANCE_ALPHA)
    tracker.level += level_alpha * clipped
    tracker.variance += alpha * (clipped**2 - tracker.variance)
    tracker.count = min(tracker.count + 1, MAX_COUNT)
    return clipped


@kernel
def predict_value(series: Record, unit: Record) -> float:
    """Return the normal value of `series` at the conditions of `unit`, or NaN if it has no level."""
    value = series.own.level + 0.0 if series.own.count else math.nan
    for c in range(CONDITION_COUNT):
        offset = unit.conditions[c] - series.mean_conditions[c]
        value += 0.0 if math.isnan(offset) else series.slopes[c] * offset
    return float(value)


@kernel
def learn_slopes(series: Record, unit: Record, settings: Record, scale: float, residual: float) -> None:
    """Update the slopes of `series` by recursive least squares. `scale` multiplies their prior SDs."""
    alpha = get_level_alpha(series.own)
    for c in range(CONDITION_COUNT):
        prior_sd = scale * (settings.speed_slope_sd if c == CORE_SPEED else settings.tat_slope_sd)
        if math.isnan(series.mean_conditions[c]):
            series.mean_conditions[c] = unit.conditions[c]
        offset = unit.conditions[c] - series.mean_conditions[c]
        if math.isnan(offset) or not prior_sd * series.own.variance > 0:
            continue
        series.slope_information[c] += offset**2 / series.own.variance
        step = offset * residual / series.own.variance / (series.slope_information[c] + prior_sd**-2)
        series.slopes[c] += step
        residual -= step * offset
        series.mean_conditions[c] += alpha * offset
        series.own.level += alpha * offset * series.slopes[c]
