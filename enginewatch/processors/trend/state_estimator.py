"""The unscented Kalman filter over an aircraft's engines.

An engine's states are its offset x from the baseline in each channel, and its wear rate. The measurement is

    100 × reading / baseline = 100 × exp(x / 100) + own noise + noise common to the sisters

One covariance spans all the engines, so that the common noise cancels for any set of missing readings. Each
engine also has its own slopes against N1 and air data. Scalar Kalman updates estimate the slopes around the
aircraft's mean conditions, where they are nearly uncorrelated with the offsets.
"""

import math

import numpy as np

from enginewatch.models.baseline.physical import CONDITION_COUNT
from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.filters import ukf
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.models.physics.gas_path import EGT, MIN_CHANNELS, PCT_PER_N1_PCT
from enginewatch.processors.trend.records import (
    COMMON,
    MAX_MEASUREMENTS,
    MAX_STATES,
    OWN,
    get_state_index,
    has_all_conditions,
)

WEAR_RATE_MEMORY_DAYS = 365.0
MEAN_CONDITIONS_ALPHA = 0.02
# Wear is assumed for at most this many days of a gap: the aircraft may be parked, or the date may be wrong.
MAX_WEAR_DAYS = 90.0
UNKNOWN_COMMON_VARIANCE = 400.0  # without a baseline, the sisters' common part is unknown
OFF_BASELINE_NOISE_FACTOR = 2.0
N1_SLOPE_RELATIVE_SD = 0.3  # the uncertainty of `PCT_PER_N1_PCT`
SPIKE_SD, CONFIRMING_SD = 5.0, 2.5
MAX_USUAL_N1_OFFSET = 0.5  # 5% of corrected N1

# The result of comparing one report with the prediction.
INNOVATION = np.dtype(
    [
        ("predicted", "f8", MAX_MEASUREMENTS),
        ("values", "f8", MAX_MEASUREMENTS),
        ("covariance", "f8", (MAX_MEASUREMENTS, MAX_MEASUREMENTS)),
        ("cross_covariance", "f8", (MAX_STATES, MAX_MEASUREMENTS)),
        ("precision", "f8", (MAX_MEASUREMENTS, MAX_MEASUREMENTS)),
        ("weighted", "f8", MAX_MEASUREMENTS),  # `precision` × `values`
        ("mahalanobis_squared", "f8"),
    ]
)
WORKSPACE = np.dtype(
    [
        ("sigma_offsets", "f8", (MAX_STATES, MAX_STATES)),
        ("sigma_measurements", "f8", (2 * MAX_STATES + 1, MAX_MEASUREMENTS)),
        ("gain", "f8", MAX_MEASUREMENTS),
        ("is_selected", "u1", MAX_MEASUREMENTS),
    ],
    align=True,
)


@kernel
def _reset_state(track: Record, index: int, mean: float, variance: float) -> None:
    state = track.filter
    for other in range(get_state_index(track, track.engine_count + 0, 0)):
        state.covariance[index, other] = state.covariance[other, index] = 0.0
    state.mean[index], state.covariance[index, index] = mean, variance


@kernel
def _reset_channel(track: Record, model: Record, engine: int, channel: int) -> None:
    state = track.filter
    _reset_state(track, get_state_index(track, engine, channel), 0.0, model.noise.offset_variance[channel])
    state.deviation_ewma[engine, channel], state.reading_count[engine, channel] = math.nan, 0
    for k in range(CONDITION_COUNT):
        state.slope[engine, channel, k] = 0.0
        state.slope_variance[engine, channel, k] = model.noise.slope_variance[channel, k]


@kernel
def reset_engine(track: Record, model: Record, engine: int) -> None:
    """Reset the states and slopes of `engine` in `track` to the priors of `model`."""
    for channel in range(track.channel_count):
        _reset_channel(track, model, engine, channel)
    wear_index = get_state_index(track, engine, track.channel_count + 0)
    _reset_state(track, wear_index, model.wear.pct_per_day, model.wear.rate_variance)


@kernel
def add_channels(track: Record, model: Record, channel_count: int) -> None:
    """Extend the filter of `track` to `channel_count` channels, at the priors of `model`."""
    state, old_count = track.filter, track.channel_count + 0
    old_state_count, added_count = (old_count + 1) * track.engine_count, channel_count - old_count
    # No index decreases, so a descending copy overwrites no state before reading it.
    for i in range(old_state_count - 1, -1, -1):
        new_i = i + (i + 1) // (old_count + 1) * added_count
        state.mean[new_i] = state.mean[i]
        for j in range(old_state_count - 1, -1, -1):
            state.covariance[new_i, j + (j + 1) // (old_count + 1) * added_count] = state.covariance[i, j]
    track.channel_count = channel_count
    for engine in range(track.engine_count):
        for channel in range(old_count, channel_count):
            _reset_channel(track, model, engine, channel)


@kernel
def predict_state(track: Record, model: Record, days: float) -> None:
    """Advance `track` by `days`: add wear to the offsets, and `model` process noise to the covariance."""
    state, covariance, channel_count = track.filter, track.filter.covariance, track.channel_count + 0
    for engine in range(track.engine_count):
        rate = get_state_index(track, engine, channel_count)
        for channel in range(channel_count):
            offset = get_state_index(track, engine, channel)
            step = model.wear.direction[channel] * days
            state.mean[offset] += step * state.mean[rate]
            variance = covariance[offset, offset] + step * (
                2 * covariance[offset, rate] + step * covariance[rate, rate]
            )
            for other in range((channel_count + 1) * track.engine_count):
                value = covariance[offset, other] + step * covariance[rate, other]
                covariance[offset, other] = covariance[other, offset] = value
            covariance[offset, offset] = variance
    for engine in range(track.engine_count):
        rate = get_state_index(track, engine, channel_count)
        covariance[rate, rate] += model.wear.rate_variance * days / WEAR_RATE_MEMORY_DAYS
    _add_random_walk(track, model, days + model.learning.wander_days_per_report * (days > 0))


@kernel
def _add_random_walk(track: Record, model: Record, days: float) -> None:
    covariance = track.filter.covariance
    for channel in range(track.channel_count):
        own, common = model.noise.own_per_day[channel] * days, model.noise.common_per_day[channel] * days
        if not model.has_baseline:  # a generic random walk is in proportion to the noise
            own *= max(1 + track.noise.excess_variance[OWN, channel], model.learning.min_noise_ratio[channel])
            common *= max(
                1 + track.noise.excess_variance[COMMON, channel], model.learning.min_noise_ratio[channel]
            )
        for engine in range(track.engine_count):
            i = get_state_index(track, engine, channel)
            covariance[i, i] += own
            for sister in range(track.engine_count):
                covariance[i, get_state_index(track, sister, channel)] += common


@kernel
def widen_after_gap(track: Record, model: Record, extra_days: float) -> None:
    """Add to the covariance of `track` the uncertainty of unknown wear over `extra_days`."""
    _add_random_walk(track, model, extra_days)
    wear_pct, direction = model.wear.max_pct_per_day * extra_days, model.wear.direction
    for engine in range(track.engine_count):
        for a in range(track.channel_count):
            for sister in range(track.engine_count):
                for b in range(track.channel_count):
                    i, j = get_state_index(track, engine, a), get_state_index(track, sister, b)
                    track.filter.covariance[i, j] += wear_pct**2 * direction[a] * direction[b]


@kernel
def update_mean_conditions(state: Record, conditions: Floats, is_new: bool, offsets: Floats) -> None:
    """Write the `offsets` of `conditions` from the mean in `state`, then update that mean if `is_new`."""
    is_known = has_all_conditions(conditions)
    state.condition_report_count = min(state.condition_report_count + (is_known and is_new), 1000)
    alpha = max(1 / max(state.condition_report_count, 1), MEAN_CONDITIONS_ALPHA)
    for k in range(CONDITION_COUNT):
        has_offset = is_known and state.condition_report_count > 1
        offsets[k] = conditions[k] - state.mean_conditions[k] if has_offset else 0.0
        if is_known and is_new:
            state.mean_conditions[k] = update_ewma(
                float(state.mean_conditions[k]) + 0.0, conditions[k], alpha
            )


@kernel
def predict_measurement(track: Record, workspace: Record, innovation: Record) -> None:
    """Write to `innovation` the predicted measurement of `track` and its noise-free covariances."""
    state, channel_count, points = track.filter, track.channel_count + 0, workspace.sigma_measurements
    state_count = (channel_count + 1) * track.engine_count
    ukf.compute_sigma_offsets(state.covariance, state_count, workspace.sigma_offsets)
    for engine in range(track.engine_count):
        for channel in range(channel_count):
            offset, i = get_state_index(track, engine, channel), channel_count * engine + channel
            centre = points[0, i] = 100 * math.exp(state.mean[offset] / 100)
            for k in range(state_count):
                factor = math.exp(workspace.sigma_offsets[offset, k] / 100) if k <= offset else 1.0
                points[1 + k, i], points[1 + state_count + k, i] = centre * factor, centre / factor
    ukf.compute_unscented_moments(
        workspace.sigma_offsets, points, state_count, channel_count * track.engine_count,
        innovation.predicted, innovation.covariance, innovation.cross_covariance,
    )  # fmt: skip


@kernel
def _compute_common_residual_pct(
    track: Record, measurement: Record, channel: int, excluded_engine: int
) -> float:
    """Return the engines' mean of reading minus reference and offset, omitting `excluded_engine`.

    The result estimates the common component of `channel` when there is no baseline.
    """
    total, count = 0.0, 0
    for engine in range(track.engine_count):
        i = track.channel_count * engine + channel
        if engine != excluded_engine and measurement.is_present[i]:
            offset_pct = track.filter.mean[get_state_index(track, engine, channel)]
            total += measurement.reading_pct[i] - measurement.reference_pct[i] - offset_pct
            count += 1
    return total / count if count else math.nan


@kernel
def compute_innovation(track: Record, model: Record, measurement: Record, innovation: Record) -> None:
    """Write the values of `innovation`, and add the noise to its covariance.

    Each engine's slopes are added to its reference in `measurement`.
    """
    state, channel_count = track.filter, track.channel_count + 0
    covariance, factors = innovation.covariance, measurement.noise_factors
    for a in range(channel_count):
        for b in range(channel_count):
            common = model.noise.common[a, b] * (factors[COMMON, a] * factors[COMMON, b])
            if measurement.is_sister_relative:
                common = UNKNOWN_COMMON_VARIANCE if a == b else 0.0
            for engine in range(track.engine_count):
                for sister in range(track.engine_count):
                    covariance[channel_count * engine + a, channel_count * sister + b] += common

    is_off_baseline = measurement.is_sister_relative or measurement.learned_channels >> EGT & 1 != 0
    range_factor = OFF_BASELINE_NOISE_FACTOR if is_off_baseline and model.has_baseline else 1.0
    for engine in range(track.engine_count):
        if measurement.row[engine] < 0:
            continue
        n1_split_pct = measurement.n1_split_pct[engine]
        for channel in range(channel_count):
            i = channel_count * engine + channel
            split_effect_pct = PCT_PER_N1_PCT[channel] * n1_split_pct
            measurement.reference_pct[i] += split_effect_pct
            for k in range(CONDITION_COUNT):
                offset = measurement.condition_offsets[k]
                measurement.reference_pct[i] += state.slope[engine, channel, k] * offset
                covariance[i, i] += state.slope_variance[engine, channel, k] * offset**2
            for other in range(channel_count):
                noise = range_factor * model.noise.own[channel, other]
                noise *= factors[OWN, channel] * factors[OWN, other]
                noise += N1_SLOPE_RELATIVE_SD**2 * split_effect_pct * PCT_PER_N1_PCT[other] * n1_split_pct
                covariance[i, channel_count * engine + other] += noise

    for channel in range(channel_count):
        common_pct = 0.0
        if measurement.is_sister_relative:
            common_pct = _compute_common_residual_pct(track, measurement, channel, -1)
        for engine in range(track.engine_count):
            i = channel_count * engine + channel
            innovation.values[i] = 0.0
            if measurement.is_present[i]:
                deviation_pct = measurement.reading_pct[i] - measurement.reference_pct[i] - common_pct
                innovation.values[i] = 100 * math.exp(deviation_pct / 100) - innovation.predicted[i]


@kernel
def estimate_expected_egt_pct(
    track: Record, measurement: Record, innovation: Record, engine: int, workspace: Record
) -> float:
    """Return the expected EGT of `engine` from `track` and its sisters' readings, excluding its own.

    This function overwrites `innovation.precision`.
    """
    channel_count = track.channel_count + 0
    own = channel_count * engine + EGT
    # A learned baseline starts at the first report's own readings.
    is_first_learned = measurement.learned_channels >> EGT & 1 and not track.learned.report_count[EGT]
    if measurement.is_sister_relative or is_first_learned:
        common_pct = _compute_common_residual_pct(track, measurement, EGT + 0, engine)
        return float(
            measurement.reference_pct[own]
            + common_pct
            + track.filter.mean[get_state_index(track, engine, EGT + 0)]
        )
    count = channel_count * track.engine_count
    # The baseline is least certain at unusual power, where a large deviation is likely to be common.
    is_usual_power = abs(measurement.condition_offsets[0]) < MAX_USUAL_N1_OFFSET
    for sister in range(track.engine_count):
        first, deviant_count = channel_count * sister, 0
        for i in range(first, first + MIN_CHANNELS):
            deviant_count += innovation.values[i] ** 2 > CONFIRMING_SD**2 * innovation.covariance[i, i]
        for i in range(first, first + channel_count):
            # A large deviation is a spike unless another of the sister's readings confirms it.
            is_large = innovation.values[i] ** 2 > SPIKE_SD**2 * innovation.covariance[i, i]
            is_spike = is_large and deviant_count < 2 and is_usual_power
            # On real reports, the sister's other channels make the estimate worse.
            is_usable = sister != engine and i < first + MIN_CHANNELS and not is_spike
            workspace.is_selected[i] = measurement.is_present[i] and is_usable
    ukf.invert_covariance(innovation.covariance, workspace.is_selected, count, innovation.precision)
    expected = innovation.predicted[own]
    for i in range(count):
        if workspace.is_selected[i]:
            for j in range(count):
                expected += innovation.covariance[own, i] * innovation.precision[i, j] * innovation.values[j]
    return float(100 * math.log(expected / 100) + measurement.reference_pct[own])


@kernel
def compute_mahalanobis_distance(measurement: Record, count: int, innovation: Record) -> None:
    """Write the precision, weighted values and distance of `innovation`, for the `count` measurements."""
    ukf.invert_covariance(innovation.covariance, measurement.is_present, count, innovation.precision)
    innovation.mahalanobis_squared = 0.0
    for i in range(count):
        total = 0.0
        for j in range(count):
            total += innovation.precision[i, j] * innovation.values[j]
        innovation.weighted[i] = total
        innovation.mahalanobis_squared += total * innovation.values[i]


@kernel
def update_state(track: Record, measurement: Record, innovation: Record, workspace: Record) -> None:
    """Correct the states and slopes of `track` by `innovation`."""
    state, channel_count = track.filter, track.channel_count + 0
    ukf.update_state(
        state.mean, state.covariance, innovation.cross_covariance, innovation.precision, innovation.values,
        (channel_count + 1) * track.engine_count, channel_count * track.engine_count, workspace.gain,
    )  # fmt: skip
    for engine in range(track.engine_count):
        for channel in range(channel_count):
            i = channel_count * engine + channel
            for k in range(CONDITION_COUNT):
                leverage = state.slope_variance[engine, channel, k] * measurement.condition_offsets[k]
                state.slope[engine, channel, k] += leverage * innovation.weighted[i]
                state.slope_variance[engine, channel, k] -= leverage * leverage * innovation.precision[i, i]
