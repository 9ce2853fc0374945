"""Tests one new reading of a series, learns from it, and updates the status of its alert.

`series` is the aircraft's state in one phase, indexed by engine and then by channel.
"""

import math

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.processors.mechanical import levels, sisters
from enginewatch.processors.mechanical.levels import MIN_TESTED_COUNT, SUSPECT_RATIO
from enginewatch.processors.mechanical.records import (
    CONDITION_COUNT,
    CORE_SPEED,
    FAN_VIBRATION,
    PRESSURE,
    Status,
    convert_to_reading,
)

CONFIRMATION_COUNT = 3
WINDOW_COUNT = 20  # the readings in which `CONFIRMATION_COUNT` excursions are an intermittent fault
WINDOW_MASK = (1 << WINDOW_COUNT) - 1
# Two separate excursions suffice if both are over this multiple of the threshold, and within 14 readings.
LARGE_EXCURSION_RATIO, LARGE_WINDOW_MASK = 1.4, (1 << 14) - 1
SHARED_ERROR_SD = 1.5
MAX_SHARED_FACTOR = 3.0  # the largest multiple of a configured shift, for a change that sisters may share
NEW_INSTALLATION_COUNT = 6
NORMAL_RATIO = 0.6  # a residual under this fraction of the trend threshold is normal
SISTER_LEVEL_FRACTION = 0.5  # a quiet engine's vibration is scaled by this fraction of its sisters' level
RESOLUTION_COUNT, VIBRATION_RESOLUTION_COUNT = 1.5, 3.0  # the smallest shift, in steps of the reading
MIN_LEVEL_STEP_COUNT = 2.0  # a lower level, in steps of the reading, is almost zero
DISPLAY_ALPHA = 0.25
ESCALATION_FACTOR = 2.0
NO_EVENT = -1

# The expected value, then three ratios: the residual to the excursion threshold, the trend to the trend
# threshold, and the residual to the trend threshold.
type Evidence = tuple[float, float, float, float]


@kernel
def _get_min_shift(
    state: Record, settings: Record, k: int, value: float, default: float, factor: float
) -> float:
    """Return the smallest shift worth an alert: `default`, or `factor` times the one that is configured."""
    min_shift = default
    if not math.isnan(settings.configured_shift):
        unit_size = 100 / convert_to_reading(k, value) if k == PRESSURE else 1.0
        min_shift = factor * settings.configured_shift * unit_size
    step_count = RESOLUTION_COUNT if k < FAN_VIBRATION else VIBRATION_RESOLUTION_COUNT
    return max(min_shift, step_count * state.resolution)


@kernel
def _test_residual(
    tracker: Record, settings: Record, k: int, value: float, residual: float, min_shift: float
) -> Evidence:
    trend_threshold, excursion_threshold = levels.compute_thresholds(tracker, settings, min_shift)
    levels.update_trend(tracker, residual, settings.direction, excursion_threshold)
    magnitude = levels.compute_magnitude(residual, settings.direction, k < FAN_VIBRATION)
    trend = levels.compute_magnitude(tracker.trend + 0.0, settings.direction, k < FAN_VIBRATION)
    return (
        value - residual,
        magnitude / excursion_threshold,
        trend / trend_threshold,
        magnitude / trend_threshold,
    )


@kernel
def _test_own_level(series: Records, units: Records, engine: int, k: int, settings: Record) -> Evidence:
    state, unit = series[engine, k], units[engine]
    sister_count, sister_level, sister_residual = sisters.summarize_sisters(series, units, engine, k)
    # A change in one engine's oil is left to the test against its sisters, which is more precise.
    is_shared = sister_count > 0 and (k < FAN_VIBRATION or sister_residual > unit.own_residual / 2)
    default = settings.min_shared_shift if is_shared else settings.min_lone_shift
    scale = 1.0 if k < FAN_VIBRATION else max(state.own.level, SISTER_LEVEL_FRACTION * sister_level)
    expected, factor = (
        unit.value - unit.own_residual,
        min(default / settings.min_lone_shift, MAX_SHARED_FACTOR),
    )
    # Vibration that has only been zero has no scale.
    default = (
        scale * default if scale > 0 else sisters.UNSCALED_VIBRATION_DIFFERENCE / levels.EXCURSION_FACTOR
    )
    # A pickup that reads almost zero has no scale of its own, so the sisters' level is normal for it.
    if k >= FAN_VIBRATION and state.own.level < min(
        MIN_LEVEL_STEP_COUNT * state.resolution, sister_level / 2
    ):
        default = (1 + settings.min_lone_shift) * sister_level
    min_shift = _get_min_shift(state, settings, k, expected, default, factor)
    return _test_residual(state.own, settings, k, unit.value + 0.0, unit.own_residual + 0.0, min_shift)


@kernel
def _test_against_sisters(series: Records, units: Records, engine: int, k: int, settings: Record) -> Evidence:
    """Test the oil reading of `engine`. The expected value is NaN if the sisters give no evidence."""
    state, unit = series[engine, k], units[engine]
    residual = unit.value - state.relative.level - unit.sister_reference
    if state.relative.count < MIN_TESTED_COUNT or math.isnan(residual):
        return math.nan, 0.0, 0.0, 0.0
    # An error that the sisters share is within the engine's own scatter. Any more is a change in a sister.
    shared = SHARED_ERROR_SD * math.sqrt(state.own.variance)
    residual = min(max(residual, min(unit.own_residual - shared, 0.0)), max(unit.own_residual + shared, 0.0))
    min_shift = _get_min_shift(
        state, settings, k, unit.value - residual, settings.min_relative_shift + 0.0, 1.0
    )
    return _test_residual(state.relative, settings, k, unit.value + 0.0, residual, min_shift)


@kernel
def _learn_own_level(state: Record, unit: Record, k: int, settings: Record) -> None:
    own = state.own
    scale = 1.0 if k < FAN_VIBRATION else max(own.level, unit.value) if own.count else unit.value
    prior_sd = scale * settings.own_prior_sd
    # A garbled first reading must not become the level.
    if not own.count or (
        own.count == 1 and k < FAN_VIBRATION and abs(unit.own_residual) > settings.installation_tolerance
    ):
        levels.start_tracker(own, unit.value + 0.0, prior_sd)
        state.slopes[CORE_SPEED] = settings.speed_slope
        state.smoothed_deviation, state.relative.count = 0.0, 0
        for c in range(CONDITION_COUNT):
            state.mean_conditions[c] = unit.conditions[c]
    else:
        if own.count < MIN_TESTED_COUNT or own.variance == 0:
            own.variance = max(own.variance, prior_sd**2)
        alpha = levels.get_level_alpha(own)
        # A lasting fall in vibration, as after a trim balance, becomes the level from which a rise counts.
        if k >= FAN_VIBRATION and (own.trend < -SUSPECT_RATIO * own.level or own.level <= 0):
            alpha = max(alpha, levels.IMPROVEMENT_ALPHA)
        clipped = levels.learn_residual(own, unit.own_residual + 0.0, alpha)
        levels.learn_slopes(state, unit, settings, scale, clipped)
        step = abs(unit.value - state.last_normal_value)
        if step > 1e-4 * abs(unit.value) and (step < state.resolution or state.resolution == 0):
            state.resolution = step
    state.last_normal_value = unit.value


@kernel
def _learn_relative_level(state: Record, unit: Record, settings: Record) -> None:
    relative = state.relative
    if not relative.count:
        reference = unit.sister_reference if unit.sister_count else 0.0
        levels.start_tracker(relative, unit.value - reference, settings.relative_prior_sd + 0.0)
    elif unit.sister_count:
        alpha = levels.get_level_alpha(relative)
        if alpha:
            alpha *= alpha / (alpha + unit.sister_alpha)  # twins share the correction of their common error
        elif settings.direction * relative.trend < -settings.min_relative_shift:
            alpha = levels.IMPROVEMENT_ALPHA
        levels.learn_residual(relative, unit.value - relative.level - unit.sister_reference, alpha)


@kernel
def count_excursions(state: Record) -> int:
    """Return the number of excursions in the last `WINDOW_COUNT` readings of `state`."""
    count = 0
    for age in range(WINDOW_COUNT):
        count += state.excursions >> age & 1
    return count


@kernel
def _test_value(
    series: Records, units: Records, engine: int, k: int, settings: Record
) -> tuple[Evidence, int]:
    """Return the strongest evidence of all tests, and the `Status` that it gives if it persists."""
    state, unit = series[engine, k], units[engine]
    expected, excursion_ratio, trend_ratio, shift_ratio = unit.value + 0.0, 0.0, 0.0, 0.0
    if state.own.count >= MIN_TESTED_COUNT:
        expected, excursion_ratio, trend_ratio, shift_ratio = _test_own_level(
            series, units, engine, k, settings
        )
    if k < FAN_VIBRATION:
        relative = _test_against_sisters(series, units, engine, k, settings)
        expected = relative[0] if relative[3] > shift_ratio else expected
        excursion_ratio, trend_ratio = max(excursion_ratio, relative[1]), max(trend_ratio, relative[2])
        shift_ratio = max(shift_ratio, relative[3])
    if state.own.count < NEW_INSTALLATION_COUNT and excursion_ratio <= 1:
        reference, tolerance = sisters.compare_installation(series, units, engine, k, settings)
        tolerance *= NORMAL_RATIO if state.status == Status.UNLIKE_SISTERS.value else 1.0
        if settings.direction * (unit.value - reference) > tolerance:
            return (reference, LARGE_EXCURSION_RATIO, 0.0, 1.0), Status.UNLIKE_SISTERS.value
    return (expected, excursion_ratio, trend_ratio, shift_ratio), Status.SHIFTED.value


@kernel
def update_series(
    series: Records, units: Records, engine: int, k: int, settings: Record, repair_s: float
) -> tuple[int, float]:
    """Add the value in the unit of `engine` to its series. Return a `Status` to report, or `NO_EVENT`.

    The second result is the expected value. `repair_s` is the time of the engine's latest recorded repair.
    """
    state, unit = series[engine, k], units[engine]
    (expected, excursion_ratio, trend_ratio, shift_ratio), status = _test_value(
        series, units, engine, k, settings
    )

    is_excursion = excursion_ratio > 1 or (k == PRESSURE and unit.is_collapsed)
    is_abnormal = is_excursion or shift_ratio > NORMAL_RATIO
    state.excursions = (state.excursions << 1 | is_excursion) & WINDOW_MASK
    state.large_excursions = (
        state.large_excursions << 1 | (excursion_ratio > LARGE_EXCURSION_RATIO)
    ) & LARGE_WINDOW_MASK
    state.abnormal_count = min(state.abnormal_count + 1, WINDOW_COUNT) if is_abnormal else 0
    if is_abnormal:
        state.normal_count, state.last_abnormal_s = 0, state.last_reading_s
    elif unit.sister_count or not _needs_sisters(state, k, settings):
        state.normal_count = min(state.normal_count + 1, WINDOW_COUNT)

    if math.isnan(unit.own_residual):
        unit.own_residual = unit.value - expected
    alpha = DISPLAY_ALPHA if state.own.count or state.excursions > 1 else 1.0
    state.smoothed_deviation += alpha * (unit.own_residual - state.smoothed_deviation)
    is_suspect = trend_ratio > SUSPECT_RATIO and settings.direction * (unit.value - expected) > 0
    if not (is_excursion or is_suspect or (state.status and state.own.count >= MIN_TESTED_COUNT)):
        _learn_own_level(state, unit, k, settings)
        if k < FAN_VIBRATION:
            _learn_relative_level(state, unit, settings)
    status = _update_status(state, unit, k, status, trend_ratio, abs(unit.value - expected), repair_s)
    return status, expected


@kernel
def _needs_sisters(state: Record, k: int, settings: Record) -> bool:
    """Return whether `state` is abnormal against sisters, so that a reading alone cannot show a recovery."""
    return bool(k < FAN_VIBRATION and abs(state.relative.trend) > NORMAL_RATIO * settings.min_relative_shift)


@kernel
def _update_status(
    state: Record, unit: Record, k: int, status: int, trend_ratio: float, deviation: float, repair_s: float
) -> int:
    """Update the status of `state`. `status` is the one that a persistent deviation gives."""
    is_excursion, is_persistent = state.excursions & 1 != 0, state.abnormal_count >= CONFIRMATION_COUNT
    if state.status:
        is_recurrent = state.status in (Status.INTERMITTENT.value, Status.COLLAPSED.value)
        is_quiet = not is_recurrent or state.excursions == 0 or repair_s > state.last_abnormal_s
        if state.normal_count >= CONFIRMATION_COUNT and trend_ratio < SUSPECT_RATIO and is_quiet:
            state.status = Status.NORMAL.value
            return Status.NORMAL.value
        # Oil pressure escalates by collapsing.
        has_doubled = k != PRESSURE and deviation > ESCALATION_FACTOR * state.reported_deviation
        if not (is_excursion and is_persistent and has_doubled):
            return NO_EVENT
    else:
        is_repeated = is_excursion and count_excursions(state) >= CONFIRMATION_COUNT
        is_repeated |= state.large_excursions > 1 and state.large_excursions & 0b11 == 1
        # A collapse of oil pressure confirms an excursion of another reading in the same report.
        if not (is_repeated or (is_persistent and trend_ratio > 1) or (is_excursion and unit.is_collapsed)):
            return NO_EVENT
        state.status = status if is_persistent else Status.INTERMITTENT.value
        if is_repeated and not is_persistent:
            status = Status.INTERMITTENT.value
    state.reported_deviation = deviation
    return status
