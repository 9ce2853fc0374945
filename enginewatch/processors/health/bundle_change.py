"""Keeps an engine's health state continuous when a new bundle changes its baseline or its thrust curve."""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.physics.atmosphere import ZERO_CELSIUS_K
from enginewatch.processors.health.records import (
    CURVE_TERM_COUNT,
    DERATE,
    EXPONENT,
    FIRST_MECHANICAL_CHANNEL,
    FOULED_LEVEL,
    TREND_NOISE,
)
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT, EGT, FUEL_FLOW
from enginewatch.processors.schema.outputs import CRUISE, TAKEOFF

MIN_DERATE_PCT = 3.0  # the minimum derate over which the slopes of two thrust curves are compared


@kernel
def _is_channel_recorded(memory: Record, channel: int) -> bool:
    """Return whether `memory` contains `channel`. Channels unused by the classifier are stored as zeros."""
    return bool(memory.first[channel] != 0 or memory.slow[channel] != 0)


@kernel
def _shift_averages(memory: Record, channel: int, shift: float) -> None:
    memory.fast[channel] += shift
    memory.medium[channel] += shift
    memory.slow[channel] += shift
    memory.first[channel] += shift


@kernel
def shift_trends(state: Record, phase: int, shifts: Floats) -> None:
    """Add `shifts`, indexed by channel, to the `phase` trends in the engine `state`."""
    if not state.installation:
        return
    if phase == TAKEOFF:
        state.margin.fuel_at_min_pct += shifts[FUEL_FLOW]
    elif phase == CRUISE:
        memory = state.classifier.memory
        for channel in range(BASELINE_CHANNEL_COUNT):
            if _is_channel_recorded(memory, channel):
                shift = shifts[channel] / TREND_NOISE[channel]
                _shift_averages(memory, channel, shift)
                if channel == (EGT if _is_channel_recorded(memory, EGT + 0) else FUEL_FLOW):
                    state.classifier.held_trend += shift


@kernel
def select_channels(memory: Record, model: Record, values: Floats) -> None:
    """Reset to `values` each channel of `memory` that `model` adds or drops, so that its change is zero."""
    for channel in range(BASELINE_CHANNEL_COUNT):
        if not (model.uses_channel[channel] and _is_channel_recorded(memory, channel)):
            memory.fast[channel] = memory.medium[channel] = values[channel]
            memory.slow[channel] = memory.first[channel] = values[channel]


@kernel
def rebase_optional_channels(memory: Record, values: Floats) -> None:
    """Move each gas-path channel of `memory` to its new baseline's `values`, and clear those that are NaN."""
    for channel in range(len(values)):
        if math.isnan(values[channel]):
            memory.readings[channel] = 0
        elif BASELINE_CHANNEL_COUNT + channel < FIRST_MECHANICAL_CHANNEL:
            _shift_averages(memory, channel, values[channel] - memory.fast[channel])


@kernel
def _compute_log_rise(curve: Floats, full_speed: float, derate_pct: float) -> float:
    """Return the rise in log EGT from a take-off at `derate_pct` to `full_speed`.

    `full_speed` is scaled as in `physical.conditions`.
    """
    total, flown_speed = 0.0, full_speed - derate_pct / 10
    for term in range(EXPONENT):
        total += curve[term] * (full_speed ** (term + 1) - flown_speed ** (term + 1))
    return total


@kernel
def _change_thrust_curve(margin: Record, reading: Record, row: Record) -> None:
    """Convert `margin` from `margin.curve` to `reading.curve`.

    Both curves project the same take-off, so their difference is independent of engine deterioration.
    """
    old, new, derate_pct = margin.curve, reading.curve, reading.derate_pct
    full_speed = row.conditions[0] + derate_pct / 10
    projected_k = reading.redline_c + ZERO_CELSIUS_K - reading.margin_c
    egt_k = row.readings[EGT] + ZERO_CELSIUS_K
    log_warming = (math.log(projected_k / egt_k) - _compute_log_rise(new, full_speed, derate_pct)) / new[
        EXPONENT
    ]
    old_projected_k = egt_k * math.exp(
        _compute_log_rise(old, full_speed, derate_pct) + old[EXPONENT] * log_warming
    )

    mean_derate_pct = max(margin.initial_derate_pct + 0.0, MIN_DERATE_PCT)
    log_ratio = _compute_log_rise(old, full_speed, mean_derate_pct) - _compute_log_rise(
        new, full_speed, mean_derate_pct
    )
    slope_c_per_pct = projected_k * math.expm1(log_ratio) / mean_derate_pct
    margin.mean[DERATE] += slope_c_per_pct
    margin.initial_c += slope_c_per_pct * margin.initial_derate_pct
    margin.min_c += slope_c_per_pct * margin.initial_derate_pct
    margin.wear.mean[FOULED_LEVEL] += slope_c_per_pct * margin.initial_derate_pct
    margin.curve_offset_c += projected_k - old_projected_k + slope_c_per_pct * derate_pct


@kernel
def apply_thrust_curve(margin: Record, reading: Record, row: Record) -> None:
    """Make `reading`, the take-off of `row`, comparable with the earlier readings in `margin`."""
    is_changed = False
    for term in range(CURVE_TERM_COUNT):
        is_changed |= margin.curve[term] != reading.curve[term]
    if margin.reading_count == 0 or margin.scale_id != reading.scale_id:
        margin.curve_offset_c = 0.0
    elif is_changed and margin.curve[EXPONENT]:
        _change_thrust_curve(margin, reading, row)
    for term in range(CURVE_TERM_COUNT):
        margin.curve[term] = reading.curve[term]
    margin.is_suspended = False
    reading.margin_c += margin.curve_offset_c
