"""Decides whether the gas-path innovation of an engine, or of all engines together, is a shift.

Evidence accumulates only in conditions that can be judged. In a strong transient it is held, so the next
steady segment confirms or drops it. An open shift is tracked across flights until the engine recovers.
"""

import math

import numpy as np

from enginewatch.models.compiled import Record, inline_kernel
from enginewatch.processors.flight import regression, sisters
from enginewatch.processors.flight.conditions import BleedState
from enginewatch.processors.flight.records import ALL_ENGINES, EventCode, compute_ewma_alpha, emit_event
from enginewatch.processors.schema.channels import BASELINE_CHANNEL_COUNT, EGT, FUEL_FLOW, N2

# Bleed raises fuel flow with EGT. A handling bleed valve also raises N2; damage does not.
BLEED_C_PER_FUEL_PCT, BLEED_C_PER_N2_PCT = 8.0, 20.0
MAX_BLEED_C = (4.0, 20.0, 50.0)  # the EGT change that service bleed can explain, indexed by `BleedState`
EXPLAINED_SD_FRACTION = 0.06
IDLE_N1_PCT, _, VALVES_CLOSED_N1_PCT = regression.POWER_EDGES_PCT
LOW_N1_PCT = 62.0  # from this N1 down, the minimum shift grows to its value at idle
MAX_CLOSED_VALVE_N2_PCT = 1.0
CONFIRMATION_S, SUSTAINED_S, RECOVERY_S, ESCALATION_S = 7.0, 600.0, 60.0, 15.0
MODERATE_WEIGHT, IDLE_WEIGHT, IDLE_FACTOR = 0.5, 0.1, 2.0
ALL_ENGINES_WEIGHT, ALL_ENGINES_FACTOR = 0.12, 2.0
SUSTAINED_FACTOR = 0.85
TRACKING_LAG_S = 15.0
SIMILAR_N1_PCT = 10.0
# Multiplies the engine type's `critical_shift_c`, which is defined for a mean of many reports.
CRITICAL_FACTOR = 1.5

STATE = np.dtype(
    [
        ("evidence_s", "f8"),
        ("sustained_s", "f8"),  # evidence of a change that bleed could explain
        ("sign", "i8"),  # +1 if shifted hotter, -1 if shifted cooler, otherwise 0
        ("shift", "f8", BASELINE_CHANNEL_COUNT),
        ("shift_n1_pct", "f8"),  # the N1 at which the shift was detected
        ("max_divergence_c", "f8"),
        ("is_critical", "?"),
    ],
    align=True,
)


@inline_kernel
def compute_unexplained_c(egt_c: float, fuel_pct: float, n2_pct: float, max_bleed_c: float) -> float:
    """Return the size of the EGT change `egt_c` that bleed cannot explain, given `fuel_pct` and `n2_pct`.

    >>> compute_unexplained_c(60.0, 12.0, 3.5, 4.0), compute_unexplained_c(-25.0, -3.0, 1.0, 20.0)
    (0.0, 25.0)
    """
    sign = math.copysign(1.0, egt_c)
    core_c = 0.0 if math.isnan(n2_pct) else sign * BLEED_C_PER_N2_PCT * n2_pct
    fuel_c = max_bleed_c / 4 if math.isnan(fuel_pct) else sign * BLEED_C_PER_FUEL_PCT * fuel_pct
    return max(abs(egt_c) - max(min(fuel_c, max_bleed_c + core_c), core_c, 0.0), 0.0)


@inline_kernel
def is_wash(egt_c: float, fuel_pct: float, critical_shift_c: float) -> bool:
    """Return whether `egt_c` with `fuel_pct` is a recovery, and smaller than `critical_shift_c`."""
    return -critical_shift_c < egt_c < 0 and 2 * BLEED_C_PER_FUEL_PCT * fuel_pct < egt_c


@inline_kernel
def _get_evidence_weight(conditions: Record) -> float:
    if conditions.n1_pct <= IDLE_N1_PCT:
        return IDLE_WEIGHT if conditions.transient_bin == regression.STEADY else 0.0
    return (1.0, MODERATE_WEIGHT, 0.0)[conditions.transient_bin]


@inline_kernel
def _get_max_bleed_c(conditions: Record, n2_pct: float) -> float:
    is_part_power = conditions.n1_pct < VALVES_CLOSED_N1_PCT
    if is_part_power and math.isnan(n2_pct):
        return 1000.0  # without N2, an open handling bleed valve shows only in fuel flow
    is_low = conditions.n1_pct < regression.POWER_EDGES_PCT[1]
    return MAX_BLEED_C[conditions.bleed_state] * (2.0 if is_low else 1.0)


@inline_kernel
def detect_shift(
    state: Record, unit: Record, e: int, is_responsible: bool, model: Record, conditions: Record,
    output: Record,
) -> None:  # fmt: skip
    """Test the innovations of `unit` for a shift of engine `e` or `ALL_ENGINES`. Append events to `output`.

    `is_responsible` is False if the innovations are attributed to a sister.
    """
    egt_c, fuel_pct, n2_pct = unit.innovation[EGT], unit.innovation[FUEL_FLOW], unit.innovation[N2]
    weight, is_common = _get_evidence_weight(conditions), e == ALL_ENGINES
    if weight == 0 or math.isnan(egt_c):
        return
    factor = IDLE_FACTOR if conditions.n1_pct <= IDLE_N1_PCT else 1.0
    low_power = min(max(LOW_N1_PCT - conditions.n1_pct, 0.0) / (LOW_N1_PCT - IDLE_N1_PCT), 1.0)
    size_factor = (1 + low_power * (IDLE_FACTOR - 1)) * (ALL_ENGINES_FACTOR if is_common else 1.0)
    # The model of a rare bleed state is poor, so there a fuel flow error of either sign casts doubt on EGT.
    is_unusual = conditions.bleed_state == BleedState.UNUSUAL.value
    unexplained_c = compute_unexplained_c(
        egt_c,
        math.copysign(fuel_pct, egt_c) if is_unusual else fuel_pct,
        n2_pct,
        _get_max_bleed_c(conditions, n2_pct) * (ALL_ENGINES_FACTOR if is_common else 1.0),
    )
    sd_c = math.hypot(unit.sd[EGT], EXPLAINED_SD_FRACTION * (abs(egt_c) - unexplained_c))
    is_fault = is_responsible and not is_wash(egt_c, fuel_pct, model.critical_shift_c)
    step_s = conditions.step_s * weight * (ALL_ENGINES_WEIGHT if is_common else 1.0)
    if is_fault and unexplained_c > max(size_factor * model.min_shift_c, factor * model.threshold_sd * sd_c):
        state.evidence_s += step_s
    else:
        state.evidence_s = max(state.evidence_s - conditions.step_s * weight, 0.0)

    has_closed_valves = conditions.n1_pct > VALVES_CLOSED_N1_PCT or abs(n2_pct) < MAX_CLOSED_VALVE_N2_PCT
    if weight == 1 and has_closed_valves and conditions.bleed_state != BleedState.UNUSUAL.value:
        min_c = max(SUSTAINED_FACTOR * size_factor * model.min_shift_c, model.threshold_sd * unit.sd[EGT])
        is_sustained = is_fault and abs(egt_c) > min_c
        is_sustained &= not is_common or conditions.bleed_state == BleedState.NORMAL.value
        state.sustained_s = max(state.sustained_s + conditions.step_s * (1 if is_sustained else -4), 0.0)

    if state.evidence_s > CONFIRMATION_S or state.sustained_s > SUSTAINED_S:
        for k in range(BASELINE_CHANNEL_COUNT):
            state.shift[k] = 0.0 if math.isnan(unit.innovation[k]) else unit.innovation[k]
        state.sign, state.shift_n1_pct, state.max_divergence_c = np.sign(egt_c), conditions.n1_pct, abs(egt_c)
        state.evidence_s = state.sustained_s = 0.0
        _emit_shift(state, unit, e, EventCode.DIVERGENCE_WARNING, output)


@inline_kernel
def track_shift(
    state: Record, unit: Record, e: int, is_responsible: bool, model: Record, conditions: Record,
    output: Record,
) -> None:  # fmt: skip
    """Update the open shift in `state`, and test it for recovery and escalation. See `detect_shift`."""
    is_judged = _get_evidence_weight(conditions) >= MODERATE_WEIGHT and not math.isnan(unit.innovation[EGT])
    if not is_judged or (sisters.is_suspect(unit, EGT + 0) and not is_responsible):
        return
    alpha = compute_ewma_alpha(conditions.step_s, TRACKING_LAG_S)
    for k in range(BASELINE_CHANNEL_COUNT):
        if not math.isnan(unit.innovation[k]):
            state.shift[k] += alpha * unit.innovation[k]
    if conditions.transient_bin != regression.STEADY:
        return
    egt_c, n2_pct = state.shift[EGT], state.shift[N2] + 0 * unit.innovation[N2]
    is_valve_closed = (
        conditions.n1_pct > VALVES_CLOSED_N1_PCT and conditions.bleed_state != BleedState.UNUSUAL.value
    )
    size_c = compute_unexplained_c(
        egt_c, state.shift[FUEL_FLOW], n2_pct, _get_max_bleed_c(conditions, n2_pct)
    )
    if is_valve_closed:
        size_c = abs(egt_c)
    state.max_divergence_c = max(state.max_divergence_c, size_c)
    is_escalating = size_c > CRITICAL_FACTOR * model.critical_shift_c + unit.sd[EGT]
    is_escalating &= not state.is_critical and e != ALL_ENGINES
    # Bleed on the reference can hide a shift, so every channel must be back.
    is_recovering = abs(egt_c) < min(state.max_divergence_c, model.min_shift_c) / 2
    is_recovering &= conditions.n1_pct > state.shift_n1_pct - SIMILAR_N1_PCT
    is_recovering &= not abs(n2_pct) > MAX_CLOSED_VALVE_N2_PCT
    is_recovering &= conditions.bleed_state != BleedState.UNUSUAL.value or not (
        abs(state.shift[FUEL_FLOW]) * BLEED_C_PER_FUEL_PCT > model.min_shift_c / 2
    )
    state.evidence_s = state.evidence_s + conditions.step_s if is_escalating or is_recovering else 0.0
    if state.evidence_s > (ESCALATION_S if is_escalating else RECOVERY_S):
        code = EventCode.DIVERGENCE_CRITICAL if is_escalating else EventCode.DIVERGENCE_ENDED
        _emit_shift(state, unit, e, code, output)
        state.evidence_s, state.is_critical = 0.0, is_escalating
        if not is_escalating:
            state.sign = 0
            for k in range(BASELINE_CHANNEL_COUNT):
                state.shift[k] = 0.0


@inline_kernel
def _emit_shift(state: Record, unit: Record, e: int, code: EventCode, output: Record) -> None:
    fuel_pct = 100 * math.expm1(state.shift[FUEL_FLOW] / 100)
    emit_event(
        output, code, e + 0, EGT + 0, state.shift[EGT],
        math.nan if math.isnan(unit.innovation[FUEL_FLOW]) else fuel_pct,
        math.nan if math.isnan(unit.innovation[N2]) else state.shift[N2],
    )  # fmt: skip
    output.event_values[output.event_count - 1, 3] = unit.sister_count
