"""Compares a new engine with its sisters and with its type, so that a bad one is not the new normal.

Without a sister that has a settled level, the comparison is with the engine that it replaced.
"""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.physics.gas_path import EGT, FUEL_FLOW, UNMEASURED_VARIANCE
from enginewatch.processors.trend.change_events import MIN_REFERENCE_REPORT_COUNT, open_change
from enginewatch.processors.trend.records import get_state_index
from enginewatch.processors.trend.state import ChangeStatus

MIN_READING_COUNT = 2
MIN_FUEL_FLOW_FRACTION = 0.3  # of the fall in fuel flow that less wear would give


@kernel
def get_healthy_level(track: Record, engine: int, channel: int) -> float:
    """Return the level of `channel` of `engine` before any open alert, or NaN if it is not known."""
    if track.filter.reading_count[engine, channel] < MIN_READING_COUNT:
        return math.nan
    changes, group = track.changes, engine + 1
    has_alert = changes.status[group] >= ChangeStatus.WARNING.value
    if has_alert and changes.reference_variance[group, channel] < UNMEASURED_VARIANCE:
        return float(changes.reference[group, channel])
    return float(track.filter.mean[get_state_index(track, engine, channel)])


@kernel
def _compute_reference(track: Record, engine: int, channel: int, is_sister_relative: bool) -> float:
    total, count = 0.0, 0
    for sister in range(track.engine_count):
        level = get_healthy_level(track, sister, channel)
        if sister != engine and not track.engines.is_unchecked[sister] and not math.isnan(level):
            total, count = total + level, count + 1
    if count:
        return total / count
    return math.nan if is_sister_relative else float(track.engines.previous_level[engine, channel])


@kernel
def _is_abnormal(track: Record, model: Record, engine: int, channel: int, reference: float) -> bool:
    """Return whether `engine` differs from `reference`, and also from its type or from its predecessor."""
    level, limits = get_healthy_level(track, engine, channel), model.installation
    sign = math.copysign(1.0, level - reference)
    limit_pct = limits.max_excess_pct[channel] if sign > 0 else limits.max_deficit_pct[channel]
    return bool(
        abs(level - reference) > limit_pct
        and (
            not model.has_baseline
            or sign * level > limits.max_type_offset_pct[channel]
            or sign * (level - track.engines.previous_level[engine, channel]) > limit_pct
        )
    )


@kernel
def _estimate_wear_deficit(track: Record, model: Record, engine: int, reference: Floats) -> float:
    """Return how much less worn than `reference` `engine` is, as a multiple of the direction of wear.

    An overhauled engine can be far cooler than a worn one. Unlike one with a cool probe, it burns less fuel.
    """
    wear = (reference[EGT] - get_healthy_level(track, engine, EGT + 0)) / model.wear.direction[EGT]
    fuel_fall_pct = reference[FUEL_FLOW] - get_healthy_level(track, engine, FUEL_FLOW + 0)
    is_confirmed = (
        wear > 0 and fuel_fall_pct > MIN_FUEL_FLOW_FRACTION * wear * model.wear.direction[FUEL_FLOW]
    )
    return float(wear) if is_confirmed else 0.0


@kernel
def check_installations(track: Record, model: Record, is_sister_relative: bool, reference: Floats) -> None:
    """Open a change for each new engine of `track` whose level is abnormal. `reference` is scratch space."""
    engines, changes, checked = track.engines, track.changes, 0
    for engine in range(track.engine_count):
        if (
            not engines.is_unchecked[engine]
            or engines.valid_report_count[engine] < MIN_REFERENCE_REPORT_COUNT
        ):
            continue
        checked, is_abnormal, group = checked | 1 << engine, False, engine + 1
        for a in range(track.channel_count):
            reference[a] = _compute_reference(track, engine, a, is_sister_relative)
        wear = _estimate_wear_deficit(track, model, engine, reference)
        for a in range(track.channel_count):
            is_abnormal |= _is_abnormal(
                track, model, engine, a, reference[a] - wear * model.wear.direction[a]
            )
        if not is_abnormal or changes.status[group] != ChangeStatus.NONE.value:
            continue
        open_change(track, group, reference, 0.0, is_sister_relative)
        for a in range(track.channel_count):
            difference_pct = get_healthy_level(track, engine, a) - reference[a]
            changes.reference_variance[group, a] = model.installation.difference_variance[a]
            if math.isnan(difference_pct):
                changes.reference[group, a], changes.reference_variance[group, a] = 0.0, UNMEASURED_VARIANCE
            elif a == EGT:
                changes.installed_egt_pct[group] = max(difference_pct, 0.0)
        changes.is_installation[group] = True
    for engine in range(track.engine_count):
        engines.is_unchecked[engine] &= ~checked >> engine & 1
