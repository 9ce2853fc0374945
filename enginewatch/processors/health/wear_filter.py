"""A Kalman filter that separates an engine's permanent loss of margin from fouling, for the scores' forecast.

    margin = fouled level + fouling left;  the level falls at the wear rate, and the fouling left decays

A wash restores the fouling left. `models.forecast` is more accurate, but it needs the whole history and the
other aircraft of the type, which the monitor may not use. `margin` is a `MARGIN_STATE`.
"""

import math

from enginewatch.models.compiled import Record, kernel
from enginewatch.processors.health.records import (
    DERATE,
    FOULED_LEVEL,
    FOULING_LEFT,
    LEVEL,
    WEAR_RATE,
    WEAR_STATE_COUNT,
)
from enginewatch.processors.schema.units import DAY_S

FOULING_TIME_CONSTANT_DAYS = 60.0
WASH_RECOVERY_C, WASH_RECOVERY_SD_C = 6.0, 4.0  # also the prior of the fouling left at the first reading
FOULING_SD_C = 1.2  # allows for another time constant, missed washes and seasonal errors
LEVEL_VARIANCE_PER_DAY = 0.002
RATE_SD_C_PER_DAY, RATE_VARIANCE_PER_DAY = 0.1, 1e-8
RATE_VARIANCE_GAIN = 1e-5  # per day and squared °C of fouling beyond saturation
INITIAL_READING_SD_C, MIN_READING_SD_C, VARIANCE_ALPHA, CLIP_SD = 4.0, 0.5, 0.02, 3.0
# The CUSUM tests for a jump of twice the slack. Its thresholds are log likelihood ratios.
CUSUM_SLACK_C, GAIN_THRESHOLD, LOSS_THRESHOLD, MIN_RUN_LENGTH = 2.5, 5.0, 10.0, 3
RUN_BREAK_SD = 4.0
# A larger gain is a shop visit. A larger loss is damage.
MAX_WASH_RECOVERY_C, MIN_DAMAGE_C, STEP_SD_C = 20.0, 7.0, 20.0
# In a shorter history than the first value, a smaller loss than the second may be only fouling.
MIN_FORECAST_HISTORY_DAYS, MAX_FOULING_C = 180.0, 15.0
MAX_FORECAST_DAYS = 50 * 365.0
Z_90, NEWTON_STEP_COUNT = 1.645, 6


@kernel
def update_wear(margin: Record, reading: Record, days: float, is_repaired: bool) -> None:
    """Add `reading`, taken `days` after the last one, to `margin.wear`. `is_repaired` allows a step."""
    wear = margin.wear
    if wear.reading_count == 0:
        # Starting from the first readings also gives a history to a state that was saved in format 1 or 2.
        _initialize_wear(wear, margin.initial_c + 0.0)
        days = (margin.time_s - margin.first_s) / DAY_S
    _predict_wear(wear, days)
    if is_repaired:
        _add_step(wear)
    wear.reading_count += 1
    # At the initial derate, a revised estimate of the derate error does not look like wear.
    reading_c = reading.margin_c - (reading.derate_pct - margin.initial_derate_pct) * margin.mean[DERATE]
    expected_c = wear.mean[FOULED_LEVEL] + wear.mean[FOULING_LEFT]
    sd_c = math.sqrt(_compute_margin_variance(wear) + wear.reading_variance)
    normalized = min(max((reading_c - expected_c) / sd_c, -CLIP_SD), CLIP_SD)
    if _detect_jump(wear, normalized, sd_c, reading_c):
        run_mean_c, wear.cusum = wear.run_sum_c / wear.run_length, 0.0
        _add_jump(wear, run_mean_c - expected_c)
        _correct_wear(wear, run_mean_c, wear.reading_variance / wear.run_length)
    else:
        _correct_wear(wear, expected_c + normalized * sd_c, wear.reading_variance + 0.0)
        alpha = max(VARIANCE_ALPHA, 1 / (wear.reading_count + 2))
        learned_variance = wear.reading_variance * (1 + alpha * (normalized**2 - 1))
        wear.reading_variance = max(learned_variance, MIN_READING_SD_C**2)


@kernel
def _initialize_wear(wear: Record, margin_c: float) -> None:
    for i in range(WEAR_STATE_COUNT):
        wear.mean[i] = 0.0
        for j in range(WEAR_STATE_COUNT):
            wear.covariance[i, j] = 0.0
    wear.covariance[WEAR_RATE, WEAR_RATE] = RATE_SD_C_PER_DAY**2
    wear.reading_variance, wear.cusum = INITIAL_READING_SD_C**2, 0.0
    _add_step(wear)
    _add_wash(wear)
    wear.mean[FOULED_LEVEL] = margin_c - WASH_RECOVERY_C
    _correct_wear(wear, margin_c, INITIAL_READING_SD_C**2)


@kernel
def _predict_wear(wear: Record, days: float) -> None:
    mean, covariance, decay = wear.mean, wear.covariance, math.exp(-days / FOULING_TIME_CONSTANT_DAYS)
    mean[FOULED_LEVEL] += days * mean[WEAR_RATE]
    mean[FOULING_LEFT] *= decay
    for k in range(WEAR_STATE_COUNT):
        covariance[FOULED_LEVEL, k] += days * covariance[WEAR_RATE, k]
        covariance[FOULING_LEFT, k] *= decay
    for k in range(WEAR_STATE_COUNT):
        covariance[k, FOULED_LEVEL] += days * covariance[k, WEAR_RATE]
        covariance[k, FOULING_LEFT] *= decay
    covariance[FOULED_LEVEL, FOULED_LEVEL] += days * LEVEL_VARIANCE_PER_DAY
    # Fouling cannot pass saturation, so an estimate that does means that the wear rate has risen.
    excess_c = max(-mean[FOULING_LEFT] - FOULING_SD_C, 0.0)
    covariance[WEAR_RATE, WEAR_RATE] += days * (RATE_VARIANCE_PER_DAY + RATE_VARIANCE_GAIN * excess_c**2)
    covariance[FOULING_LEFT, FOULING_LEFT] += FOULING_SD_C**2 * (1 - decay**2)
    # A long gap between readings may hide a wash.
    covariance[FOULING_LEFT, FOULING_LEFT] += (WASH_RECOVERY_SD_C * (1 - decay)) ** 2


@kernel
def _compute_margin_variance(wear: Record) -> float:
    covariance = wear.covariance
    return float(
        covariance[FOULED_LEVEL, FOULED_LEVEL]
        + 2 * covariance[FOULED_LEVEL, FOULING_LEFT]
        + covariance[FOULING_LEFT, FOULING_LEFT]
    )


@kernel
def _correct_wear(wear: Record, reading_c: float, reading_variance: float) -> None:
    mean, covariance = wear.mean, wear.covariance
    cross = (
        covariance[FOULED_LEVEL, FOULED_LEVEL] + covariance[FOULED_LEVEL, FOULING_LEFT],
        covariance[WEAR_RATE, FOULED_LEVEL] + covariance[WEAR_RATE, FOULING_LEFT],
        covariance[FOULING_LEFT, FOULED_LEVEL] + covariance[FOULING_LEFT, FOULING_LEFT],
    )
    innovation_c = reading_c - mean[FOULED_LEVEL] - mean[FOULING_LEFT]
    innovation_variance = _compute_margin_variance(wear) + reading_variance
    for i in range(WEAR_STATE_COUNT):
        mean[i] += cross[i] / innovation_variance * innovation_c
        for j in range(WEAR_STATE_COUNT):
            covariance[i, j] -= cross[i] * cross[j] / innovation_variance


@kernel
def _detect_jump(wear: Record, normalized: float, sd_c: float, reading_c: float) -> bool:
    """Add the innovation of `reading_c`, `normalized` by `sd_c`, to the CUSUM. Return whether it alarms."""
    slack_sd = min(CUSUM_SLACK_C / sd_c, CLIP_SD / 2)  # a clipped innovation must still exceed the slack
    sign = math.copysign(1.0, wear.cusum)
    magnitude = abs(wear.cusum) + 2 * slack_sd * (sign * normalized - slack_sd)
    if wear.cusum == 0 or magnitude <= 0:
        sign, magnitude = math.copysign(1.0, normalized), 2 * slack_sd * max(abs(normalized) - slack_sd, 0.0)
        wear.run_sum_c, wear.run_length = 0.0, 0
    elif abs(reading_c - wear.run_sum_c / wear.run_length) > RUN_BREAK_SD * sd_c:
        wear.run_sum_c, wear.run_length = 0.0, 0  # readings before a large step would understate its size
    wear.cusum = sign * magnitude
    wear.run_sum_c += reading_c
    wear.run_length += 1
    threshold = GAIN_THRESHOLD if sign > 0 else LOSS_THRESHOLD
    return bool(magnitude > threshold and wear.run_length >= MIN_RUN_LENGTH)


@kernel
def _add_wash(wear: Record) -> None:
    wear.mean[FOULING_LEFT] += WASH_RECOVERY_C
    wear.covariance[FOULING_LEFT, FOULING_LEFT] += WASH_RECOVERY_SD_C**2


@kernel
def _add_step(wear: Record) -> None:
    wear.covariance[FOULED_LEVEL, FOULED_LEVEL] += STEP_SD_C**2


@kernel
def _add_jump(wear: Record, size_c: float) -> None:
    """Add the uncertainty of the event that a jump of `size_c` indicates."""
    if size_c > 0:
        _add_wash(wear)
    if not -MIN_DAMAGE_C < size_c < MAX_WASH_RECOVERY_C:
        _add_step(wear)


@kernel
def update_forecast(margin: Record, unconfirmed_gain_c: float) -> None:
    """Forecast when `margin` and its interval's bounds reach zero with no wash, if wear is significant.

    `unconfirmed_gain_c` is not counted. The bounds solve (level + rate × days)² = z² × variance(days).
    """
    margin.exhaustion_s[0] = margin.exhaustion_s[1] = margin.exhaustion_s[2] = math.nan
    mean, covariance = margin.wear.mean, margin.wear.covariance
    rate, fouling_left_c = mean[WEAR_RATE] + 0.0, max(mean[FOULING_LEFT] + 0.0, 0.0)
    quadratic = rate**2 - Z_90**2 * covariance[WEAR_RATE, WEAR_RATE]
    history_days = (margin.time_s - margin.first_s) / DAY_S
    may_be_fouling = history_days < MIN_FORECAST_HISTORY_DAYS and -rate * history_days < MAX_FOULING_C
    if margin.margin_c <= 0 or rate >= 0 or quadratic <= 0 or may_be_fouling:
        return
    present_c = mean[FOULED_LEVEL] + mean[FOULING_LEFT] - margin.initial_derate_pct * margin.mean[DERATE]
    # The margin filter follows a sudden loss some readings sooner.
    present_c = min(present_c, margin.mean[LEVEL] + margin.half_interval_c) - unconfirmed_gain_c
    level_c = present_c - fouling_left_c
    half_linear = level_c * rate - Z_90**2 * covariance[FOULED_LEVEL, WEAR_RATE]
    constant = level_c**2 - Z_90**2 * covariance[FOULED_LEVEL, FOULED_LEVEL] - margin.half_interval_c**2
    root = math.sqrt(max(half_linear**2 - quadratic * constant, 0.0))
    fouled_days = (-level_c / rate, (-half_linear - root) / quadratic, (-half_linear + root) / quadratic)
    if fouled_days[2] < MAX_FORECAST_DAYS:
        for k in range(3):
            days = _find_crossing_days(fouled_days[k], rate, fouling_left_c)
            margin.exhaustion_s[k] = margin.time_s + days * DAY_S


@kernel
def _find_crossing_days(fouled_days: float, rate: float, fouling_left_c: float) -> float:
    """Return the days to zero of a line with `rate` and its zero at `fouled_days`, plus `fouling_left_c`."""
    days = max(fouled_days, 0.0)
    for _ in range(NEWTON_STEP_COUNT):
        fouling_c = fouling_left_c * math.exp(-days / FOULING_TIME_CONSTANT_DAYS)
        margin_c = rate * (days - fouled_days) + fouling_c
        days = max(days - margin_c / (rate - fouling_c / FOULING_TIME_CONSTANT_DAYS), 0.0)
    return days
