"""Computes an engine's oil consumption from its intervals of use, and tests it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from enginewatch.processors.schema.events import EventType, OilConsumption

# Each pair is in flight hours, then in days for intervals whose flight time is unknown.
ROLLING_DURATION, REFERENCE_DURATION = (20.0, 5.0), (200.0, 40.0)
MIN_ROLLING_COUNT, MAX_ROLLING_COUNT, MAX_USE_COUNT = 3, 16, 24
MIN_REFERENCE_COUNT = 4
MIN_REPORTED_H = 4.0  # over less flight time, a rate is mostly the error of the gauge
# The multiples of the usual rate that raise an alert. Use per day also varies with utilization.
ROLLING_FACTORS, SPIKE_FACTORS = (1.6, 2.0), (2.0, 3.0)
# The excess must also be this many SDs of one interval's use, over the usual rate and over a limit.
USUAL_EXCESS_SD, LIMIT_EXCESS_SD = 5.0, 3.0
MIN_SD_QT = 0.33  # gauges and logs have a resolution of up to a quart
UPPER_QUARTILE_SD = 1.15  # the 75th percentile of the absolute value of a normal error
SPIKED, HIGH = EventType.OIL_CONSUMPTION_SPIKED, EventType.OIL_CONSUMPTION_HIGH


class OilUse(Struct, array_like=True, gc=False):
    """The oil that an engine used between two readings or uplifts."""

    used_qt: float
    hours: float  # NaN if the flight time is unknown
    days: float


class Assessment(NamedTuple):
    rolling_qt_h: float
    latest_qt_h: float
    event_type: EventType  # `OIL_CONSUMPTION_RECOVERED` if the consumption is normal
    details: OilConsumption


def append_use(uses: list[OilUse], use: OilUse) -> None:
    """Append `use` to `uses`. The first item accumulates the oldest ones, as the reference for the rest."""
    uses.append(use)
    if len(uses) <= MAX_USE_COUNT:
        return
    first, second = uses[0], uses.pop(1)
    if math.isnan(first.hours) != math.isnan(second.hours):
        uses[0] = second if math.isnan(first.hours) else first
    elif first.hours < REFERENCE_DURATION[0] or (
        math.isnan(first.hours) and first.days < REFERENCE_DURATION[1]
    ):
        uses[0] = OilUse(first.used_qt + second.used_qt, first.hours + second.hours, first.days + second.days)


def assess_consumption(uses: Sequence[OilUse], limit_qt_h: float) -> Assessment:
    """Test the last of `uses`, and the rolling window that it ends, against `limit_qt_h` and earlier uses."""
    if not uses:
        details = OilConsumption(0.0, math.nan, False, 0.0, math.nan)
        return Assessment(math.nan, math.nan, EventType.OIL_CONSUMPTION_RECOVERED, details)
    is_daily = math.isnan(uses[-1].hours)
    pairs = [(use.used_qt, duration) for use in uses if (duration := use.days if is_daily else use.hours) > 0]
    start, rolling_qt, rolling_duration = len(pairs), 0.0, 0.0
    while start > max(len(pairs) - MAX_ROLLING_COUNT, 0) and (
        rolling_duration < ROLLING_DURATION[is_daily] or start > len(pairs) - MIN_ROLLING_COUNT
    ):
        start -= 1
        rolling_qt, rolling_duration = rolling_qt + pairs[start][0], rolling_duration + pairs[start][1]
    latest_qt, latest_duration = pairs[-1]
    rolling_qt_h = latest_qt_h = math.nan
    if not is_daily:
        latest_qt_h = max(latest_qt / latest_duration, 0.0)
        if rolling_duration >= MIN_REPORTED_H:
            rolling_qt_h = max(rolling_qt / rolling_duration, 0.0)

    # Over a whole window the errors of successive readings cancel, so any excess over the limit counts.
    rolling_excess_sd = 0.0 if rolling_duration >= ROLLING_DURATION[is_daily] else LIMIT_EXCESS_SD
    for event_type, used_qt, duration, earlier, factors, limit_excess_sd in (
        (SPIKED, latest_qt, latest_duration, pairs[:-1], SPIKE_FACTORS, LIMIT_EXCESS_SD),
        (HIGH, rolling_qt, rolling_duration, pairs[:start], ROLLING_FACTORS, rolling_excess_sd),
    ):
        rate, hours = max(used_qt / duration, 0.0), math.nan if is_daily else duration
        if _is_significant(used_qt - limit_qt_h * hours, limit_excess_sd, earlier):
            details = OilConsumption(rate, limit_qt_h, True, used_qt, hours)
            return Assessment(rolling_qt_h, latest_qt_h, event_type, details)
        usual_rate = _compute_usual_rate(earlier, REFERENCE_DURATION[is_daily])
        details, excess_qt = (
            OilConsumption(rate, usual_rate, False, used_qt, hours),
            used_qt - usual_rate * duration,
        )
        if rate > factors[is_daily] * usual_rate and _is_significant(excess_qt, USUAL_EXCESS_SD, earlier):
            return Assessment(rolling_qt_h, latest_qt_h, event_type, details)
    return Assessment(rolling_qt_h, latest_qt_h, EventType.OIL_CONSUMPTION_RECOVERED, details)


def _compute_usual_rate(pairs: Sequence[tuple[float, float]], max_duration: float) -> float:
    """Return the rate in the first `max_duration` of the (quarts, duration) `pairs`, or NaN."""
    total_qt = total_duration = 0.0
    for used_qt, duration in pairs:
        if total_duration >= max_duration:
            break
        total_qt, total_duration = total_qt + used_qt, total_duration + duration
    return max(total_qt / total_duration, 0.0) if len(pairs) >= MIN_REFERENCE_COUNT else math.nan


def _is_significant(excess_qt: float, sd_count: float, pairs: Sequence[tuple[float, float]]) -> bool:
    """Return whether `excess_qt` is over `sd_count` SDs of the use in the (quarts, duration) `pairs`."""
    if not excess_qt > sd_count * MIN_SD_QT:
        return False
    if len(pairs) < MIN_REFERENCE_COUNT:
        return True
    # Differences between successive rates measure the noise without including a change of the rate.
    errors_qt = sorted(
        abs(qt * previous_duration - previous_qt * duration) / math.hypot(duration, previous_duration)
        for (previous_qt, previous_duration), (qt, duration) in pairwise(pairs)
    )
    return excess_qt > sd_count * errors_qt[3 * len(errors_qt) // 4] / UPPER_QUARTILE_SD
