"""Applies events to open alerts. An alert opens once, is updated when it changes, and resolves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from enginewatch.processors.alerts import cases, inspections
from enginewatch.processors.alerts.lines import get_alert_key, make_firing_line, make_resolved_line
from enginewatch.processors.alerts.rules import Action
from enginewatch.processors.alerts.templates import MARGIN_LOSS, RULES
from enginewatch.processors.ingest.aircraft import AircraftEntry, AircraftState, OpenAlert
from enginewatch.processors.schema.events import (
    DROP_SOURCE_SUFFIX,
    AlertFlagChange,
    Event,
    EventSequence,
    EventType,
    Shift,
)
from enginewatch.processors.schema.health import compute_alert_flags
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import (
    INSPECTION_DUE_KIND,
    INSPECTION_REQUIRED_KINDS,
    SEVERITY_RANK,
    Alert,
)

SHIFT_TYPES = (EventType.SHIFT_WARNING, EventType.SHIFT_CRITICAL)
# The oil and vibration stage repeats these only if the deviation has doubled.
WORSENING_TYPES = (EventType.OIL_SHIFTED, EventType.VIBRATION_SHIFTED)

_get_order = attrgetter("order")


class OrderedLine(NamedTuple):
    order: tuple[int, EventSequence]
    line: Alert


@dataclass(slots=True)
class AlertUpdates:
    lines: list[OrderedLine] = field(default_factory=list)
    flag_changes: list[AlertFlagChange] = field(default_factory=list)  # in message order
    removals: list[Event] = field(default_factory=list)  # engine removals, which also resolve health alerts


def update_alerts(events: Iterable[Event], entries: Sequence[AircraftEntry]) -> AlertUpdates:
    """Apply `events`, which are not health events, to `entries`, which is indexed by message."""
    updates = AlertUpdates()
    for event in sorted(events, key=_get_order):
        entry = entries[event.message_index]
        previous_lines = [alert.line for alert in entry.state.alerts.values()]
        if lines := list(_apply_event(event, entry.state)):
            for line in lines:
                if line.kind != INSPECTION_DUE_KIND:
                    _append_line(updates.lines, OrderedLine(event.order, line))
            flags = compute_alert_flags(alert.line for alert in entry.state.alerts.values())
            updates.flag_changes.append(
                AlertFlagChange(event.order, entry.slot, compute_alert_flags(previous_lines), flags)
            )
        if event.type is EventType.ENGINE_REMOVED:
            updates.removals.append(event)
    return updates


def _append_line(lines: list[OrderedLine], new: OrderedLine) -> None:
    """Append `new` to `lines`. Findings that reach a case in one message at one time give a single line."""
    for index in reversed(range(len(lines) if new.line.findings else 0)):
        (message_index, _), line = lines[index]
        if message_index != new.order[0]:
            break
        if (line.id, line.time, line.state) == (new.line.id, new.line.time, new.line.state):
            del lines[index]
            break
    lines.append(new)


def update_health_alerts(
    events: Iterable[Event], updates: AlertUpdates, entries: Sequence[AircraftEntry]
) -> list[OrderedLine]:
    """Apply the health `events` to `entries`. Return their lines merged in order with `updates.lines`."""
    lines = list(updates.lines)
    for event in sorted([*updates.removals, *events], key=_get_order):
        order, open_alerts = (
            (event.message_index, EventSequence.HEALTH),
            entries[event.message_index].state.health_alerts,
        )
        lines += [OrderedLine(order, line) for line in _update_condition_alert(event, open_alerts)]
    return sorted(lines, key=_get_order)


def _apply_event(event: Event, aircraft: AircraftState) -> Iterator[Alert]:
    rule = RULES[event.type]
    if rule.kind in INSPECTION_REQUIRED_KINDS:
        return inspections.record_occurrence(event, aircraft)
    match rule.action:
        case Action.INSTALL_ENGINE:
            return inspections.reopen_removed_alerts(event, aircraft)
        case Action.MARK_DUE:
            return inspections.mark_inspection_due(event, aircraft)
        case Action.CLOSE:
            return inspections.close_inspected_alerts(event, aircraft)
        case Action.REMOVE_ENGINE:
            inspections.retain_removed_alerts(event, aircraft)
    return _update_condition_alert(event, aircraft.alerts)


def _update_condition_alert(event: Event, open_alerts: dict[str, OpenAlert]) -> Iterator[Alert]:
    """Apply `event` to a condition alert, which resolves automatically when the readings recover."""
    action, key = RULES[event.type].action, get_alert_key(event)
    known = open_alerts.get(key)
    # No later message can clear an alert on an engine that has been removed.
    if action is Action.NOTIFY or (action is Action.RAISE and event.is_engine_removed):
        line = make_firing_line(event)
        if isinstance(event.details, MaintenanceEvent):
            line = structs.replace(line, id=event.subject, after=event.details.after)
        yield line
        yield structs.replace(line, state="resolved", resolution="event")
    elif action is Action.REMOVE_ENGINE:
        keys = [key for key, alert in open_alerts.items() if alert.line.position == event.position]
        for line in cases.list_emitted_lines([open_alerts.pop(key) for key in keys]):
            yield make_resolved_line(line, event)
    elif action is Action.RAISE:
        alert = known or open_alerts.setdefault(key, OpenAlert(make_firing_line(event), [event.source]))
        alert.last_occurrence_s = max(alert.last_occurrence_s, event.time.timestamp())
        if not known:
            cases.join_case(alert, open_alerts)
        if not known or _revise_alert(known, event):
            yield (alert.case and cases.update_case(alert.case, event.time, open_alerts)) or alert.line
    elif known and event.source in known.sources:
        known.sources.remove(event.source)
        if not known.sources:
            del open_alerts[key]
            remainder = known.case and cases.update_case(known.case, event.time, open_alerts)
            yield remainder or make_resolved_line(cases.get_emitted_line(known), event)


def _has_only_egt(line: Alert) -> bool:
    return line.evidence is not None and line.evidence.channels == ("egt_c",)


def _outranks_first_source(known: OpenAlert, line: Alert) -> bool:
    """Return whether the shift in `line` has more channels or more reports than the one in `known`."""
    is_first_report = known.sources[0].endswith(DROP_SOURCE_SUFFIX)
    return _has_only_egt(known.line) and (is_first_report or not _has_only_egt(line))


def _revise_alert(known: OpenAlert, event: Event) -> bool:
    """Apply `event` to the alert `known`. Return whether its line has changed."""
    if event.source not in known.sources:
        known.sources.append(event.source)
        # An alert that is open for a small shift must not hide what the in-flight detectors find next.
        if event.type in (EventType.DIVERGENCE_WARNING, EventType.STEADY_EGT_SHIFTED):
            line = make_firing_line(event)
            known.line = structs.replace(line, id=known.line.id, severity=known.line.severity)
            return True
    previous, line = known.line, make_firing_line(event)
    is_worse = SEVERITY_RANK[line.severity] > SEVERITY_RANK[previous.severity]
    if event.type in SHIFT_TYPES and _outranks_first_source(known, line):
        known.sources.sort(key=event.source.__ne__)
    # The loss of a manufacturer's margin alone raises the severity, but must not replace a diagnosis.
    shift, is_diagnosed = event.details, event.source != known.sources[0] and not _has_only_egt(previous)
    if isinstance(shift, Shift) and shift.is_oem_margin and is_diagnosed and _has_only_egt(line):
        summary = previous.summary + MARGIN_LOSS.format(-shift.egt_c)
        line = structs.replace(previous, time=line.time, severity=line.severity, summary=summary)
    # Only the first source may revise the diagnosis; otherwise two sources would alternate. The trend stage
    # repeats a shift only if its diagnosis or numbers have changed.
    is_revised = event.source == known.sources[0] and (
        line.causes[0].cause != previous.causes[0].cause
        or event.type in SHIFT_TYPES
        or (event.type in WORSENING_TYPES and line.severity == previous.severity)
    )
    if is_worse or is_revised:
        known.line = structs.replace(
            line, id=previous.id, severity=line.severity if is_worse else previous.severity
        )
    return is_worse or is_revised
