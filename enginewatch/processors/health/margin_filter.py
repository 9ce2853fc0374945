"""A Kalman filter that estimates the level and rate of an engine's EGT margin. The level may jump.

From take-offs at different derates, the filter also estimates the engine's deviation from its type's thrust
curve. Until that estimate converges, a derated take-off produces a wide interval. `state` is a
`MARGIN_STATE`.
"""

import math

from enginewatch.models.compiled import Record, kernel
from enginewatch.processors.health.records import (
    DERATE,
    LEVEL,
    MARGIN_STATE_COUNT,
    OEM_SCALE_ID,
    RATE,
    MarginLevel,
    ReadingStatus,
)
from enginewatch.processors.health.wear_filter import Z_90, update_forecast, update_wear
from enginewatch.processors.schema.units import DAY_S

# `READING_SD_C` was measured on real CFM56 take-offs. An engine's estimated value may be higher.
READING_SD_C, VARIANCE_ALPHA = 6.0, 0.05
DERATE_SD_C_PER_PCT = 1.2
BLEED_SD_FACTOR = 3.0
PROJECTION_SD_C = 4.0  # the systematic error, which more take-offs do not reduce
LEVEL_VARIANCE_PER_DAY = 0.05
RATE_SD_C_PER_DAY, RATE_VARIANCE_PER_DAY = 0.1, 1e-6
UPPER_BOUND_SD = 3.0
# With these values, a jump requires at least three readings.
GATE_SD, CUSUM_SLACK_SD, CUSUM_THRESHOLD_SD = 3.0, 0.75, 5.0
INITIAL_READING_COUNT, MIN_READING_COUNT = 10, 3
# A wash recovers about 10 °C for each 1% of fuel flow. A failing probe lowers EGT and not fuel flow.
MAX_GAIN_C_PER_FUEL_PCT, MAX_UNCONFIRMED_GAIN_C = 13.0, 3.0
HYSTERESIS_C, OEM_MINIMUM_DECAY_DAYS = 5.0, 7.0


@kernel
def update_margin(
    state: Record, reading: Record, time_s: float, repair_s: float, fuel_trend_pct: float, has_bleed: bool
) -> int:
    """Add `reading`, taken at `time_s`, to `state`, and return its `ReadingStatus`.

    A gain must be confirmed by a fall in `fuel_trend_pct`, unless it follows the repair at `repair_s`.
    """
    variance_factor, state.has_dropped = BLEED_SD_FACTOR**2 if has_bleed else 1.0, False
    if state.reading_count == 0 or state.scale_id != reading.scale_id:
        _initialize_filter(state, reading, time_s, variance_factor)
    elif not _update_filter(state, reading, variance_factor, (time_s - state.time_s) / DAY_S):
        return ReadingStatus.OUTLIER.value
    is_repaired = repair_s > state.time_s
    if is_repaired:
        state.min_c = math.inf
    days, state.time_s = (time_s - state.time_s) / DAY_S, time_s
    state.reading_count += 1
    if state.reading_count <= INITIAL_READING_COUNT:
        state.initial_c += (reading.margin_c - state.initial_c) / state.reading_count
        state.initial_derate_pct += (reading.derate_pct - state.initial_derate_pct) / state.reading_count
    level_c, variance, upper_bound_c = state.mean[LEVEL], state.covariance[LEVEL, LEVEL], math.inf
    # An OEM margin is reported unfiltered; only the forecast uses the filter.
    if state.scale_id == OEM_SCALE_ID:
        level_c, excess_c = reading.margin_c, reading.margin_c - state.min_c
        state.min_c = (
            level_c - excess_c * math.exp(-days / OEM_MINIMUM_DECAY_DAYS) if excess_c > 0 else level_c
        )
    else:
        upper_bound_c = _update_upper_bound_c(state, fuel_trend_pct)
        variance += PROJECTION_SD_C**2
    state.margin_c, state.half_interval_c = min(level_c, upper_bound_c), Z_90 * math.sqrt(variance)
    update_wear(state, reading, days, is_repaired)
    update_forecast(state, max(level_c - upper_bound_c, 0.0))
    return ReadingStatus.CAPPED.value if level_c > upper_bound_c else ReadingStatus.USED.value


@kernel
def _update_upper_bound_c(state: Record, fuel_trend_pct: float) -> float:
    """Return the minimum margin so far, plus the gain confirmed by the later fall in `fuel_trend_pct`.

    The minimum is stored at the initial derate, where its variance is small. At full thrust the variance may
    be large enough to mask a failing probe.
    """
    # Without this check, an outlier in the first reading would cap the margin permanently.
    if state.reading_count < MIN_READING_COUNT:
        return math.inf
    covariance, derate = state.covariance, state.initial_derate_pct + 0.0
    variance = covariance[LEVEL, LEVEL] + derate * (
        2 * covariance[LEVEL, DERATE] + derate * covariance[DERATE, DERATE]
    )
    derate_error_c = derate * state.mean[DERATE]
    bound_c = state.mean[LEVEL] + derate_error_c + UPPER_BOUND_SD * math.sqrt(variance)
    if bound_c < state.min_c + 1:
        state.min_c, state.fuel_at_min_pct = min(state.min_c + 0.0, bound_c), fuel_trend_pct
    fuel_fall_pct = state.fuel_at_min_pct - fuel_trend_pct
    gain_c = MAX_UNCONFIRMED_GAIN_C + (MAX_GAIN_C_PER_FUEL_PCT * fuel_fall_pct if fuel_fall_pct > 0 else 0)
    return float(state.min_c - derate_error_c + gain_c)


@kernel
def compute_margin_loss_c(state: Record) -> float:
    """Return the margin lost since the first readings of `state`, corrected for the learned derate error."""
    return float(state.initial_c - state.mean[DERATE] * state.initial_derate_pct - state.margin_c)


@kernel
def _initialize_filter(state: Record, reading: Record, time_s: float, variance_factor: float) -> None:
    state.reading_count, state.scale_id, state.first_s = 0, reading.scale_id, time_s
    state.wear.reading_count = 0
    state.cusum, state.min_c, state.reading_variance = 0.0, math.inf, READING_SD_C**2
    state.mean[LEVEL], state.mean[RATE], state.mean[DERATE] = reading.margin_c, 0.0, 0.0
    covariance = state.covariance
    for k in range(MARGIN_STATE_COUNT):
        covariance[RATE, k] = covariance[k, RATE] = 0.0
    covariance[RATE, RATE], covariance[DERATE, DERATE] = RATE_SD_C_PER_DAY**2, DERATE_SD_C_PER_PCT**2
    covariance[LEVEL, DERATE] = covariance[DERATE, LEVEL] = -reading.derate_pct * DERATE_SD_C_PER_PCT**2
    covariance[LEVEL, LEVEL] = (
        variance_factor * READING_SD_C**2 + (reading.derate_pct * DERATE_SD_C_PER_PCT) ** 2
    )


@kernel
def _update_filter(state: Record, reading: Record, variance_factor: float, days: float) -> bool:
    """Return False if `reading` is an outlier, which updates the CUSUM but not the estimate."""
    mean, covariance, derate = state.mean, state.covariance, reading.derate_pct
    # Compute the `LEVEL` row of the predicted covariance, then each state's covariance with the reading.
    level_rate = covariance[LEVEL, RATE] + days * covariance[RATE, RATE]
    level_derate = covariance[LEVEL, DERATE] + days * covariance[RATE, DERATE]
    level_variance = covariance[LEVEL, LEVEL] + days * (
        covariance[LEVEL, RATE] + level_rate + LEVEL_VARIANCE_PER_DAY
    )
    cross = (
        level_variance + derate * level_derate,
        level_rate + derate * covariance[RATE, DERATE],
        level_derate + derate * covariance[DERATE, DERATE],
    )
    noise = variance_factor * state.reading_variance
    innovation_variance = cross[LEVEL] + derate * cross[DERATE] + noise
    innovation_c = reading.margin_c - mean[LEVEL] - days * mean[RATE] - derate * mean[DERATE]
    normalized = innovation_c / math.sqrt(innovation_variance)
    is_jump = _update_cusum(state, normalized, reading.margin_c - derate * mean[DERATE])
    if abs(normalized) > GATE_SD and not is_jump:
        if state.scale_id != OEM_SCALE_ID:
            return False
        is_jump, state.run_sum_c, state.run_length = True, reading.margin_c, 1
        state.has_dropped = normalized < 0
    mean[LEVEL] += days * mean[RATE]
    covariance[LEVEL, LEVEL] = level_variance
    covariance[LEVEL, RATE] = covariance[RATE, LEVEL] = level_rate
    covariance[LEVEL, DERATE] = covariance[DERATE, LEVEL] = level_derate
    covariance[RATE, RATE] += days * RATE_VARIANCE_PER_DAY
    if is_jump:
        mean[LEVEL], state.cusum = state.run_sum_c / state.run_length, 0.0
        covariance[LEVEL, LEVEL] += noise  # the run's mean has selection bias
        return True
    for i in range(MARGIN_STATE_COUNT):
        mean[i] += cross[i] / innovation_variance * innovation_c
        for j in range(MARGIN_STATE_COUNT):
            covariance[i, j] -= cross[i] * cross[j] / innovation_variance
    learned_variance = state.reading_variance * (1 + VARIANCE_ALPHA * (normalized**2 - 1))
    state.reading_variance = max(learned_variance, READING_SD_C**2)
    return True


@kernel
def _update_cusum(state: Record, normalized: float, reading_c: float) -> bool:
    """Add the innovation `normalized` to the two-sided CUSUM. Return whether a jump is detected."""
    normalized = min(max(normalized, -GATE_SD), GATE_SD)
    sign = math.copysign(1.0, state.cusum)
    magnitude = abs(state.cusum) + sign * normalized - CUSUM_SLACK_SD
    if state.cusum == 0 or magnitude <= 0 or sign * normalized < -CUSUM_SLACK_SD:
        sign, magnitude = math.copysign(1.0, normalized), max(abs(normalized) - CUSUM_SLACK_SD, 0.0)
        state.run_sum_c, state.run_length = 0.0, 0
    state.cusum = sign * magnitude
    state.run_sum_c += reading_c
    state.run_length += 1
    return bool(magnitude > CUSUM_THRESHOLD_SD)


@kernel
def classify_margin(state: Record, previous_level: int, low_c: float) -> int:
    """Return the `MarginLevel` of `state` for `low_c`, with hysteresis from `previous_level`."""
    margin_c, is_oem = state.margin_c, state.scale_id == OEM_SCALE_ID
    level = MarginLevel.LOW.value if margin_c < low_c else MarginLevel.NORMAL.value
    if margin_c <= 0:
        is_certain = margin_c + state.half_interval_c <= 0
        level = MarginLevel.CERTAINLY_EXHAUSTED.value if is_certain else MarginLevel.EXHAUSTED.value
    if level > previous_level:
        return level if state.reading_count >= MIN_READING_COUNT or is_oem else previous_level
    if is_oem:  # an OEM margin is not smoothed, so recovery is tested on its decaying minimum
        margin_c = state.min_c
    if margin_c <= HYSTERESIS_C:
        return previous_level
    return min(
        previous_level, MarginLevel.LOW.value if margin_c < low_c + HYSTERESIS_C else MarginLevel.NORMAL.value
    )


@kernel
def has_margin(state: Record, model: Record, time_s: float) -> bool:
    """Return whether `state` has an unsuspended margin within `model.max_age_s` of `time_s`."""
    return bool(
        state.reading_count > 0 and not state.is_suspended and abs(time_s - state.time_s) <= model.max_age_s
    )
