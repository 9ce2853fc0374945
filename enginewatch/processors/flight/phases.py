"""Derives the flight phase from air data and N1."""

import math

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.models.filters.ewma import update_ewma
from enginewatch.processors.flight.records import NO_PHASE, compute_ewma_alpha
from enginewatch.processors.schema.outputs import CLIMB, CRUISE, DESCENT, GROUND, TAKEOFF

TAKEOFF_N1_PCT, LOW_N1_PCT = 70.0, 45.0
ROLLING_MACH, LANDED_MACH, FLYING_MACH = 0.08, 0.1, 0.2
MAX_AIRFIELD_ALTITUDE_FT = 15_000.0
TAKEOFF_HEIGHT_FT, MAX_TAKEOFF_S = 1500.0, 120.0
ALTITUDE_LAG_S = 20.0
CLIMB_RATE_FT_PER_S, LEVEL_RATE_FT_PER_S = 7.0, 3.0
LANDED_S, LANDED_AT_MACH_FLOOR_S, LANDED_WITHOUT_MACH_S = 5.0, 20.0, 240.0

STATE = np.dtype(
    [
        ("phase", "i8"),
        ("since_s", "f8"),
        ("transition_s", "f8"),  # the duration for which the data has indicated a take-off or a landing
        ("departed_s", "f8"),
        ("field_altitude_ft", "f8"),
        ("lagged_altitude_ft", "f8"),
    ]
)


@inline_kernel
def update_phase(
    state: Record, sample: Record, given_phase: int, altitude_ft: float, mach: float, is_mach_constant: bool,
    n1_pct: float,
) -> None:  # fmt: skip
    """Update `state`, and set the phase of `sample`. `given_phase`, from the frame, overrides the result.

    Every comparison with NaN is false, so any of `altitude_ft`, `mach` and `n1_pct` may be missing.
    """
    alpha = compute_ewma_alpha(sample.elapsed_s, ALTITUDE_LAG_S)
    state.lagged_altitude_ft = update_ewma(state.lagged_altitude_ft, altitude_ft, alpha)
    climb_ft_per_s = (altitude_ft - state.lagged_altitude_ft) / ALTITUDE_LAG_S
    is_high, lacks_mach = altitude_ft > MAX_AIRFIELD_ALTITUDE_FT, math.isnan(mach)
    is_flying = is_high or mach > FLYING_MACH
    phase, required_s = state.phase, 1.0
    if phase == NO_PHASE:
        is_transition = False
        phase = CRUISE if is_flying else GROUND
    elif phase == GROUND:
        is_transition = is_flying or (n1_pct > TAKEOFF_N1_PCT and (lacks_mach or mach > ROLLING_MACH))
    elif lacks_mach:
        is_transition = not is_high and n1_pct < LOW_N1_PCT and not abs(climb_ft_per_s) > LEVEL_RATE_FT_PER_S
        required_s = LANDED_S if phase == TAKEOFF else LANDED_WITHOUT_MACH_S
    else:
        is_transition = (
            not is_high and mach < LANDED_MACH and not (phase == TAKEOFF and n1_pct > TAKEOFF_N1_PCT)
        )
        required_s = LANDED_S
        # Some air data computers never read below Mach 0.1 or 0.15, even at the gate.
        if not is_flying and mach >= LANDED_MACH and is_mach_constant:
            is_transition = n1_pct < LOW_N1_PCT and abs(climb_ft_per_s) < LEVEL_RATE_FT_PER_S
            required_s = LANDED_AT_MACH_FLOOR_S
    state.transition_s = state.transition_s + min(sample.elapsed_s, 1.0) if is_transition else 0.0
    if state.transition_s > required_s:
        state.transition_s, state.field_altitude_ft = 0.0, altitude_ft
        phase = GROUND if phase != GROUND else CRUISE if is_high or mach > 1.5 * FLYING_MACH else TAKEOFF
    elif phase == TAKEOFF:
        has_climbed = altitude_ft > state.field_altitude_ft + TAKEOFF_HEIGHT_FT
        if has_climbed or sample.time_s > state.since_s + MAX_TAKEOFF_S:
            phase = CLIMB
    elif phase != GROUND and abs(climb_ft_per_s) > CLIMB_RATE_FT_PER_S:
        phase = CLIMB if climb_ft_per_s > 0 else DESCENT
    elif phase != GROUND and not abs(climb_ft_per_s) > LEVEL_RATE_FT_PER_S:
        phase = CRUISE
    if given_phase != NO_PHASE:
        phase = given_phase
    if phase != state.phase:
        state.departed_s = sample.time_s if state.phase == GROUND else state.departed_s
        state.phase, state.since_s = phase, sample.time_s
    sample.phase = phase
    # `is_airborne` needs positive evidence, or a normal shutdown would be detected as a flameout.
    has_evidence = (
        is_high or mach >= LANDED_MACH or (lacks_mach and (given_phase != NO_PHASE or n1_pct > LOW_N1_PCT))
    )
    sample.is_airborne = phase != GROUND and has_evidence
