"""Checks samples against their type's limits, and measures each exceedance's peak and duration."""

import math

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.processors.checks.limits import (
    CHECK_CHANNELS,
    CHECK_COUNT,
    CHECK_SIGNS,
    IS_MECHANICAL_CHECK,
    is_check_active,
    select_limit,
)
from enginewatch.processors.flight.records import (
    AGE_INDEX,
    ALTITUDE,
    HOLD_S,
    EventCode,
    emit_event,
)
from enginewatch.processors.flight.run_state import MAX_GAP_S, RunMode, get_start_reference_c
from enginewatch.processors.schema.channels import EGT
from enginewatch.processors.schema.events import LimitKind
from enginewatch.processors.schema.outputs import GROUND, TAKEOFF

# An exceedance ends after this duration within the limit, so that a reading that oscillates around the limit
# produces one exceedance.
END_AFTER_S = 5.0
# The interval between peak events of an open exceedance, since the data may end before the exceedance does.
PEAK_INTERVAL_S = 5.0
SLOW_CHANNEL_REPEAT_S = 2.0  # recorders repeat one oil or vibration reading over several samples
REPEAT_S = 1.01  # recorders repeat other readings for up to one second
GO_AROUND_CEILING_FT = 15_000.0  # below this altitude, any derived phase may use take-off thrust

# Each array is indexed by check. `peak` is multiplied by the check's sign.
STATE = np.dtype(
    [
        ("checked_s", "f8"),
        ("over_s", "f8", CHECK_COUNT),
        ("within_s", "f8", CHECK_COUNT),
        ("missing_s", "f8", CHECK_COUNT),
        ("peak", "f8", CHECK_COUNT),
        ("egt_limit_kind", "i8"),
        ("over_sample_count", "i4", CHECK_COUNT),
        ("is_exceeding", "u1", CHECK_COUNT),
    ],
    align=True,
)


@inline_kernel
def update_exceedances(
    state: Record,
    run: Record,
    limits: Record,
    sample: Record,
    is_phase_given: bool,
    engine: int,
    output: Record,
) -> None:
    """Check `sample` of `engine` against the `limits` for its `run` state. Append events to `output`."""
    elapsed_s = sample.time_s - state.checked_s
    has_gap = not 0 < elapsed_s < END_AFTER_S + sample.step_s
    state.checked_s = sample.time_s
    is_starting = run.mode == RunMode.STARTING.value
    start_reference_c = get_start_reference_c(run) if is_starting else 0.0
    is_sustained = sample.phase != TAKEOFF and sample.phase != GROUND
    is_sustained &= is_phase_given or sample.air[ALTITUDE] > GO_AROUND_CEILING_FT
    for k in range(CHECK_COUNT):
        if k != EGT and limits.bound[k] == math.inf and not state.is_exceeding[k]:
            continue
        sign = CHECK_SIGNS[k]
        value = sign * sample.raw[engine, CHECK_CHANNELS[k]]
        reading_age_s = elapsed_s + state.missing_s[k]
        if state.is_exceeding[k] and reading_age_s > MAX_GAP_S + sample.step_s:
            # The end is dated at the last reading, so that the occurrence does not span the gap.
            state.over_sample_count[k], state.is_exceeding[k] = 0, False
            _emit_peak(state, EventCode.EXCEEDANCE_ENDED, k, engine, output)
            output.event_values[output.event_count - 1, AGE_INDEX] = reading_age_s
        if has_gap and not state.is_exceeding[k]:
            state.over_sample_count[k], state.is_exceeding[k] = 0, False
        # A recorder writes zero in a dropout. A lasting zero oil pressure is reported as a collapse.
        if math.isnan(value) or (sign < 0 and value == 0):
            state.missing_s[k] += sample.step_s
            continue
        missing_s, state.missing_s[k] = state.missing_s[k], 0.0
        if missing_s > HOLD_S:
            if not state.is_exceeding[k]:
                state.over_sample_count[k] = 0
        elif state.within_s[k] > 0:  # the previous reading applies to the missing samples
            state.within_s[k] += missing_s
        else:
            state.over_s[k] += missing_s

        limit, kind = select_limit(limits, k, is_starting, is_sustained, start_reference_c)
        if (
            value > limit
            and is_check_active(k, sample.raw[engine], sample.phase)
            and (sign > 0 or run.is_running)
        ):
            if state.over_sample_count[k] == 0:
                state.over_s[k], state.peak[k] = 0.0, value
            state.over_sample_count[k] += 1
            state.over_s[k] += sample.step_s
            over_s = state.over_s[k]
            is_new_reading = value != state.peak[k] or over_s > REPEAT_S
            state.peak[k], state.within_s[k] = max(state.peak[k], value), 0.0
            is_confirmed = over_s > SLOW_CHANNEL_REPEAT_S if IS_MECHANICAL_CHECK[k] else is_new_reading
            if state.is_exceeding[k]:
                if over_s // PEAK_INTERVAL_S > (over_s - sample.step_s) // PEAK_INTERVAL_S:
                    _emit_peak(state, EventCode.EXCEEDANCE_CONTINUES, k, engine, output)
            elif state.over_sample_count[k] > 1 and is_confirmed:
                state.is_exceeding[k] = True
                if k == EGT:
                    state.egt_limit_kind = kind
                emit_event(
                    output,
                    EventCode.EXCEEDANCE_STARTED,
                    engine,
                    CHECK_CHANNELS[k],
                    sign * state.peak[k],
                    sign * limit,
                    float(kind),
                )
        elif state.is_exceeding[k]:
            state.within_s[k] += sample.step_s
            if state.within_s[k] >= END_AFTER_S:
                state.is_exceeding[k], state.over_sample_count[k] = False, 0
                _emit_peak(state, EventCode.EXCEEDANCE_ENDED, k, engine, output)
        else:
            state.over_sample_count[k] = 0


@inline_kernel
def _emit_peak(state: Record, code: EventCode, check: int, engine: int, output: Record) -> None:
    sign = CHECK_SIGNS[check]
    kind = (
        state.egt_limit_kind
        if check == EGT
        else LimitKind.CHANNEL.value
        if sign > 0
        else LimitKind.MINIMUM.value
    )
    emit_event(
        output,
        code,
        engine,
        CHECK_CHANNELS[check],
        sign * state.peak[check],
        state.over_s[check],
        float(kind),
    )
