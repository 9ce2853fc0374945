"""Emits the events of a gas-path change, and decides when an open alert needs another line."""

import math

from enginewatch.models.compiled import Floats, Record, kernel
from enginewatch.models.components import MAX_COMPONENTS
from enginewatch.models.physics.gas_path import ACTIONABLE_PCT, EGT, FUEL_FLOW, MAX_CHANNELS
from enginewatch.processors.checks.diagnosis import (
    LAST_GAS_PATH_CAUSE,
    UNEXPLAINED,
    get_triangle_index,
    is_measured,
)
from enginewatch.processors.trend.records import EventCode, emit_event
from enginewatch.processors.trend.sources import MARGIN_SOURCE
from enginewatch.processors.trend.state import ChangeStatus

# A fuel flow rise above this value excludes a probe fault as the cause of an EGT rise.
MIN_CONFIRMING_FUEL_PCT = 0.5
MIN_SHOP_VISIT_WASHES = 3.0  # a recovery of this many typical washes is a shop visit
# A new leading component or cause must be this much likelier than the reported one. The ratio grows with age.
HYSTERESIS_PER_REPORT, MAX_HYSTERESIS = 0.05, 20.0
MAX_CONFIDENCE_ERROR, CONFIDENCE_REVIEW_REPORT_COUNT = 0.2, 25
# The reported numbers are renewed once one is wrong by this fraction of the shift, and by this many standard
# deviations.
MAX_REPORTED_ERROR_FRACTION, MAX_REPORTED_ERROR_SD = 0.2, 2.0


@kernel
def emit_shift(
    track: Record, code: int, group: int, shift: Floats, diagnosis: Record, events: Record
) -> None:
    """Append the `EventCode` value `code` for `group` to `events`, with `shift` and its `diagnosis`."""
    emit_event(events, code, group, EGT + 0, 0.0, 0.0)
    n = events.count - 1
    for a in range(MAX_CHANNELS):
        is_known = a < diagnosis.channel_count and is_measured(diagnosis, a)
        change = 100 * math.expm1(shift[a] / 100) * track.filter.units_per_pct[a]
        events.values[n, a] = change if is_known else math.nan
    for component in range(MAX_COMPONENTS):
        events.probability[n, component] = diagnosis.fit.probability[component]
        events.hypothesis[n, component] = diagnosis.fit.hypothesis[component]
        events.size[n, component] = diagnosis.fit.size[component]


@kernel
def emit_restoration(
    track: Record, model: Record, group: int, shift: Floats, diagnosis: Record, events: Record
) -> None:
    """Append to `events` a wash of `group`, or a shop visit if `shift` is far larger than a wash."""
    is_shop_visit = shift[EGT] < MIN_SHOP_VISIT_WASHES * model.diagnosis.wash_egt_pct
    code = EventCode.SHOP_VISIT.value if is_shop_visit else EventCode.WASH.value
    emit_shift(track, code, group, shift, diagnosis, events)


@kernel
def is_critical(track: Record, model: Record, shift: Floats, exempt_pct: float, diagnosis: Record) -> bool:
    """Return whether `shift` raises EGT critically beyond `exempt_pct`, and is not an indication fault.

    A manufacturer's margin counts whatever the `diagnosis`, since dispatch depends on it.
    """
    is_gas_path = diagnosis.leading_cause <= LAST_GAS_PATH_CAUSE or (
        diagnosis.leading_cause == UNEXPLAINED and shift[FUEL_FLOW] > MIN_CONFIRMING_FUEL_PCT
    )
    rise_c = 100 * math.expm1((shift[EGT] - exempt_pct) / 100) * track.filter.units_per_pct[EGT]
    return bool((is_gas_path or track.source == MARGIN_SOURCE) and rise_c >= model.critical_egt_c)


@kernel
def _has_new_numbers(changes: Record, group: int, shift: Floats, diagnosis: Record) -> bool:
    reported_size = 0.0
    for a in range(diagnosis.channel_count):
        reported_size = max(reported_size, abs(changes.reported_shift[group, a]) / ACTIONABLE_PCT[a])
    has_new_numbers = False
    for a in range(diagnosis.channel_count):
        tolerance_pct = max(
            max(MAX_REPORTED_ERROR_FRACTION * reported_size, 1.0) * ACTIONABLE_PCT[a],
            MAX_REPORTED_ERROR_SD * math.sqrt(diagnosis.covariance[get_triangle_index(a, a)]),
        )
        has_new_numbers |= abs(shift[a] - changes.reported_shift[group, a]) > tolerance_pct
    return has_new_numbers


@kernel
def _has_new_diagnosis(changes: Record, group: int, diagnosis: Record) -> bool:
    age, components, causes = changes.age[group], diagnosis.fit.probability, diagnosis.cause_probability
    hysteresis = min(
        1 + HYSTERESIS_PER_REPORT * age * max(age / CONFIDENCE_REVIEW_REPORT_COUNT, 1), MAX_HYSTERESIS
    )
    confidence = causes[changes.leading_cause[group]] / max(1 - diagnosis.restoration_probability, 1e-12)
    return bool(
        components[diagnosis.leading_fault] > hysteresis * components[changes.leading_component[group]]
        or causes[diagnosis.leading_cause] > hysteresis * causes[changes.leading_cause[group]]
        or (
            age < CONFIDENCE_REVIEW_REPORT_COUNT
            and abs(confidence - changes.reported_confidence[group]) > MAX_CONFIDENCE_ERROR
        )
    )


@kernel
def raise_alert(track: Record, model: Record, group: int, estimate: Record, events: Record) -> None:
    """Emit an event if the alert of `group` opens, or its severity, diagnosis or numbers change."""
    changes, shift, diagnosis = track.changes, estimate.shift, estimate.diagnosis
    status = max(changes.status[group], ChangeStatus.WARNING.value)
    if is_critical(track, model, shift, changes.installed_egt_pct[group] + 0.0, diagnosis):
        status = ChangeStatus.CRITICAL.value
    if (
        status == changes.status[group]
        and not _has_new_diagnosis(changes, group, diagnosis)
        and not _has_new_numbers(changes, group, shift, diagnosis)
    ):
        return
    changes.status[group] = status
    changes.leading_component[group], changes.leading_cause[group] = (
        diagnosis.leading_fault,
        diagnosis.leading_cause,
    )
    changes.reported_confidence[group] = diagnosis.cause_probability[diagnosis.leading_cause] / max(
        1 - diagnosis.restoration_probability, 1e-12
    )
    for a in range(diagnosis.channel_count):
        changes.reported_shift[group, a] = shift[a]
    code = EventCode.SHIFT_CRITICAL if status == ChangeStatus.CRITICAL.value else EventCode.SHIFT_WARNING
    emit_shift(track, code.value, group, shift, diagnosis, events)
