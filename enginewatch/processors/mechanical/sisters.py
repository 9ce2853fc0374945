"""Compares one channel of an engine with its sisters. `series` is indexed by engine, then by channel."""

import math

from enginewatch.models.compiled import Record, Records, kernel
from enginewatch.processors.mechanical.levels import MIN_TESTED_COUNT, get_level_alpha
from enginewatch.processors.mechanical.records import CORE_SPEED, FAN_VIBRATION, Status

MAX_SPEED_SPLIT_PCT = 5.0
# An engine that has replaced another is compared more closely, because an installation can go wrong.
REPLACEMENT_FACTOR = 0.8
NEW_VIBRATION_SD, NEW_VIBRATION_RESOLUTIONS = 5.0, 5.0
# Without any history the scale of vibration is unknown. Healthy sisters have differed by up to 1.2 units.
UNSCALED_VIBRATION_DIFFERENCE = 1.6


@kernel
def _is_comparable(series: Records, units: Records, engine: int, other: int, k: int) -> bool:
    """Return whether `other` can be a reference for `engine`: it is healthy, or neither of them is."""
    split_pct = abs(units[other].conditions[CORE_SPEED] - units[engine].conditions[CORE_SPEED])
    is_healthy = series[other, k].status == Status.NORMAL.value and not units[other].is_collapsed
    return not (other == engine or math.isnan(units[other].value) or split_pct > MAX_SPEED_SPLIT_PCT) and (
        is_healthy
        or (series[engine, k].status != Status.NORMAL.value and series[other, k].relative.count > 0)
    )


@kernel
def find_reference(series: Records, units: Records, engine: int, k: int) -> None:
    """Set the sister fields of the unit of `engine`. The reference is the median; of two, the nearer."""
    unit, total, lowest, highest, count = units[engine], 0.0, math.inf, -math.inf, 0
    unit.nearest_sister, unit.sister_alpha, nearest_distance = -1, 0.0, math.inf
    for other in range(len(units)):
        if not _is_comparable(series, units, engine, other, k):
            continue
        if abs(units[other].value - unit.value) < nearest_distance:
            unit.nearest_sister, nearest_distance = other, abs(units[other].value - unit.value)
        if series[other, k].relative.count:
            reference = units[other].value - series[other, k].relative.level
            total, count = total + reference, count + 1
            lowest, highest = min(lowest, reference), max(highest, reference)
            unit.sister_alpha = get_level_alpha(series[other, k].relative) if count == 1 else 0.0
    unit.sister_count = count
    if count == 2:
        unit.sister_reference = (
            highest if 2 * (unit.value - series[engine, k].relative.level) > total else lowest
        )
    else:
        unit.sister_reference = total - lowest - highest if count == 3 else total / count


@kernel
def summarize_sisters(series: Records, units: Records, engine: int, k: int) -> tuple[int, float, float]:
    """Return the number of sisters with a level, their mean level and their lowest own residual."""
    count, total, lowest = 0, 0.0, math.inf
    for other in range(len(units)):
        sister = series[other, k]
        if other != engine and sister.own.count and not sister.is_stopped:
            count, total = count + 1, total + sister.own.level
            lowest = units[other].own_residual if units[other].own_residual < lowest else lowest
    return count, total / max(count, 1), lowest if lowest < math.inf else math.nan


@kernel
def compare_installation(
    series: Records, units: Records, engine: int, k: int, settings: Record
) -> tuple[float, float]:
    """Return the value expected of the new `engine`, or NaN, and its tolerance in the adverse direction."""
    unit, predecessor_level = units[engine], series[engine, k].predecessor_level + 0.0
    expected = predecessor_level if predecessor_level else math.nan
    if unit.nearest_sister >= 0:
        expected = units[unit.nearest_sister].value
    tolerance = settings.installation_tolerance * (REPLACEMENT_FACTOR if predecessor_level else 1.0)
    if k < FAN_VIBRATION or math.isnan(expected):
        return expected, tolerance
    expected, min_difference = max(expected, predecessor_level), UNSCALED_VIBRATION_DIFFERENCE
    if unit.nearest_sister < 0:
        return expected, tolerance * expected
    sister = series[unit.nearest_sister, k]
    if predecessor_level and sister.own.count >= MIN_TESTED_COUNT:
        expected = max(expected, sister.own.level)
        min_difference = max(
            NEW_VIBRATION_SD * math.sqrt(sister.own.variance), NEW_VIBRATION_RESOLUTIONS * sister.resolution
        )
    return expected, max(tolerance * expected, min_difference)
