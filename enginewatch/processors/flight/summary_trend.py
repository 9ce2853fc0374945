"""Trends the flight summaries: detects a metric that stays away from the sisters' over several flights.

Weather, derate and the time since the last flight move all engines together, so each metric is modelled as a
level of the aircraft plus an offset of each engine. Both are learned only from flights that have left the
window under test. `engines[first + e]` is the state of engine `e`.
"""

import math

import numpy as np

from enginewatch.models.compiled import Record, Records, inline_kernel
from enginewatch.processors.flight import summary
from enginewatch.processors.flight.divergence import is_wash
from enginewatch.processors.flight.records import MIN_LEVEL, EventCode, emit_event
from enginewatch.processors.flight.sisters import has_moved
from enginewatch.processors.flight.summary import (
    METRIC_COUNT,
    STEADY_EGT,
    STEADY_FUEL_FLOW,
    STEADY_N2,
    TAKEOFF_PEAK_EGT,
)

WINDOW_COUNT, RECENT_COUNT = 6, 3
WARM_UP_COUNT, PRIOR_COUNT = 4, 4
MIN_ALPHA = 0.04
# All but one flight of the window must exceed the threshold, or the recent ones this multiple of it.
LARGE_FACTOR = 2.5
HUBER_SD = 2.5

LEVELS = np.dtype(
    [("level", "f8", METRIC_COUNT), ("variance", "f4", METRIC_COUNT), ("count", "i4", METRIC_COUNT)],
    align=True,
)
STATE = np.dtype(
    [("offsets", LEVELS), ("window", "f4", (METRIC_COUNT, WINDOW_COUNT)), ("sign", "i1", METRIC_COUNT)],
    align=True,
)  # `window` starts with the newest flight
METRICS = np.dtype(
    [
        (
            "direction",
            "i8",
            METRIC_COUNT,
        ),  # the sign of the likelier fault, or 0 if the metric raises no alert
        ("min_shift", "f8", METRIC_COUNT),
        ("prior_sd", "f8", METRIC_COUNT),
        ("is_two_sided", "u1", METRIC_COUNT),
        ("is_relative", "u1", METRIC_COUNT),  # `min_shift` and `prior_sd` are fractions of the engine's level
    ],
    align=True,
)


@inline_kernel
def reset_trend(state: Record) -> None:
    """Make `state` learn again each metric that has no open shift."""
    for metric in range(METRIC_COUNT):
        if not state.sign[min(metric, STEADY_EGT)]:
            state.offsets.count[metric] = 0
            for age in range(WINDOW_COUNT):
                state.window[metric, age] = math.nan


@inline_kernel
def update_summary_trends(
    flight: Record, engines: Records, first: int, model: Record, output: Record
) -> None:
    """Add the summaries of `engines` to their trends, test them with `model`, and append to `output`."""
    count = flight.engine_count
    for metric in range(METRIC_COUNT - 1, -1, -1):  # the EGT test reads fuel flow and N2
        has_value = False
        for e in range(count):
            has_value |= not math.isnan(summary.get_metric(engines[first + e].summary, metric))
        if not has_value:
            continue
        _learn_metric(flight, engines, first, metric, WINDOW_COUNT - 1, model)
        for e in range(count):
            window = engines[first + e].trend.window
            for age in range(WINDOW_COUNT - 1, 0, -1):
                window[metric, age] = window[metric, age - 1]
            window[metric, 0] = summary.get_metric(engines[first + e].summary, metric)
        _learn_metric(flight, engines, first, metric, 0, model)
        for e in range(count if model.metrics.direction[metric] else 0):
            if engines[first + e].trend.offsets.count[metric] >= WARM_UP_COUNT:
                _test_metric(flight, engines, first, e, metric, model, output)


@inline_kernel
def _compute_deviation(state: Record, metric: int, age: int) -> float:
    return (
        float(state.window[metric, age] - state.offsets.level[metric])
        if state.offsets.count[metric]
        else math.nan
    )


@inline_kernel
def _compute_reference(engines: Records, first: int, count: int, e: int, metric: int, age: int) -> float:
    """Return the median deviation of the sisters of `e` without an open shift. Of two, take the nearer."""
    total, sister_count, lowest, highest = 0.0, 0, math.inf, -math.inf
    for other in range(count):
        state = engines[first + other].trend
        deviation = _compute_deviation(state, metric, age)
        if not (other == e or state.sign[min(metric, STEADY_EGT)] or math.isnan(deviation)):
            total, sister_count = total + deviation, sister_count + 1
            lowest, highest = min(lowest, deviation), max(highest, deviation)
    if sister_count == 2:
        return highest if 2 * _compute_deviation(engines[first + e].trend, metric, age) > total else lowest
    return total - lowest - highest if sister_count == 3 else total / sister_count


@inline_kernel
def _update_level(state: Record, metric: int, error: float, gain: float, prior_variance: float) -> None:
    """Update `metric` of `state` with `error`. `gain` scales the step of the level."""
    count = state.count[metric]
    state.count[metric] += 1
    if count == 0:
        state.level[metric], state.variance[metric] = error, prior_variance
        return
    limit = HUBER_SD * math.sqrt(state.variance[metric])
    error = min(max(error, -limit), limit)
    state.level[metric] += gain * max(1 / (count + 1), MIN_ALPHA) * error
    state.variance[metric] += max(1 / (count + PRIOR_COUNT), MIN_ALPHA) * (error**2 - state.variance[metric])
    state.variance[metric] = max(state.variance[metric], prior_variance / 25)


@inline_kernel
def _get_scale(flight: Record, state: Record, metric: int, model: Record) -> float:
    """Return the unit of the minimum shift and the prior SD of `metric`, for an engine's trend `state`."""
    if not model.metrics.is_relative[metric]:
        return 1.0
    level = flight.trend.level[metric] + state.offsets.level[metric]
    return max(MIN_LEVEL, level if state.offsets.count[metric] else state.window[metric, 0] + 0.0)


@inline_kernel
def _learn_metric(flight: Record, engines: Records, first: int, metric: int, age: int, model: Record) -> None:
    """Learn from the flight at `age`: the newest during an engine's warm-up, and the oldest afterwards."""
    count, prior_variance = flight.engine_count, 0.0
    total, known_count = 0.0, 0
    for e in range(count):
        state = engines[first + e].trend
        value = state.window[metric, age]
        if math.isnan(value) or state.sign[min(metric, STEADY_EGT)]:
            continue
        prior_variance = (model.metrics.prior_sd[metric] * _get_scale(flight, state, metric, model)) ** 2
        if (state.offsets.count[metric] < WARM_UP_COUNT) == (age == 0):
            reference = _compute_reference(engines, first, count, e, metric, age)
            if state.offsets.count[metric] == 0:
                reference = flight.trend.level[metric] if math.isnan(reference) else reference
                _update_level(state.offsets, metric, value - reference, 1.0, prior_variance)
            elif not math.isnan(reference):
                # Twins each correct half of their common error.
                error = value - state.offsets.level[metric] - reference
                _update_level(state.offsets, metric, error, 0.5 if count == 2 else 1.0, prior_variance)
        if state.offsets.count[metric]:
            total, known_count = total + value - state.offsets.level[metric], known_count + 1
    if known_count and (flight.trend.count[metric] < WARM_UP_COUNT) == (age == 0):
        error = total / known_count - flight.trend.level[metric]
        _update_level(flight.trend, metric, error, 1.0, 4 * prior_variance)


@inline_kernel
def _compute_mean_difference(engines: Records, first: int, count: int, e: int, metric: int) -> float:
    """Return the mean over the recent flights of the deviation of engine `e` minus that of its sisters."""
    total, flight_count = 0.0, 0
    for age in range(RECENT_COUNT):
        difference = _compute_deviation(engines[first + e].trend, metric, age)
        difference -= _compute_reference(engines, first, count, e, metric, age)
        if not math.isnan(difference):
            total, flight_count = total + difference, flight_count + 1
    return total / flight_count


@inline_kernel
def _is_responsible(
    flight: Record, engines: Records, first: int, e: int, metric: int, difference: float, direction: int
) -> bool:
    """Return whether engine `e`, and not its sisters, caused its `difference` in `metric`."""
    balance, total, value_count = 0, 0.0, 0
    for other in range(flight.engine_count):
        sister, distance = engines[first + other].trend, 0.0
        for age in range(0 if sister.sign[metric] else RECENT_COUNT):
            deviation = _compute_deviation(sister, metric, age)
            if not math.isnan(deviation):
                total, value_count = total + deviation - flight.trend.level[metric], value_count + 1
                distance += (
                    deviation - _compute_deviation(engines[first + e].trend, metric, age)
                ) / RECENT_COUNT
        if sister.offsets.count[metric] and not sister.sign[metric]:
            balance += 1 if abs(distance) > abs(difference) / 2 else -1
    if balance:
        return balance > 0
    common_sd = math.sqrt(flight.trend.variance[metric] / RECENT_COUNT)
    return has_moved(difference, total / value_count, common_sd, difference * direction > 0)


@inline_kernel
def _accept_level(engines: Records, first: int, count: int, e: int, metric: int) -> None:
    """Make an improved `metric` of engine `e` normal, so that it is not attributed to a sister later."""
    state = engines[first + e].trend
    for other in range(METRIC_COUNT):
        is_related = metric == STEADY_EGT and (other > STEADY_EGT or other == TAKEOFF_PEAK_EGT)
        if other == metric or (is_related and not state.sign[other]):
            step = _compute_mean_difference(engines, first, count, e, other)
            state.offsets.level[other] += 0.0 if math.isnan(step) else step
            for age in range(WINDOW_COUNT):
                state.window[other, age] = math.nan


@inline_kernel
def _test_metric(
    flight: Record, engines: Records, first: int, e: int, metric: int, model: Record, output: Record
) -> None:
    count, state, settings = flight.engine_count, engines[first + e].trend, model.metrics
    threshold = max(
        settings.min_shift[metric] * _get_scale(flight, state, metric, model),
        model.summary_threshold_sd * math.sqrt(state.offsets.variance[metric]),
    )
    difference = _compute_mean_difference(engines, first, count, e, metric)
    sign = state.sign[metric] + 0 if state.sign[metric] else 1 if difference > 0 else -1
    over_count = large_count = normal_count = 0
    for age in range(WINDOW_COUNT):
        reference = _compute_reference(engines, first, count, e, metric, age)
        ratio = sign * (_compute_deviation(state, metric, age) - reference) / threshold
        over_count += ratio > 1
        large_count += age < RECENT_COUNT and ratio > LARGE_FACTOR
        normal_count += ratio < 0.5
    if metric == STEADY_EGT:
        fuel_pct = 100 * math.expm1(
            _compute_mean_difference(engines, first, count, e, STEADY_FUEL_FLOW + 0) / 100
        )
        values = difference, fuel_pct, _compute_mean_difference(engines, first, count, e, STEADY_N2 + 0)
    else:
        value = state.window[metric, 0] + 0.0
        values = value, value - difference, math.nan

    if state.sign[metric]:
        if normal_count < WINDOW_COUNT - 1 or math.isnan(state.window[metric, 0]):
            return
        state.sign[metric], code = 0, EventCode.SUMMARY_RECOVERED
    else:
        is_shifted = over_count >= WINDOW_COUNT - 1 or large_count == RECENT_COUNT
        if math.isnan(state.window[metric, 0]) or not is_shifted:
            return
        steady_c = _compute_mean_difference(engines, first, count, e, STEADY_EGT + 0)
        if metric == TAKEOFF_PEAK_EGT and steady_c / difference > 0.5:
            return  # the steady level shows the same change, and can tell a fault from a sister's wash
        if not _is_responsible(flight, engines, first, e, metric, difference, settings.direction[metric]):
            return
        is_improved = sign != settings.direction[metric] and not settings.is_two_sided[metric]
        if is_improved or (metric == STEADY_EGT and is_wash(difference, values[1], model.critical_shift_c)):
            _accept_level(engines, first, count, e, metric)
            return
        state.sign[metric], code = sign, EventCode.SUMMARY_SHIFTED
    emit_event(output, code, e, metric, values[0], values[1], values[2])
    output.event_values[output.event_count - 1, 3] = count - 1
